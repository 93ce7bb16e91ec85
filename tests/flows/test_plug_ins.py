"""Runs the examples of docs/extending.md against an installed wheel."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

from merc.config.resolved import load_params
from merc.media.audio import read_audio_segments
from merc.media.container import Span
from tests.support.commands import (
    edit_params,
    fill_cache,
    find_stale_stages_in_process,
    parse_executed_stages,
    run_process,
)
from tests.support.extraction import extract_feature_table
from tests.support.media import REPOSITORY_ROOT, write_talking_clip

pytestmark = pytest.mark.xdist_group("plug_ins")

MANUAL_PAGE = (REPOSITORY_ROOT / "docs/extending.md").read_text()
EXAMPLES = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", MANUAL_PAGE, re.DOTALL))


@pytest.fixture(scope="module")
def shell(tmp_path_factory, wheel, prefect_env, tiny_roberta):
    """Reproduce a workspace with the examples, and return a function that runs commands in it."""
    workspace = tmp_path_factory.mktemp("plug_ins")
    env = prefect_env | {"PYTHONPATH": str(wheel)}

    def run_in_workspace(*command, cwd=workspace, **options):
        return run_process(*command, cwd=cwd, env=env, **options)

    overrides = ["train.seeds=1", "train.epochs=2", "face.detector=cascade", "workers=1"]
    overrides.append(f"text.model={tiny_roberta}")
    run_in_workspace("merc", "init", ".", *(f"--set={setting}" for setting in overrides))
    for name in ("gated.py", "bands.py", "scripts.py"):
        (workspace / name).write_text(EXAMPLES[name])
    for name in ("pipeline.py", "flows.py"):
        (workspace / name).write_text("raise SystemExit('a script of the user')")
    for section, values in yaml.safe_load(EXAMPLES["params.yaml"]).items():
        if isinstance(values, dict):
            edit_params(workspace, {f"{section}.{key}": value for key, value in values.items()})
        else:
            edit_params(workspace, {section: values})
    for scene in range(5):
        lines = []
        for n in (2 * scene, 2 * scene + 1):
            write_talking_clip(workspace / f"data/scripts/clips/{n}.mp4", n)
            lines.append(f"{['joy', 'anger'][n % 2]}|{'AB'[n % 2]}|Line {n}|clips/{n}.mp4")
        (workspace / f"data/scripts/scene{scene}.txt").write_text("\n".join(lines))
    rows = [
        {"text": f"Line {n}", "media": workspace / f"data/scripts/clips/{n}.mp4"} for n in range(10)
    ]
    for modality in ("text", "face"):  # fill the cache, so that only the plug-in starts workers
        extract_feature_table(rows, modality, load_params(overrides, None))
    run_in_workspace("dvc", "repro")
    run_in_workspace.workspace = workspace
    return run_in_workspace


def test_plug_ins_are_used_in_features_study_and_report(shell, wheel):
    outputs = shell.workspace / "outputs"
    assert str(wheel) in shell("python", "-c", "import merc; print(merc.__file__)")
    assert pd.read_parquet(outputs / "features/manifest.parquet").text[3] == "Line 3"
    _, audio = next(
        read_audio_segments(shell.workspace / "data/scripts/clips/3.mp4", [Span(0, 600)])
    )
    bands = np.array_split(abs(np.fft.rfft(audio.to_waveform())) ** 2, 8)
    np.testing.assert_allclose(
        pd.read_parquet(outputs / "features/audio.parquet").vector[3],
        [np.log(band.mean() + 1e-9) for band in bands],
        rtol=1e-5,
    )
    assert list(json.loads((outputs / "report/metrics.json").read_text())) == ["mlp", "gated"]
    assert len(pd.read_csv(outputs / "report/tables/study_sharpness.csv")) == 3


def test_bundle_requires_named_unchanged_plug_ins_and_reproduces_its_scores(shell, tmp_path):
    shell("merc", "export", "outputs/runs/gated", "--out", tmp_path / "my_model")
    scored = pd.read_csv(shell.workspace / "outputs/report/predictions.csv").query(
        "model == 'gated'"
    )
    rows = scored.merge(
        pd.read_parquet(shell.workspace / "outputs/features/manifest.parquet")[["id", "media"]]
    )
    rows.media = [shell.workspace / "outputs/features" / media for media in rows.media]
    rows[["dialogue", "speaker", "text", "media"]].to_csv(tmp_path / "rows.csv")
    for name in ("gated.py", "bands.py"):
        (tmp_path / name).write_text("open('imported', 'w')")
    predict_command = ["merc", "predict", "rows.csv", "--model", "my_model", "--out", "result"]
    assert "set audio.extractor=bands:Bands" in shell(
        *predict_command, cwd=tmp_path, expected_exit_code=1
    )
    shutil.copy(shell.workspace / "bands.py", tmp_path)
    predict_command.append("--set=audio.extractor=bands:Bands")
    assert "set gated.model=gated:Gated" in shell(
        *predict_command, cwd=tmp_path, expected_exit_code=1
    )
    assert not (tmp_path / "imported").exists()
    predict_command.append("--set=gated.model=gated:Gated")
    (tmp_path / "gated.py").write_text(EXAMPLES["gated.py"].replace("sigmoid", "tanh"))
    assert "gated:Gated has changed since" in shell(
        *predict_command, cwd=tmp_path, expected_exit_code=1
    )
    (tmp_path / "gated.py").write_text(f"# A comment\n{EXAMPLES['gated.py']}")
    shell(*predict_command, cwd=tmp_path)
    predictions = pd.read_csv(tmp_path / "result/predictions.csv")
    is_test = (scored.split == "test").to_numpy()  # evaluation scores dev out of fold
    np.testing.assert_allclose(predictions.p_joy[is_test], scored.p_joy[is_test], atol=0.01)
    assert np.ptp(scored.p_joy[is_test]) > 0.05


def test_plug_in_edit_makes_only_dependent_stages_stale(shell):
    def find_stale_after_edit(name, old, new):
        path = shell.workspace / name
        original = path.read_text()
        path.write_text(original.replace(old, new))
        stale_stages = find_stale_stages_in_process(shell.workspace)
        path.write_text(original)
        return stale_stages

    assert find_stale_after_edit("gated.py", "sigmoid", "tanh") == {"train@gated", "study"}
    assert find_stale_after_edit("bands.py", "1e-9", "1e-6") == {"extract_audio"}
    assert find_stale_after_edit("params.yaml", "bands: 8", "bands: 4") == {"extract_audio"}
    assert find_stale_after_edit("scripts.py", "sorted(", "sorted(  # by name\n") == set()
    edit_params(shell.workspace, {"models": ["mlp", "gated", "more"], "more.model": "gated:Gated"})
    fill_cache(shell.workspace, models=["more"])
    assert parse_executed_stages(shell("dvc", "repro", "train@more")) == {"train@more"}
    assert find_stale_stages_in_process(shell.workspace) == {"evaluate"}
