"""Check that every settings key either takes effect or is rejected."""

import json
import shutil
from contextlib import chdir
from functools import partial
from typing import get_args

import pytest
import typer
import yaml

import merc
from merc.config.listing import format_resolved_params
from merc.config.resolved import Params, load_params
from merc.errors import UserError
from merc.hardware import MachineSettings
from merc.plugins import BUILT_IN_COMPONENTS
from merc.settings import MODALITIES
from merc_flows.cli import app
from merc_flows.stages.run import compute_stamp
from tests.support.commands import call_cli, write_small_corpus
from tests.support.extraction import write_manifest

pytestmark = pytest.mark.xdist_group("every_setting")

SECTIONS = yaml.safe_load(format_resolved_params(Params({})))
ALL_KEYS = [
    f"{name}.{key}" if isinstance(section, dict) else name
    for name, section in SECTIONS.items()
    for key in (section if isinstance(section, dict) else [None])
]
EXTRACTION_SECTIONS = ("data", *MODALITIES, "finetune")


def select_keys(*sections):
    return [key for key in ALL_KEYS if key.partition(".")[0] in sections]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, tiny_roberta):
    """Return a directory with a params.yaml, a corpus, its features and one bundle."""
    directory = tmp_path_factory.mktemp("settings")
    write_small_corpus(directory / "corpus", directory / "clips")
    write_manifest(directory / "other/manifest.csv", [{"text": "Hello"}])
    other_model = shutil.copytree(tiny_roberta, directory / "other_model")
    config = json.loads((other_model / "config.json").read_text())
    (other_model / "config.json").write_text(json.dumps(config | {"layer_norm_eps": 0.1}))
    (directory / "other.bin").write_text("other weights")
    settings = {
        "data": {"corpus": "custom", "root": "corpus"},
        "text": {"model": str(tiny_roberta)},
        "face": {"detector": "cascade"},
        "models": ["match"],
        "train": {"seeds": 1},
        "match": {"epochs": 1, "width": 8},
        "device": "cpu",
    }
    (directory / "params.yaml").write_text(yaml.safe_dump(settings))
    with chdir(directory):
        merc.extract(None, "features", settings="params.yaml")
        merc.train("features", "runs", settings="params.yaml")
    return directory


@pytest.fixture(autouse=True)
def enter_workspace(workspace, monkeypatch):
    monkeypatch.chdir(workspace)


ALTERNATIVE_VALUES = {
    "data.corpus": "meld",
    "data.root": "other",
    "data.columns": {"text": "speaker"},
    "data.modalities": ["text"],
    "data.task": "sentiment",
    "data.folds": 2,
    "data.split_by": "speaker",
    "models": ["mlp"],
    "run_studies": ["match_ablation"],
    "text.extractor": "table",
    "text.model": "other_model",
    "text.revision": "a" * 40,
    "text.encoder": "other_model",
    "audio.extractor": "egemaps",
    "audio.model": "other_model",
    "audio.revision": "a" * 40,
    "audio.layer": 1,
    "audio.measured_as": "prosody",
    "face.extractor": "table",
    "face.detector_path": "other.bin",
    "face.weights": "other.bin",
    "train.modalities": ["text"],
    "train.epochs": 2,
    "train.class_weights": "balanced",
    "train.mix": False,
    "train.text_swap": 0.3,
    "finetune.preset": "papers",
} | {f"{modality}.table": "other.bin" for modality in MODALITIES}


def create_override(key, params):
    """Return an override that gives `key` another value than it has in `params`."""
    if key in ALTERNATIVE_VALUES:
        return {key: ALTERNATIVE_VALUES[key]}
    section, name = key.split(".")
    settings = params.resolve_section(section)
    value = getattr(settings, name)
    if name == "class_weights":
        return {key: 0.9}
    if isinstance(value, bool):
        return {key: not value}
    if isinstance(value, int):
        return {key: value + 2}
    if isinstance(value, float):
        return {key: value / 2 or 0.1}
    choices = get_args(type(settings).model_fields[name].annotation)
    return {key: next(choice for choice in choices if choice != value)}


def compute_stage_inputs(params):
    """Return all that the DVC stages would read: the rows, and each stage's stamp."""
    params.validate_sections(params.active_sections).extraction.audit()
    corpus = params.extraction.corpus
    stages = ["finetune", *(f"extract_{modality}" for modality in MODALITIES), "study", "evaluate"]
    stages += [f"train@{name}" for name in params.selection.models]
    return corpus.utterances, corpus.folds, [compute_stamp(stage, params) for stage in stages]


def list_ignored_keys(keys, base_overrides, compute_result):
    """Return those of `keys` whose change is neither rejected nor changes the result."""
    params = load_params(base_overrides)
    original = compute_result(params)
    ignored_keys = []
    for key in keys:
        override = create_override(key, params)
        try:
            if compute_result(load_params(base_overrides | override)) == original:
                ignored_keys.append(key)
        except UserError:
            pass
    return ignored_keys


@pytest.mark.parametrize("root", ["corpus", "features"])
def test_every_extraction_key_changes_a_stage_or_is_rejected(root):
    keys = select_keys(*EXTRACTION_SECTIONS)
    ignored_keys = list_ignored_keys(keys, {"data.root": root}, compute_stage_inputs)
    assert ignored_keys == [
        "data.drop_unlabelled",  # every row has a label
        "data.max_unreadable_share",  # every file is readable
    ]


def test_every_training_key_changes_a_stage():
    keys = select_keys("models", "run_studies", "train", "evaluate", "calibration")
    assert list_ignored_keys(keys, {}, compute_stage_inputs) == []
    for model in BUILT_IN_COMPONENTS["model"]:
        stage = f"train@{model}"
        assert list_ignored_keys(select_keys(model), {}, partial(compute_stamp, stage)) == []


def test_every_fine_tuning_key_changes_its_stage():
    overrides = {"text.finetune": True}
    assert list_ignored_keys(select_keys("finetune"), overrides, compute_stage_inputs) == []


@pytest.mark.parametrize(("command", "sections"), [
    ("train features --out runs", EXTRACTION_SECTIONS),
    ("study features --study match_ablation --out unused", EXTRACTION_SECTIONS),
    ("evaluate runs --out unused", (*EXTRACTION_SECTIONS, "train", "calibration", "match")),
    ("predict clips/0.mp4 --model runs --out unused", (*MODALITIES, "train", "match")),
    ("export runs --out unused", (*EXTRACTION_SECTIONS, "train", "match")),
    ("inspect features --out unused", EXTRACTION_SECTIONS),
])  # fmt: skip
def test_every_key_of_a_finished_step_is_rejected(command, sections):
    params = load_params()
    for key in set(select_keys(*sections)) - {"data.max_repeated_share"}:
        (value,) = create_override(key, params).values()
        with pytest.raises(UserError, match=key.partition(".")[0]):
            call_cli(*command.split(), f"--set={key}={json.dumps(value)}")
            pytest.fail(f"{key} was accepted")


def test_settings_that_agree_with_the_finished_steps_are_accepted(tiny_roberta, tmp_path):
    settings = {
        "data": {"corpus": "custom", "root": "corpus", "modalities": list(MODALITIES)},
        "text": {"model": str(shutil.copytree(tiny_roberta, tmp_path / "copy")), "max_tokens": 512},
        "audio.extractor": "is10",
        "face": {"detector": "cascade", "frames_per_second": 5},
        "models": ["match"],
        "train": {"seeds": 1, "epochs": 1},
        "match.width": 8,
        "device": "cpu",
    }
    features = merc.extract("features", tmp_path / "features", settings=settings)
    (bundle,) = merc.train(features, tmp_path / "runs", settings=settings)
    assert list(merc.evaluate(bundle, tmp_path / "report", settings=settings)) == ["match"]
    assert merc.load(bundle, settings).labels == ["a", "b"]


def test_evaluate_scores_only_the_models_in_its_overrides(tmp_path):
    merc.train("features", tmp_path, models=["late_fusion", "match"], settings="params.yaml")
    metrics = merc.evaluate(tmp_path, tmp_path / "report", settings={"models": ["late_fusion"]})
    assert list(metrics) == ["late_fusion"]


@pytest.mark.parametrize(("command", "override"), [
    ("check corpus", "train.epochs=2"),
    ("extract corpus --out unused", "match.width=8"),
    ("import other.bin --out unused", "data.folds=2"),
    ("inspect features", "text.max_tokens=64"),
    ("train features --out unused", "evaluate.show_text=false"),
    ("train features --out unused", "mlp.width=8"),
    ("study features --out unused", "speech.language=en"),
    ("evaluate runs --out unused", "train.seeds=1"),
    ("predict clips/0.mp4 --out unused", "evaluate.show_text=false"),
    ("transcribe clips/0.mp4 --out unused", "audio.extractor=egemaps"),
    ("export runs --out unused", "speakers.count=2"),
    ("train-face corpus", "train.epochs=2"),
    ("serve", "train.epochs=2"),
])  # fmt: skip
def test_command_rejects_a_key_that_it_never_reads(command, override):
    key, name = override.partition("=")[0], command.split()[0]
    with pytest.raises(UserError, match=f"--set {key} has no effect on `merc {name}`"):
        call_cli(*command.split(), "--set", override)


def test_every_command_has_a_scope_and_every_key_a_command():
    from merc.config.scopes import SCOPES, list_commands_for_key

    assert SCOPES.keys() == typer.main.get_command(app).commands.keys() - {"init", "settings"}
    for key in set(ALL_KEYS) - MachineSettings.model_fields.keys():
        assert list_commands_for_key(key, BUILT_IN_COMPONENTS["model"]), key
