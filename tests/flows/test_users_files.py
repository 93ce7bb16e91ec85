"""merc replaces or deletes only what it wrote and nobody has changed since."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import typer
import yaml

from merc.config.resolved import load_params
from merc.errors import UserError
from merc_flows.cli import app
from merc_flows.studies import plan_study_trials
from tests.support.commands import call_cli, read_directory_files, write_files, write_small_corpus
from tests.support.corpora import write_ferplus, write_pickle
from tests.support.extraction import write_extract_directory
from tests.support.media import write_talking_clip
from tests.support.synthetic_features import (
    remove_manifests_and_fingerprints,
    write_synthetic_features,
)

pytestmark = pytest.mark.xdist_group("users_files")

COMMANDS = {
    "extract": "extract corpus --out {}",
    "import": "import field.pkl --out {}",
    "inspect": "inspect features --out {}",
    "train": "train features --out {}",
    "evaluate": "evaluate runs --out {}",
    "study": "study features --study one --out {}",
    "predict": "predict talk.mp4 --model runs --out {}",
    "transcribe": "transcribe talk.mp4 --out {}",
    "export": "export runs --out {}",
    "train-face": "train-face ferplus --out {}/face.safetensors",
    "init": "init {}",
}
REPEATABLE_COMMANDS = ["extract", "import", "inspect", "train", "evaluate", "study", "predict"]
UNRELATED_FILES = [
    *("notes.txt", "faces-007.png", "tables/study_participants.xlsx", "tables/mine.csv"),
    *("plots/learning/mine.json", "mlp/seed-0/notes.txt", "encoders/notes.txt", "recording-1.mp4"),
]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory, tiny_roberta):
    """Create the inputs of every command, with all work that needs Prefect already cached."""
    directory = tmp_path_factory.mktemp("workspace")
    write_small_corpus(directory / "corpus", directory / "clips")
    write_pickle(directory / "field.pkl", "GraphSmile MELD")
    write_ferplus(directory / "ferplus", 4)
    write_talking_clip(directory / "talk.mp4", 12)
    (directory / "talk.srt").write_text("1\n00:00:00,000 --> 00:00:00,700\nANN: Hello.\n")
    study = {"models": ["mlp"], "variants": {"default": []}}
    settings = {
        "text": {"model": str(tiny_roberta)},
        "face": {"detector": "cascade"},
        "models": ["mlp"],
        "train": {"seeds": 1, "epochs": 1},
        "face_training": {"start_from": None, "epochs": 1, "batch_size": 4, "input_size": 48},
        "studies": {"one": study, "two": study},
        "device": "cpu",
    }
    (directory / "params.yaml").write_text(yaml.safe_dump(json.loads(json.dumps(settings))))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        write_extract_directory(
            load_params(["data.root=corpus", "data.corpus=custom"]), directory / "features"
        )
        call_cli("train", "features", "--out", "runs")
        trials = plan_study_trials(directory / "features", load_params(["run_studies=[one, two]"]))
        for trial in trials.list_pending():
            trial()
    return directory


@pytest.fixture
def run_merc(workspace, monkeypatch):
    """Return a function that runs an entry of COMMANDS with an output path and extra arguments."""
    monkeypatch.chdir(workspace)
    return lambda name, output_directory, *extra_arguments: call_cli(
        *COMMANDS[name].format(output_directory).split(), *extra_arguments
    )


def test_command_table_covers_every_command_with_output():
    commands = typer.main.get_command(app).commands
    writing_commands = {
        name
        for name, command in commands.items()
        if any(parameter.name == "out" for parameter in command.params)
    }
    assert set(COMMANDS) == writing_commands | {"init"}


@pytest.mark.parametrize("name", COMMANDS)
def test_command_preserves_user_files(run_merc, tmp_path, name):
    """Put a user file at every output path, and delete each one that the command rejects."""
    run_merc(name, tmp_path / "fresh")
    output_files = [
        file for file in read_directory_files(tmp_path / "fresh") if "/." not in f"/{file}"
    ]
    output_directory = tmp_path / "existing"
    user_files = write_files(
        output_directory,
        {file: f"My {file}".encode() for file in [*output_files, *UNRELATED_FILES]},
    )
    while True:
        try:
            output = run_merc(name, output_directory)
            break
        except UserError as error:
            assert read_directory_files(output_directory) == user_files
            rejected_files = [
                file for file in user_files if str(output_directory / file) in str(error)
            ]
            if not rejected_files:
                assert str(output_directory) in str(error)
                return
            (output_directory / rejected_files[0]).unlink()
            del user_files[rejected_files[0]]
    path_by_content = {
        content: file for file, content in read_directory_files(output_directory).items()
    }
    for file, content in user_files.items():
        assert content in path_by_content, f"{file} is lost"
        assert path_by_content[content] == file or (
            file not in UNRELATED_FILES and path_by_content[content] in output
        )


@pytest.mark.parametrize("name", REPEATABLE_COMMANDS)
def test_rerun_backs_up_only_modified_files(run_merc, tmp_path, name):
    run_merc(name, tmp_path)
    original_files = read_directory_files(tmp_path)
    run_merc(name, tmp_path)
    assert read_directory_files(tmp_path).keys() == original_files.keys()
    edited = {
        file: content + b"\n" for file, content in original_files.items() if ".merc-" not in file
    }
    write_files(tmp_path, edited)
    output = run_merc(name, tmp_path)
    path_by_content = {content: file for file, content in read_directory_files(tmp_path).items()}
    for file, content in edited.items():
        assert content in path_by_content, f"{file} is lost"
        assert (
            path_by_content[content] == file
            or path_by_content[content].rpartition("/")[2] in output
        )


@pytest.mark.parametrize("name", ["extract", "import", "train", "predict"])
def test_rerun_without_output_manifest_preserves_files(run_merc, tmp_path, name):
    run_merc(name, tmp_path)
    before = read_directory_files(remove_manifests_and_fingerprints(tmp_path))
    run_merc(name, tmp_path)
    after = read_directory_files(tmp_path)
    assert before.keys() <= after.keys()
    assert set(before.values()) <= set(after.values())  # without checksums, all are backed up


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(("first", "second"), [("evaluate", "study"), ("study", "evaluate")])
def test_study_and_evaluate_reject_each_others_report(run_merc, tmp_path, first, second, released):
    run_merc(first, tmp_path)
    before = read_directory_files(
        remove_manifests_and_fingerprints(tmp_path) if released else tmp_path
    )
    with pytest.raises(UserError, match=r"report\.html is not from"):
        run_merc(second, tmp_path)
    assert read_directory_files(tmp_path) == before


def test_second_study_is_added_to_existing_report(run_merc, tmp_path):
    run_merc("study", tmp_path)
    call_cli("study", "features", "--study", "two", "--out", tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert [f"Study: {name}" in page for name in ("one", "two")] == [True, True]
    assert (tmp_path / "tables/study_one.csv").exists()


@pytest.mark.parametrize("released", [False, True])
def test_train_rejects_bundle_of_another_corpus(run_merc, tmp_path, released):
    runs = tmp_path / "runs"
    run_merc("train", runs)
    write_files(
        remove_manifests_and_fingerprints(runs) if released else runs,
        {"mlp/seed-0/notes.txt": b"In the paper"},
    )
    before = read_directory_files(runs)
    other = write_synthetic_features(tmp_path / "other", labels=["a", "b"])
    with pytest.raises(UserError, match="a model of another corpus"):
        call_cli("train", other, "--out", runs)
    assert read_directory_files(runs) == before
    run_merc("train", runs, "--set=mlp.width=8")
    assert read_directory_files(runs)["mlp/seed-0/weights.safetensors"] not in before.values()
    assert read_directory_files(runs)["mlp/seed-0/notes.txt"] == b"In the paper"


def test_extracting_one_modality_preserves_other_tables(run_merc, tmp_path):
    output_directory = tmp_path / "out"
    run_merc("extract", output_directory)
    before = read_directory_files(output_directory)
    run_merc("extract", output_directory, "--modalities=text")
    assert read_directory_files(output_directory) == before
    pd.read_csv("corpus/manifest.csv")[1:].to_csv(tmp_path / "fewer.csv", index=False)
    with pytest.raises(UserError, match=r"audio\.parquet holds vectors of other rows"):
        call_cli("extract", tmp_path / "fewer.csv", "--out", output_directory, "--modalities=text")
    assert read_directory_files(output_directory) == before


def test_extraction_into_corpus_directory_reads_edited_manifest(run_merc, tmp_path):
    corpus_directory = shutil.copytree("corpus", tmp_path / "corpus")
    manifest = corpus_directory / "manifest.csv"
    call_cli("extract", corpus_directory, "--out", corpus_directory)
    manifest.write_text(manifest.read_text().replace(",a,", ",calm,"))
    call_cli("extract", corpus_directory, "--out", corpus_directory)
    assert set(pd.read_parquet(corpus_directory / "manifest.parquet").label) == {"calm", "b"}


def test_extract_rejects_overwriting_user_parquet_manifest(run_merc, tmp_path):
    pd.read_csv("corpus/manifest.csv").to_parquet(tmp_path / "manifest.parquet")
    before = read_directory_files(tmp_path)
    with pytest.raises(UserError, match=r"manifest\.parquet"):
        call_cli("extract", tmp_path, "--out", tmp_path)
    assert read_directory_files(tmp_path) == before


@pytest.mark.parametrize("write_count", [1, 20, 44])
def test_killed_init_does_not_block_its_rerun(tmp_path, monkeypatch, write_count):
    call_cli("init", tmp_path / "expected")
    replace_file = Path.replace
    replaced = []

    def replace_until_killed(path, target):
        if len(replaced) == write_count or target.name == "dvc.yaml":
            raise SystemExit
        replaced.append(replace_file(path, target))

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", replace_until_killed)
        call_cli("init", tmp_path / "killed")
    call_cli("init", tmp_path / "killed")
    assert read_directory_files(tmp_path / "killed") == read_directory_files(tmp_path / "expected")


def test_init_rejects_existing_outputs_directory(tmp_path):
    user_files = write_files(tmp_path, {"outputs/runs/mlp/thesis.txt": b"Chapter 1"})
    with pytest.raises(UserError, match="already holds outputs"):
        call_cli("init", tmp_path)
    assert read_directory_files(tmp_path) == user_files
