import re

import pytest
import yaml

from merc.config.listing import format_resolved_params, generate_params_yaml
from merc.config.resolved import BUILT_IN_PARAMS, FIXED_SECTIONS, Params, load_params
from merc.config.studies import plan_studies
from merc.errors import UserError
from merc.io.tables import read_table, write_table
from merc.plugins import BUILT_IN_COMPONENTS, load_component_class
from merc.settings import MODALITIES
from merc_flows.workspace import upgrade_workspace
from tests.support.media import REPOSITORY_ROOT
from tests.support.synthetic_features import write_synthetic_features

RELEASED_PARAMS_PATH = REPOSITORY_ROOT / "tests/flows/released_workspace/params.yaml"


def list_dotted_keys(tree):
    """Return the top-level keys of `tree`, and `section.key` for each key of a section."""
    keys = set(tree)
    for name, section in tree.items():
        if isinstance(section, dict):
            keys |= {f"{name}.{key}" for key in section}
    return keys


def update_table_header(path, values):
    table, header = read_table(path)
    write_table(path, table, header | values)


def test_user_value_overrides_preset_and_preset_overrides_default(params):
    def resolve_values(*overrides):
        model = params(*overrides).resolve_training_config("dmhg_leds").model
        return model.width, model.segment, model.epochs

    iemocap = "data.corpus=iemocap"
    assert resolve_values("data.corpus=custom") == (128, 3, 30)
    assert resolve_values(iemocap, "dmhg_leds.width=null") == (512, 19, 20)
    assert resolve_values(iemocap, "dmhg_leds.segment=-1", "train.epochs=2") == (512, -1, 2)


def test_params_file_can_add_preset_and_override_built_in_preset(tmp_path):
    presets = {
        "lab": {"mlp": {"width": 6}, "text": {"max_tokens": 9}},
        "meld": {"match": {}, "dmhg_leds": {"order": 3}},
    }
    path = tmp_path / "params.yaml"
    path.write_text(generate_params_yaml(Params({})) + yaml.safe_dump({"presets": presets}))

    lab_params = load_params(["data.corpus=lab"], path)
    assert lab_params.resolve_training_config("mlp").model.width == 6
    assert lab_params.resolve_extractor("text").max_tokens == 9
    assert type(lab_params.data).__name__ == "Manifest"

    meld_model = load_params(["data.corpus=meld"], path).resolve_training_config("dmhg_leds").model
    assert (meld_model.order, meld_model.width) == (3, 384)


def test_renamed_built_in_model_inherits_its_presets(params):
    config = params("data.corpus=meld", "small={model: match, width: 8}").resolve_training_config(
        "small"
    )
    assert (config.implementation, config.model.width, config.model.epochs) == ("match", 8, 15)


@pytest.mark.parametrize("corpus", BUILT_IN_PARAMS["presets"])
def test_every_model_and_study_is_valid_for_every_corpus(params, corpus):
    settings = params(f"data.corpus={corpus}", "run_studies=all")
    assert [
        settings.resolve_training_config(name).name for name in BUILT_IN_COMPONENTS["model"]
    ] == settings.model_names
    assert plan_studies(settings).keys() == BUILT_IN_PARAMS["studies"].keys()


def test_new_and_upgraded_params_files_resolve_to_built_in_values(tmp_path):
    new_path = tmp_path / "new.yaml"
    new_path.write_text(generate_params_yaml(Params({})))
    upgraded_path = tmp_path / "params.yaml"
    upgraded_path.write_text(RELEASED_PARAMS_PATH.read_text())
    (tmp_path / "dvc.yaml").write_text("stages: {}")
    upgrade_workspace(tmp_path, [])
    default_params = load_params(file=None)
    file_params = [load_params(file=new_path), load_params(file=upgraded_path)]
    for corpus in BUILT_IN_PARAMS["presets"]:
        overrides = [f"data.corpus={corpus}", "run_studies=all"]
        expected = default_params.merge_values(overrides)
        for loaded_params in file_params:
            actual = loaded_params.merge_values(overrides)
            assert format_resolved_params(actual) == format_resolved_params(expected)
            assert plan_studies(actual) == plan_studies(expected)

    # A later upgrade keeps a value that the user has set, even if it equals an outdated default.
    upgrade_workspace(tmp_path, ["match.weight_decay=0.00003"])
    upgrade_workspace(tmp_path, [])
    assert load_params(file=upgraded_path).resolve_section("match").weight_decay == 0.00003


@pytest.mark.parametrize("corpus", BUILT_IN_PARAMS["presets"])
def test_params_file_comments_show_the_resolved_values_of_compact_sections(corpus):
    text = generate_params_yaml(Params({})).replace("\n#   ", " ")
    sections = re.findall(r"^((?:# \w+: .*\n)*)(\w+): \{", text, re.MULTILINE)
    params = load_params([f"data.corpus={corpus}"], None)
    expected_names = ["finetune", "calibration", "face_training", *params.model_names]
    assert [name for _, name in sections] == expected_names
    for comments, name in sections:
        items_by_corpus = dict(re.findall(r"# (\w+): (.*)", comments))
        values = {}
        for items in (items_by_corpus["demo"], items_by_corpus.get(corpus, "")):
            values |= yaml.safe_load(f"{{{items.replace('=', ': ')}}}")
        assert values == params.resolve_section(name).model_dump(mode="json")


def test_upgrade_copies_no_preset_comment_above_another_section(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text(RELEASED_PARAMS_PATH.read_text())
    (tmp_path / "dvc.yaml").write_text("stages: {}")
    upgrade_workspace(tmp_path, [])
    assert "# demo:" not in path.read_text()


def test_every_settings_key_has_a_help_sentence():
    params = Params({})
    settings_classes = {type(params.selection), type(params.machine)}
    for name in (*FIXED_SECTIONS, *params.model_names):
        settings_classes.add(type(params.resolve_section(name)))
    for kind in ("corpus", *MODALITIES):
        settings_classes |= {load_component_class(kind, name) for name in BUILT_IN_COMPONENTS[kind]}
    keys_without_help = [
        f"{settings_class.__name__}.{key}"
        for settings_class in settings_classes
        for key, field in settings_class.model_fields.items()
        if not field.exclude and not re.fullmatch(r"[A-Z]\S*( \S+){2,}\.", field.description or "")
    ]
    assert keys_without_help == []


def test_new_and_checked_in_params_files_list_every_key():
    released_tree = yaml.safe_load(RELEASED_PARAMS_PATH.read_text())
    for omitted_key in (*BUILT_IN_PARAMS, "cuda_graphs"):
        released_tree.pop(omitted_key, None)
    new_keys = list_dotted_keys(yaml.safe_load(generate_params_yaml(Params({}))))
    checked_in = load_params(file=REPOSITORY_ROOT / "params.yaml").validate_sections(
        [*FIXED_SECTIONS, "models"]
    )
    assert list_dotted_keys(released_tree) <= new_keys <= list_dotted_keys(checked_in.tree)


@pytest.mark.parametrize(("override", "message"), [
    ("train.seed=1", "unknown key 'train.seed'. Did you mean 'seeds'"),
    ("trian.seeds=1", "unknown key 'trian'. Did you mean 'train'"),
    ("presets.demo.dmhg_leds.widht=1", "unknown key 'dmhg_leds.widht'"),
    ("presets.meld.dmhg=1", "unknown key 'presets.meld.dmhg'"),
    ("train=3", "must hold `key: value` pairs"),
    ("train.seeds", "key=value"),
    ("train.seeds=[", "not valid YAML"),
    ("train.seeds=0", "train.seeds is 0"),
    ("train.modalities=[video]", "train.modalities.0 is 'video'"),
    ("dmhg_leds.segment=0", "or -1 for the whole dialogue"),
    ("dmhg_leds.learning_rate=.nan", "dmhg_leds.learning_rate"),
    ("data.corpus=friends", "Choose from: demo"),
    ("audio.extractor=is11", "Unknown audio 'is11'. Choose from: is10"),
    ("audio.extractor=json:JSONDecoder", "no class JSONDecoder that extends merc.SoundExtractor"),
])  # fmt: skip
def test_invalid_override_raises_descriptive_error(params, override, message):
    with pytest.raises(UserError, match=message):
        params(override).resolve_training_config("dmhg_leds")


def test_params_file_overrides_default(tmp_path):
    path = tmp_path / "custom.yaml"
    path.write_text("mlp:\n  learning_rate: 1e-5\n")
    assert load_params(file=path).resolve_training_config("mlp").model.learning_rate == 1e-5


@pytest.mark.parametrize(("content", "message"), [
    ("mlp:\n  rate: 1\n", "unknown key 'mlp.rate'"),
    ("device: cpu\ndevice: auto\n", "line 2"),
    ("cuda_graphs: true\n", "merc init . --upgrade"),
])  # fmt: skip
def test_invalid_params_file_raises_error_with_its_path(tmp_path, content, message):
    path = tmp_path / "custom.yaml"
    path.write_text(content)
    with pytest.raises(UserError, match=rf"custom\.yaml.*{message}"):
        load_params(file=path).resolve_training_config("mlp")


def test_yaml_no_is_parsed_as_language_code_or_boolean_by_field_type(tmp_path):
    path = tmp_path / "params.yaml"
    path.write_text("speech: {language: no}\ntext: {finetune: yes}\n")
    file_params = load_params(file=path)
    override_params = load_params(["speech.language=no", "text.finetune=On"], None)
    for loaded_params in (file_params, override_params):
        assert loaded_params.resolve_section("speech").language == "no"
        assert loaded_params.resolve_section("text").finetune is True
    assert (
        override_params.merge_values(["text.finetune=no"]).resolve_section("text").finetune is False
    )


def test_null_start_from_overrides_default_face_weights(params):
    assert params().resolve_section("face_training").start_from.startswith("timm/")
    assert (
        params("face_training.start_from=null").resolve_section("face_training").start_from is None
    )


@pytest.mark.parametrize(("corpus", "preset", "expected_epochs"), [
    ("meld", "meld_base", 4), ("meld", None, 20), ("custom", "meld_base", 30),
])  # fmt: skip
def test_encoder_preset_applies_only_to_its_corpus(
    params, tmp_path, corpus, preset, expected_epochs
):
    features = write_synthetic_features(tmp_path)
    update_table_header(features / "manifest.parquet", {"corpus": corpus})
    update_table_header(features / "text.parquet", {"extractor": {"preset": preset}})
    assert (
        params().apply_feature_presets(features).resolve_training_config("dmhg_leds").model.epochs
        == expected_epochs
    )
