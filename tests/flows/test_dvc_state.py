"""`dvc repro` preserves the generated split, and files that are edited while it runs."""

import shutil

import numpy as np
import pandas as pd
import pytest

from tests.support.commands import (
    call_cli,
    commit_all,
    edit_params,
    read_directory_files,
    run_process,
    write_files,
)
from tests.support.extraction import write_manifest

LABELS = ["joy", "anger", "neutral"]
# This model simulates a user who edits the report while an earlier stage is running.
EDITING_MODEL = """
from pathlib import Path
from merc.models.baselines.mlp.settings import MlpSettings

class Editing(MlpSettings):
    def build(self, blueprint):
        if not Path("outputs/runs/editing/seed-0/bundle.json").exists():
            Path("outputs/report/tables").mkdir(parents=True, exist_ok=True)
            Path("outputs/report/predictions.csv").write_text("With my column")
            Path("outputs/report/tables/notes.txt").write_text("Good run")
        return super().build(blueprint)
"""


@pytest.fixture
def workspace(tmp_path):
    """Create a workspace whose vectors come from a table, so that no stage starts Prefect."""
    directory = tmp_path / "workspace"
    call_cli("init", directory)
    run_process("git", "config", "user.name", "test", cwd=directory)
    run_process("git", "config", "user.email", "test@example.invalid", cwd=directory)
    rng = np.random.default_rng(0)
    rows = [
        {"id": f"u{n}", "dialogue": f"d{n // 4}", "label": LABELS[rng.integers(3)]}
        for n in range(120)
    ]
    write_manifest(directory / "data/corpus/manifest.csv", rows)
    vectors = pd.DataFrame(rng.normal(size=(120, 3)), [row["id"] for row in rows])
    vectors.assign(code=rng.integers(3, size=120)).to_csv(directory / "data/voice.csv")
    settings = {"data.corpus": "custom", "data.root": "data/corpus", "data.modalities": ["audio"]}
    edit_params(directory, settings | {"audio.extractor": "table", "audio.table": "data/voice.csv"})
    return directory


def prepare_splits(workspace):
    run_process("dvc", "repro", "prepare", cwd=workspace)
    manifest = pd.read_parquet(workspace / "outputs/features/manifest.parquet")
    return dict(zip(manifest.id, manifest.split, strict=True))


def test_split_survives_edits_in_a_fresh_clone(workspace, tmp_path):
    expected = prepare_splits(workspace)
    assert list(read_directory_files(workspace / "data/corpus")) == ["manifest.csv"]
    commit_all(workspace)
    run_process("git", "clone", "--quiet", workspace, tmp_path / "clone")
    shutil.copy(workspace / "data/voice.csv", tmp_path / "clone/data")
    rows = pd.read_csv(workspace / "data/corpus/manifest.csv").to_dict("records")
    for row in rows[::9]:
        row["label"] = LABELS[LABELS.index(row["label"]) - 1]
    rows += [{"id": f"new{n}", "dialogue": f"new{n}", "label": LABELS[n % 3]} for n in range(9)]
    write_manifest(tmp_path / "clone/data/corpus/manifest.csv", rows)
    assert expected.items() <= prepare_splits(tmp_path / "clone").items()


def test_label_edit_checks_a_vector_table_for_leakage_again(workspace):
    manifest = pd.read_csv(workspace / "data/corpus/manifest.csv")
    manifest["split"] = np.repeat(["train", "dev", "test"], 40)
    manifest.to_csv(workspace / "data/corpus/manifest.csv", index=False)
    run_process("dvc", "repro", "extract_audio", cwd=workspace)
    manifest.label = [LABELS[code] for code in pd.read_csv(workspace / "data/voice.csv").code]
    manifest.to_csv(workspace / "data/corpus/manifest.csv", index=False)
    assert "'code'" in run_process(
        "dvc", "repro", "extract_audio", cwd=workspace, expected_exit_code=255
    )


def test_output_edited_during_a_run_is_kept(workspace):
    (workspace / "editing.py").write_text(EDITING_MODEL)
    settings = {"models": ["editing"], "editing.model": "editing:Editing", "train.seeds": 1}
    edit_params(workspace, settings | {"train.epochs": 1})
    write_files(workspace / "outputs", {"features/manifest.parquet": b"An edited manifest"})
    run_process("dvc", "repro", cwd=workspace)
    assert read_directory_files(workspace / "outputs/kept") == {
        "features/manifest.parquet": b"An edited manifest",
        "report/predictions.csv": b"With my column",
        "report/tables/notes.txt": b"Good run",
    }
