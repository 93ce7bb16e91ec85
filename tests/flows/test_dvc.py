"""Runs DVC on a copy of the checkout. Each test restores the shared workspace afterwards."""

import json
import re
import shutil
from contextlib import chdir, contextmanager

import numpy as np
import pandas as pd
import psutil
import pytest
import yaml
from dvc.repo import Repo

from merc.config.resolved import load_params
from merc.corpora.loading import read_stored_utterances
from merc.io.sources import find_source_files
from merc.settings import MODALITIES
from merc_flows.server import find_free_port
from merc_flows.studies import plan_study_trials
from tests.support.commands import (
    commit_all,
    copy_checkout,
    edit_params,
    fill_cache,
    find_stale_stages,
    find_stale_stages_in_process,
    parse_executed_stages,
    read_directory_files,
    run_process,
    start_process,
    wait_until,
    write_files,
    write_small_corpus,
)
from tests.support.extraction import assert_same_features
from tests.support.media import write_talking_clip

PROSODY_CLASS = "merc.features.audio.prosody:Prosody"
OPENSMILE_SOURCE = "pipeline/merc/features/audio/opensmile_extractor.py"
pytestmark = pytest.mark.xdist_group("dvc")
EXTRACTION_STAGES = {"extract_text", "extract_audio", "extract_face"}
DOWNSTREAM_STAGES = {"train@mlp", "train@dmhg_leds", "study", "evaluate"}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, tiny_roberta, prefect_env):
    base = tmp_path_factory.mktemp("dvc")
    directory = copy_checkout(base / "a checkout")
    write_small_corpus(base / "my corpus", base / "clips")
    edit_params(
        directory,
        {
            "data.corpus": "custom",
            "data.root": str(base / "my corpus"),
            "face.detector": "cascade",
            "text.model": str(tiny_roberta),
            "models": ["dmhg_leds", "mlp"],
            "train.seeds": 1,
            "train.epochs": 2,
            "workers": 1,
        },
    )
    (directory / "prefect.toml").write_text(
        (directory / "prefect.toml").read_text().replace("4200", str(find_free_port()))
    )
    # dmhg_leds trains in its stage. Each modality has a test that extracts it in its stage.
    fill_cache(directory, models=["mlp"])
    assert (
        parse_executed_stages(run_process("dvc", "repro", cwd=directory, env=prefect_env))
        == {"finetune"} | EXTRACTION_STAGES | DOWNSTREAM_STAGES
    )
    commit_all(directory)
    return directory


@pytest.fixture
def repro(workspace, prefect_env):
    return lambda *targets: run_process("dvc", "repro", *targets, cwd=workspace, env=prefect_env)


@contextmanager
def restore_after(file, workspace):
    """Yield `file`, and afterwards restore it, dvc.lock and DVC's outputs."""
    original = file.read_bytes()
    try:
        yield file
    finally:
        file.write_bytes(original)
        run_process("git", "checkout", "dvc.lock", cwd=workspace)
        with chdir(workspace), Repo() as repo:
            repo.checkout(force=True)


def read_vectors(workspace, modality):
    return np.stack(pd.read_parquet(workspace / f"outputs/features/{modality}.parquet").vector)


def test_machine_settings_and_unused_presets_rerun_no_stage(workspace, repro, tmp_path):
    with restore_after(workspace / "params.yaml", workspace):
        edit_params(
            workspace,
            {
                "workers": 2,
                "cache_dir": str(tmp_path),
                "presets.meld.mlp.width": 2,
                "match.dropout": 0.1,
            },
        )
        assert parse_executed_stages(repro()) == set()


def test_model_preset_edit_makes_only_that_model_stale(workspace):
    with restore_after(workspace / "params.yaml", workspace):
        edit_params(workspace, {"presets.custom.mlp.width": 16})
        assert find_stale_stages_in_process(workspace) == {"train@mlp"}


@pytest.mark.parametrize(("file", "old", "new", "expected"), [
    ("params.yaml", "frames_per_second:", "frames_per_second: 2", {"extract_face"}),
    ("params.yaml", "max_tokens:", "max_tokens: 64", {"extract_text"}),
    ("../my corpus/manifest.csv", ",a,train", ",b,train", DOWNSTREAM_STAGES),
    ("pipeline/merc/models/dmhg_leds/leds.py", "1e-10", "1e-9", {"train@dmhg_leds"}),
    ("pipeline/merc/media/frames.py", " = 8 ", " = 9 ", {"extract_face"}),
    ("pipeline/merc/plugins.py", '"egemaps":', f'"new": "{PROSODY_CLASS}", "egemaps":', set()),
    ("pipeline/merc/plugins.py", '"mlp":', '"new": "merc:ModelSettings", "mlp":', set()),
])  # fmt: skip
def test_edit_makes_only_dependent_stages_stale(workspace, file, old, new, expected):
    with restore_after(workspace / file, workspace) as path:
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        if path.suffix == ".py":
            assert find_stale_stages(workspace) == expected
        else:
            assert find_stale_stages_in_process(workspace) == expected


def test_user_files_among_dvc_outputs_are_backed_up(workspace, repro):
    outputs = workspace / "outputs"
    assert not (outputs / "kept").exists()
    with restore_after(workspace / "params.yaml", workspace):
        user_files = write_files(
            outputs,
            {"runs/mlp/seed-0/notes.txt": b"Good run", "report/predictions.csv": b"With my column"},
        )
        assert repro().count("A copy is kept") == 2
    assert read_directory_files(outputs / "kept") == user_files
    shutil.rmtree(outputs / "kept")


def test_extractor_source_edit_recomputes_vectors(workspace, repro):
    before = read_vectors(workspace, "audio")
    with restore_after(workspace / OPENSMILE_SOURCE, workspace) as file:
        file.write_text(
            file.read_text().replace(
                "return _load_opensmile(self.feature_set)(",
                "return 2 * _load_opensmile(self.feature_set)(",
            )
        )
        assert parse_executed_stages(repro(*EXTRACTION_STAGES)) == {"extract_audio"}
        np.testing.assert_array_equal(read_vectors(workspace, "audio"), 2 * before)


def test_edited_clip_outside_corpus_directory_recomputes_only_its_vectors(workspace, repro):
    before = {modality: read_vectors(workspace, modality) for modality in ("audio", "face")}
    with restore_after(workspace.parent / "clips/2.mp4", workspace) as clip:
        write_talking_clip(clip, 25)
        output = repro(*EXTRACTION_STAGES)
        assert parse_executed_stages(output) == {"extract_audio", "extract_face"}
        assert set(re.findall(r"\| \d+/(\d+) ", output)) == {"1"}
        for modality, old in before.items():
            assert (read_vectors(workspace, modality) != old).any(1).nonzero()[0].tolist() == [2]


def test_finetune_stage_does_not_rerun_for_edited_test_row(workspace, repro):
    frozen = read_vectors(workspace, "text")
    with (
        restore_after(workspace / "params.yaml", workspace),
        restore_after(workspace.parent / "my corpus/manifest.csv", workspace) as manifest,
    ):
        edit_params(workspace, {"text.finetune": True, "finetune.epochs": 1})
        assert parse_executed_stages(repro("extract_text")) == {"finetune", "extract_text"}
        assert abs(read_vectors(workspace, "text") - frozen).max(1).min() > 0.01
        manifest.write_text(manifest.read_text().replace("Line 7", "Other"))
        assert parse_executed_stages(repro("finetune")) == set()


def test_cached_extraction_stage_imports_neither_prefect_nor_torch(workspace):
    for modality in MODALITIES:
        output = run_process(
            "python",
            "-m",
            "merc_flows.stages",
            f"extract_{modality}",
            cwd=workspace,
            env={"CUDA_VISIBLE_DEVICES": "", "PYTHONPROFILEIMPORTTIME": "1"},
        )
        imported = set(re.findall(r"\| +([\w.]+)$", output, re.MULTILINE))
        assert "pyarrow" in imported
        assert not imported & {"prefect", "transformers"}
        if not shutil.which("nvidia-smi"):
            assert "torch" not in imported


@pytest.fixture(scope="module")
def clone(workspace, tmp_path_factory):
    """Push `workspace` to a sibling directory `remote`, and return a clone that has pulled it."""
    clone = tmp_path_factory.mktemp("pulled") / "clone"
    run_process("git", "clone", "--quiet", workspace, clone)
    for directory, subcommand in ((workspace, "push"), (clone, "pull")):
        remote_options = ["--local", "--default", "store", clone.with_name("remote")]
        run_process("dvc", "remote", "add", *remote_options, cwd=directory)
        run_process("dvc", subcommand, cwd=directory)
    return clone


def test_push_and_pull_copy_results_to_clone(workspace, clone):
    assert_same_features(clone / "outputs/features", workspace / "outputs/features")
    assert parse_executed_stages(run_process("dvc", "repro", cwd=clone)) == set()


def test_corpus_at_another_path_reruns_nothing_and_is_in_no_pushed_file(workspace, clone, tmp_path):
    pushed = read_directory_files(clone.with_name("remote"))
    assert len(pushed) > 20
    assert [name for name, content in pushed.items() if bytes(workspace.parent) in content] == []

    clips = shutil.copytree(workspace.parent / "clips", clone / "data/renamed/videos")
    manifest = pd.read_csv(workspace.parent / "my corpus/manifest.csv")
    manifest.media = "videos/" + manifest.media.str.rpartition("/")[2]
    manifest.to_csv(clips.parent / "manifest.csv", index=False)
    edit_params(clone, {"data.root": "data/renamed", "cache_dir": str(tmp_path / "empty")})
    assert parse_executed_stages(run_process("dvc", "repro", cwd=clone)) == set()
    stored_path = pd.read_parquet(clone / "outputs/features/manifest.parquet").media[0]
    assert (clone / "outputs/features" / stored_path).samefile(clips / "0.mp4")
    assert read_stored_utterances(clone / "outputs/features")[0].media == str(clips / "0.mp4")


def test_experiment_with_study_is_listed_and_reverts_from_cache(workspace, prefect_env, repro):
    overrides = ["run_studies=[dmhg_leds_repairs]", "mlp.width=16"]
    fill_cache(workspace, models=["mlp"], overrides=overrides)
    with chdir(workspace):  # test_plug_ins.py covers a study's workers
        for trial in plan_study_trials(
            workspace / "outputs/features", load_params(overrides)
        ).list_pending():
            trial()
    study_options = [f"--set-param={override}" for override in overrides]
    predictions = workspace / "outputs/report/predictions.csv"
    before = predictions.read_text()
    original = (workspace / "params.yaml").read_text()
    with restore_after(workspace / "params.yaml", workspace) as file:
        output = run_process(
            "dvc", "exp", "run", "--name", "trial", *study_options, cwd=workspace, env=prefect_env
        )
        assert parse_executed_stages(output) == {"train@mlp", "study", "evaluate"}
        assert (
            len(pd.read_csv(workspace / "outputs/report/tables/study_dmhg_leds_repairs.csv")) == 5
        )
        experiment_table = run_process("dvc", "exp", "show", "--csv", cwd=workspace)
        assert "trial" in experiment_table
        assert "mlp.test.weighted_f1.mean" in experiment_table
        metrics_diff = json.loads(
            run_process("dvc", "metrics", "diff", "--all", "--json", cwd=workspace)
        )
        assert (
            metrics_diff["outputs/report/metrics.json"]["dmhg_leds.dev.weighted_f1.mean"]["diff"]
            == 0
        )
        run_process("dvc", "plots", "show", cwd=workspace)
        page = (workspace / "dvc_plots/index.html").read_text()
        assert "dev_weighted_f1" in page
        assert "prediction" in page
        assert predictions.read_text() != before
        file.write_text(original)
        output = repro()
        assert parse_executed_stages(output) == set()
        assert "Stage 'train@mlp' is cached" in output
        assert predictions.read_text() == before


def test_deployment_matches_dvc_features_without_environment_variables(workspace, tmp_path):
    log = tmp_path / "serve.log"
    cache = tmp_path / "cache"
    fill_cache(workspace, "text", "face", overrides=[f"cache_dir={cache}"])
    assert len(list((cache / "features").iterdir())) == 2
    with restore_after(workspace / "params.yaml", workspace), log.open("w") as file:
        server = start_process("merc", "serve", cwd=workspace, stdout=file)
        try:
            wait_until(lambda: "Ready" in log.read_text() or server.poll() is not None)
            # Each run reads params.yaml, so it computes the audio that this cache lacks.
            edit_params(workspace, {"cache_dir": str(cache)})
            run_process(
                "prefect",
                "deployment",
                "run",
                "extract-features/local",
                "--watch",
                "--watch-interval",
                "1",
                cwd=workspace,
            )
            children = psutil.Process(server.pid).children(recursive=True)
            listening_addresses = {
                connection.laddr.ip
                for child in children
                if child.is_running()
                for connection in child.net_connections()
                if connection.status == "LISTEN"
            }
        finally:
            server.terminate()
            server.wait(60)
    assert listening_addresses == {"127.0.0.1"}
    assert len(list((cache / "features").iterdir())) == 3
    assert_same_features(workspace / "outputs/deployment", workspace / "outputs/features")
    assert not psutil.wait_procs(children, 10)[1]


@pytest.mark.parametrize("mode", ["--temp", "--queue"])
def test_experiment_runs_its_copy_of_the_code_on_git_ignored_corpus(workspace, prefect_env, mode):
    corpus = shutil.copytree(workspace.parent / "my corpus", workspace / "data" / mode[2:])
    before = pd.read_parquet(workspace / "outputs/features/audio.parquet").vector
    name = f"modified{mode}"
    options = {"cwd": workspace, "env": prefect_env}
    with restore_after(workspace / OPENSMILE_SOURCE, workspace) as file:
        original = file.read_text()
        file.write_text(
            original.replace(
                "return _load_opensmile(self.feature_set)(",
                "return 3 * _load_opensmile(self.feature_set)(",
            )
        )
        root_option = ["-S", f"data.root={corpus.relative_to(workspace)}"]
        run_process(
            "dvc", "exp", "run", "extract_audio", mode, "--name", name, *root_option, **options
        )
        file.write_text(original)
        if mode == "--queue":
            run_process("dvc", "exp", "run", "--run-all", **options)
    ref = find_experiment_ref(workspace, name)
    lock = yaml.safe_load(run_process("git", "show", f"{ref}:dvc.lock", cwd=workspace))
    md5 = lock["stages"]["extract_audio"]["outs"][0]["md5"]
    actual = pd.read_parquet(workspace / ".dvc/cache/files/md5" / md5[:2] / md5[2:]).vector
    np.testing.assert_array_equal(np.stack(actual), 3 * np.stack(before))


def find_experiment_ref(workspace, name):
    refs = run_process(
        "git", "for-each-ref", "--format=%(refname)", "refs/exps", cwd=workspace
    ).split()
    return next(ref for ref in refs if ref.endswith(f"/{name}"))


def test_stage_rejects_settings_that_differ_from_its_stamp(workspace):
    with restore_after(workspace / "params.yaml", workspace):
        edit_params(workspace, {"mlp.width": 4})
        output = run_process(
            "dvc", "repro", "-sf", "train@mlp", cwd=workspace, expected_exit_code=255
        )
        assert "has changed since `prepare`" in output


def test_static_import_search_matches_imported_modules():
    script = (
        "import sys, merc.training.runs, merc.training.loop; "
        "print(*(name for name in sys.modules if name.startswith('merc.')))"
    )
    imported_modules = set(run_process("python", "-c", script).split())
    assert imported_modules == set(find_source_files(["merc.training.runs"]))
