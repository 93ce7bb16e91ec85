"""Tests `merc init --upgrade` on a workspace of an earlier release."""

import shutil
from pathlib import Path

import yaml

from merc.config.resolved import load_params
from tests.support.commands import (
    call_cli,
    fill_cache,
    parse_executed_stages,
    read_directory_files,
    run_process,
    write_small_corpus,
)

RELEASED_WORKSPACE = Path(__file__).with_name("released_workspace")
USER_STAGE = "  mine: # my figure\n    cmd: touch figure.png\n    outs: [figure.png]\nplots:"


def test_upgraded_workspace_keeps_user_values_and_runs(tmp_path, tiny_roberta, prefect_env):
    workspace = tmp_path / "workspace"
    call_cli("init", workspace)
    write_small_corpus(tmp_path / "corpus", tmp_path / "clips")
    edits = {
        "corpus: demo #": "corpus: custom # chosen in May;",
        "root: data/demo": "root: ../corpus",
        "modalities: [text, audio, face] #": "modalities: [text] #",
        "model: FacebookAI/roberta-base": f"model: {tiny_roberta}",
        "[dmhg_leds, match, mlp] #": "[mlp] #",
        "seeds: null": "seeds: 1",
        "mlp: {width: 128, batch": "mlp: {width: 6, batch",
    }
    user_params = (RELEASED_WORKSPACE / "params.yaml").read_text()
    for old, new in edits.items():
        user_params = user_params.replace(old, new, 1)
    (workspace / "params.yaml").write_text(user_params)
    pipeline_path = workspace / "dvc.yaml"
    shutil.copy(RELEASED_WORKSPACE / "pipeline.yaml", pipeline_path)
    pipeline_path.write_text(pipeline_path.read_text().replace("plots:", USER_STAGE))

    call_cli("init", workspace, "--upgrade")
    upgraded_params = (workspace / "params.yaml").read_text()
    comments = {
        line.partition("# ")[2] for line in user_params.splitlines() if "cuda_graphs" not in line
    }
    assert [comment for comment in comments if comment not in upgraded_params] == []
    assert yaml.safe_load(upgraded_params)["audio"]["extractor"] is None
    assert (workspace / "params-kept-1.yaml").read_text() == user_params
    assert "# my figure" in pipeline_path.read_text()
    assert (
        load_params(file=workspace / "params.yaml").resolve_training_config("mlp").model.width == 6
    )
    before = read_directory_files(workspace)
    call_cli("init", workspace, "--upgrade")
    assert read_directory_files(workspace) == before
    fill_cache(workspace, models=["mlp"])
    assert {"mine", "train@mlp", "evaluate"} < parse_executed_stages(
        run_process("dvc", "repro", cwd=workspace, env=prefect_env)
    )
