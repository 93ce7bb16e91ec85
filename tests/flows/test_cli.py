"""Tests the `merc` command and its error messages."""

import json
import sys

import pandas as pd
import pytest

import merc
from merc.errors import handle_command_errors
from merc_flows.cli import app
from tests.support.commands import call_cli, run_process
from tests.support.extraction import write_manifest


def test_text_only_manifest_is_extracted_trained_and_evaluated(tmp_path, tiny_roberta, prefect_env):
    rows = [
        {
            "dialogue": n // 3,
            "text": ["Yes!", "No..."][n % 2] * (1 + n % 3),
            "label": ["up", "down"][n % 2],
        }
        for n in range(30)
    ]
    manifest = write_manifest(tmp_path / "talks.csv", rows)
    # test_faults.py covers the workers, so the command finds these vectors in the cache.
    merc.extract(manifest, tmp_path / "cached", settings={"text.model": str(tiny_roberta)})
    output = run_process(
        "merc",
        "extract",
        manifest,
        "--out",
        "features",
        "--set",
        f"text.model={tiny_roberta}",
        cwd=tmp_path,
        env=prefect_env,
    )
    assert output.startswith("custom: 30 utterances")
    assert "30  no_media" in output
    train_options = ["--model", "match", "--seeds", 2, "--set", "train.epochs=10"]
    call_cli("train", tmp_path / "features", "--out", tmp_path / "runs", *train_options)
    call_cli("evaluate", tmp_path / "runs", "--out", tmp_path / "report")
    assert sorted(path.name for path in (tmp_path / "runs/match").iterdir()) == ["seed-0", "seed-1"]
    metrics = json.loads((tmp_path / "report/metrics.json").read_text())
    assert metrics["match"]["test"]["accuracy"]["mean"] > 75
    assert {"id", "speaker", "start", "end", "text", "prediction", "p_up", "p_down"} <= set(
        pd.read_csv(tmp_path / "report/predictions.csv")
    )


@pytest.mark.parametrize(("arguments", "message"), [
    ("extract nowhere --out x", "nowhere does not exist"),
    ("extract m.csv --out x --modalities text,video", "data.modalities.1 is 'video'"),
    ("extract m.csv --out x --set face.fps=3", "unknown key 'face.fps'"),
    ("extract m.csv --out m.csv", "m.csv"),
    ("check . --corpus meld", "is not MELD"),
    ("import m.csv --out x", "was not imported"),
    ("import nowhere --out x", "No such file"),
    ("train . --out x", "manifest.parquet is missing"),
    ("study . --out x", "manifest.parquet is missing"),
    ("evaluate . --out x", "holds no bundle"),
    ("train-face .", "no file fer2013new.csv"),
    ("predict nowhere.mp4 --out x --model .", "holds no bundles"),
    ("transcribe m.csv --out x", "is not a recording"),
    ("export . --out x", "holds no bundles"),
    ("inspect .", "manifest.parquet is missing"),
    ("init . --upgrade", "is not a workspace"),
    ("train . --out x --set mine.model=nowhere:Net", "No module named 'nowhere'"),
    ("serve", "no prefect.toml"),
])  # fmt: skip
def test_invalid_input_exits_with_error_message(tmp_path, monkeypatch, arguments, message):
    write_manifest(tmp_path / "m.csv", [{"text": "Hello"}])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(SystemExit) as exit_info, handle_command_errors():
        app(arguments.split())
    assert exit_info.value.code.splitlines()[-1].startswith("Error: ")
    assert message in exit_info.value.code.splitlines()[-1]


@pytest.mark.parametrize(("arguments", "message"), [
    ("extract nowhere --out x", "nowhere does not exist"),
    ("train-face .", "no file fer2013new.csv"),  # which has loaded torch and torchvision by then
])  # fmt: skip
def test_failing_command_prints_one_line_and_exits_with_1(tmp_path, arguments, message):
    (line,) = run_process(
        "merc", *arguments.split(), cwd=tmp_path, expected_exit_code=1
    ).splitlines()
    assert line.startswith("Error: ")
    assert message in line
