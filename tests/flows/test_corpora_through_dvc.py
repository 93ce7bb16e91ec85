"""Runs each corpus layout through `dvc repro` in a workspace from `merc init`."""

import json
import shutil
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest

from merc.settings import MODALITIES
from merc_flows.stages.run import run_stage
from tests.support.commands import (
    call_cli,
    edit_params,
    fill_cache,
    find_stale_stages,
    parse_executed_stages,
    replace_in_file,
    run_process,
)
from tests.support.corpora import (
    pack_meld,
    write_csv,
    write_iemocap,
    write_meld,
    write_mosei,
    write_pickle,
)

EXTRACTION_STAGES = ["extract_text", "extract_audio", "extract_face"]


@pytest.fixture
def reproduce(tmp_path, prefect_env, tiny_roberta, yunet, monkeypatch):
    """Return a function that runs `stages` with DVC, and the remaining ones in this process."""
    monkeypatch.setenv("MERC_FACE_DETECTOR_PATH", str(yunet))
    workspace = tmp_path / "workspace"

    def run_pipeline(corpus, root, model, stages=EXTRACTION_STAGES, cached=MODALITIES, env=None):
        settings = [
            f"data.corpus={corpus}",
            f"data.root={root}",
            f"models=[{model}]",
            "train.seeds=1",
            "train.epochs=1",
            "workers=1",
        ]
        if cached:  # an extract directory has its vectors already
            settings.append(f"text.model={tiny_roberta}")
        init_arguments = ["init", workspace, *(f"--set={setting}" for setting in settings)]
        if env:
            run_process("merc", *init_arguments, env=env)
        else:
            call_cli(*init_arguments)
        if cached:
            fill_cache(workspace, *cached)
        output = run_process("dvc", "repro", *stages, cwd=workspace, env=prefect_env | (env or {}))
        with chdir(workspace):
            for stage in (f"train@{model}", "study", "evaluate"):
                if stage not in parse_executed_stages(output):
                    run_stage(stage)
        outputs = workspace / "outputs"
        metrics = json.loads((outputs / "report/metrics.json").read_text())
        assert list(metrics[model]) == ["dev", "test"]
        return output, {
            name: pd.read_parquet(outputs / f"features/{name}.parquet").set_index("id")
            for name in ("manifest", *MODALITIES)
        }

    return run_pipeline


def test_pipeline_reads_meld_archive_and_reports_bad_clips(reproduce, tmp_path):
    packed = pack_meld(write_meld(tmp_path / "source"), tmp_path / "download")
    output, tables = reproduce("meld", packed, "dmhg_leds", cached=["text"])
    expected_failures = {"train_dia125_utt3": "unreadable", "dev_dia110_utt7": "file_missing"}
    assert tables["face"].query("status != 'ok'").status.to_dict() == expected_failures
    assert tables["audio"].query("status != 'ok'").status.to_dict() == expected_failures | {
        "test_dia155_utt3": "too_short"
    }
    assert "1  file_missing, such as dev_dia110_utt7" in output
    assert "published: 280 dialogues" in output
    assert "66.55" in (tmp_path / "workspace/outputs/report/tables/published.md").read_text()


def test_pipeline_reads_iemocap_with_face_regions(reproduce, tmp_path):
    _, tables = reproduce("iemocap", write_iemocap(tmp_path / "source"), "match")
    assert {
        status for modality in ("text", "audio", "face") for status in tables[modality].status
    } == {"ok"}
    assert [box[0] < 0.5 for box in tables["face"].box] == (
        tables["manifest"].face_region == "left"
    ).tolist()


def test_pipeline_reads_mosei(reproduce, tmp_path):
    _, tables = reproduce("mosei", write_mosei(tmp_path / "source"), "dmhg_leds")
    assert tables["face"].status.to_dict() == dict.fromkeys(tables["manifest"].index, "ok")
    assert tables["face"].index[0] == "-3g5yACwYnA_9"


def test_installed_wheel_trains_predicts_and_detects_changed_source(
    reproduce, roberta_base, tmp_path, wheel
):
    wheel_env = {"PYTHONPATH": str(shutil.copytree(wheel, tmp_path / "site"))}
    assert {path.name.partition("-")[0] for path in wheel.iterdir()} == {
        "merc",
        "merc_flows",
        "merc_pipeline",
    }
    fields = write_pickle(tmp_path / "field.pkl", "GraphSmile IEMOCAP")
    run_process(
        "merc", "import", tmp_path / "field.pkl", "--out", tmp_path / "imported", env=wheel_env
    )
    _, tables = reproduce("iemocap", tmp_path / "imported", "mlp", ["train@mlp"], (), wheel_env)
    assert tables["text"].vector["Ses011_F002"].tolist() == fields["r1"]["Ses011"][2].tolist()
    assert (tmp_path / "site/merc/features/face/densenet_ferplus.safetensors").exists()
    assert len(list((tmp_path / "workspace/data/demo/videos").iterdir())) == 36
    assert "analytics = false" in (tmp_path / "workspace/.dvc/config").read_text()
    assert (tmp_path / "site/merc/py.typed").exists()
    video = tmp_path / "workspace/data/demo/videos/bakery.mp4"
    manifest = tmp_path / "workspace/data/demo/manifest.csv"
    predict_arguments = ["predict", video, "--transcript", manifest, "--set=face.detector=cascade"]
    run_process("merc", *predict_arguments, "--out", tmp_path / "result", env=wheel_env)
    turns = pd.read_csv(tmp_path / "result/predictions.csv")
    assert (turns.id[0], turns.prediction[2]) == ("bakery-01", "sadness")
    replace_in_file(tmp_path / "site/merc/models/baselines/mlp/network.py", "leaky_relu", "gelu")
    # DVC has not run the study and the evaluation yet.
    assert find_stale_stages(tmp_path / "workspace", env=wheel_env) - {"study", "evaluate"} == {
        "train@mlp"
    }


def test_pipeline_cross_validates_per_split_manifests_and_vector_tables(tmp_path):
    workspace = tmp_path / "workspace"
    call_cli("init", workspace)
    rng = np.random.default_rng(0)
    for split, first_index in {"train": 0, "test": 30}.items():
        rows = [
            [index, f"c{index}.mp4", ["calm", "cross"][index % 2]]
            for index in range(first_index, first_index + 30)
        ]
        write_csv(
            workspace / f"data/{split}.csv",
            [["Actor", "File", "Mood"], *([index // 10, *cells] for index, *cells in rows)],
        )
        vectors = [[file, 9 * (index % 2) + rng.normal(), rng.normal()] for index, file, _ in rows]
        write_csv(workspace / f"data/{split}_face.csv", [["clip", "AU01_r", "AU02_r"], *vectors])
    columns = {"dialogue": "File", "media": "File", "label": "Mood"}
    changes = {
        "data.corpus": "custom",
        "data.root": "data/{split}.csv",
        "data.columns": columns,
        "data.modalities": ["face"],
        "data.folds": 3,
        "data.split_by": "Actor",
        "face.extractor": "table",
        "face.table": "data/{split}_face.csv",
        "models": ["mlp"],
        "train.seeds": 1,
    }
    edit_params(workspace, changes)
    fill_cache(workspace, models=["mlp"])
    run_process("dvc", "repro", cwd=workspace)
    test_rows = pd.read_csv(workspace / "outputs/report/predictions.csv").query("split == 'test'")
    assert sorted(test_rows.dialogue) == sorted(f"c{index}.mp4" for index in range(60))
    assert (test_rows.label == test_rows.prediction).mean() > 0.9
    replace_in_file(workspace / "data/test_face.csv", "c59.mp4", "c60.mp4")
    output = run_process("dvc", "repro", "extract_audio", "extract_face", cwd=workspace)
    assert parse_executed_stages(output) == {"extract_face"}
    assert "1  not_in_source (no row), such as c59.mp4_0" in output
