"""An exported bundle holds the model, and nothing else of the user's machine."""

import os
import shutil
import stat
import tempfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest

import merc
from tests.support.commands import call_cli, read_directory_files, run_process, write_files
from tests.support.extraction import write_extract_directory, write_manifest

PRIVATE = ["patients.txt", "token.json", "old.safetensors"]
LINES = pd.DataFrame({"text": ["x train", "Something new"]})
NOBODY = 65534


@pytest.fixture
def train(params, tiny_roberta):
    def train_in(directory, *overrides):
        model = shutil.copytree(tiny_roberta, directory / "my model")
        write_files(model, dict.fromkeys(PRIVATE, b'{"secret": 1}'))
        rows = [
            {"dialogue": split, "text": f"{label} {split}", "label": label, "split": split}
            for split in ("train", "dev", "test")
            for label in "xy"
        ]
        settings = [f"data.root={write_manifest(directory / 'm.csv', rows)}", f"text.model={model}"]
        write_extract_directory(params(*settings, *overrides), directory / "features")
        call_cli(
            "train", directory / "features", "--out", directory / "runs", "--model=mlp", "--seeds=1"
        )
        return directory / "runs"

    return train_in


@pytest.mark.parametrize("method", [None, "lora", "full"])
def test_export_omits_paths_and_unrelated_files(train, tmp_path, method):
    tuning = ["text.finetune=true", f"finetune={{method: {method}, epochs: 1}}"] if method else []
    runs = train(tmp_path / "home", *tuning)
    expected = merc.load(runs).predict(LINES)
    call_cli("export", runs, "--out", out := tmp_path / "shared")
    files = read_directory_files(out)
    assert [
        n for n, value in files.items() if bytes(tmp_path.parent) in value or b'"secret"' in value
    ] == []
    shutil.rmtree(tmp_path / "home/my model")
    pd.testing.assert_frame_equal(merc.load(out).predict(LINES), expected)
    said = call_cli(
        "evaluate", out, "--features", tmp_path / "home/features", "--out", tmp_path / "r"
    )
    assert "does not remember" not in said


def test_export_reads_dvc_links_as_non_root_user(train):
    with tempfile.TemporaryDirectory() as name, chdir(name):  # pytest's own folders are private
        runs, cache = train(directory := Path(name), "text.finetune=true"), Path(name, "dvc")
        cache.mkdir()
        for number, file in enumerate([file for file in runs.rglob("*") if file.is_file()]):
            file.symlink_to(file.rename(cache / str(number)))
            file.chmod(0o444)
        export = ["export", runs, f"--set=cache_dir={directory / 'cache'}", "--out"]
        call_cli(*export, directory / "first")  # imports what only root may read here
        user = os.geteuid()
        for path in [directory, *directory.rglob("*")]:
            os.chown(path, user or NOBODY, -1)
        os.seteuid(user or NOBODY)
        try:
            call_cli(*export, directory / "second")
        finally:
            os.seteuid(user)
        assert read_directory_files(directory / "second") == read_directory_files(
            directory / "first"
        )
        for path in (directory / "second").rglob("*"):
            assert path.lstat().st_mode & stat.S_IWUSR
            assert path.is_dir() or (path.stat().st_nlink, path.is_symlink()) == (1, False)


KILLED_EXPORT = """
import os, sys
from merc_flows.cli import app

event_name, filename = sys.argv[1:3]

def exit_at_event(event, arguments):
    if event == event_name and str(arguments[1]).endswith(filename):
        os._exit(9)

sys.addaudithook(exit_at_event)
app(sys.argv[3:])
"""


@pytest.mark.parametrize("event", ["shutil.copyfile", "os.rename"])
def test_killed_export_does_not_block_its_rerun(model, tmp_path, event):
    export = ["export", model._predictor.bundle_directory, "--out"]
    output_directory = tmp_path / "killed"
    arguments = [event, "scaling.safetensors", *export, output_directory]
    run_process("python", "-c", KILLED_EXPORT, *arguments, expected_exit_code=9)
    user_files = write_files(output_directory, {".notes.partial": b"the user's"})
    with pytest.raises(merc.UserError, match="already exists"):
        call_cli(*export, output_directory)
    assert user_files.items() <= read_directory_files(output_directory).items()
    (output_directory / ".notes.partial").unlink()
    call_cli(*export, output_directory)
    call_cli(*export, tmp_path / "undisturbed")
    assert read_directory_files(output_directory) == read_directory_files(tmp_path / "undisturbed")
    with pytest.raises(merc.UserError, match="already exists"):
        call_cli(*export, output_directory)
