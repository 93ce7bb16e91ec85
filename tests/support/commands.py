"""Runs merc, DVC and git commands, and sets up workspaces for them."""

import io
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, redirect_stdout
from pathlib import Path
from unittest import mock

from ruamel.yaml import YAML

import merc
from merc.config.listing import generate_params_yaml
from merc.config.resolved import Params, load_params
from merc.errors import log_to_stdout
from merc_flows.cli import app
from merc_flows.stages.run import run_stage
from tests.support.extraction import write_manifest
from tests.support.media import REPOSITORY_ROOT, write_talking_clip

COMMAND_TIMEOUT_SECONDS = 600


def start_process(*command, cwd=None, env=None, **options):
    """Start `command` with this environment's programs on PATH, and `env` added to os.environ."""
    path_variable = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    return subprocess.Popen(
        list(map(str, command)), cwd=cwd, env=os.environ | path_variable | (env or {}), **options
    )


def run_process(*command, expected_exit_code=0, **options):
    """Run `command`, check its exit code, and return its stdout and stderr."""
    process = start_process(*command, **options)
    output = process.communicate(timeout=COMMAND_TIMEOUT_SECONDS)[0]
    assert process.returncode == expected_exit_code, output
    return output


def call_cli(*arguments):
    """Run the `merc` CLI in this process and return its stdout. The work must not need Prefect."""
    with redirect_stdout(io.StringIO()) as output, log_to_stdout():
        app(list(map(str, arguments)), standalone_mode=False)
    return output.getvalue()


def read_directory_files(directory):
    """Return the bytes of every file below `directory`, by relative path."""
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in files}


def write_files(directory, files):
    """Write `files`, which are bytes by relative path, to `directory`, and return them."""
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return files


def wait_until(condition, timeout_seconds=180):
    """Poll `condition` until it is true, and fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


def commit_all(workspace):
    run_process("git", "add", "--all", cwd=workspace)
    run_process("git", "commit", "--quiet", "--allow-empty", "-m", "Test", cwd=workspace)


def copy_checkout(directory):
    """Copy merc's source and DVC files to a new git repository in `directory`."""
    for name in ("pipeline", "flows"):
        shutil.copytree(
            REPOSITORY_ROOT / name, directory / name, ignore=shutil.ignore_patterns("__pycache__")
        )
    (directory / ".dvc").mkdir()
    for name in (
        "dvc.yaml",
        "prefect.toml",
        ".dvcignore",
        ".gitignore",
        ".dvc/config",
        ".dvc/.gitignore",
    ):
        shutil.copy(REPOSITORY_ROOT / name, directory / name)
    (directory / "params.yaml").write_text(generate_params_yaml(Params({})))
    run_process("git", "init", "--quiet", cwd=directory)
    run_process("git", "config", "user.name", "test", cwd=directory)
    run_process("git", "config", "user.email", "test@example.invalid", cwd=directory)
    return directory


def edit_params(workspace, changes):
    """Set `changes`, which are values by dotted key, in the workspace's params.yaml."""
    yaml = YAML()
    tree = yaml.load(workspace / "params.yaml")
    for key, value in changes.items():
        *parents, name = key.split(".")
        section = tree
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name] = value
    yaml.dump(tree, workspace / "params.yaml")


def parse_executed_stages(output):
    """Return the stages that DVC's `output` reports as run, except `prepare`, which always runs."""
    return set(re.findall(r"Running stage '(.+)'", output)) - {"prepare"}


def find_stale_stages(workspace, **options):
    """Run `prepare`, and return the stages whose direct dependencies have changed."""
    run_process("dvc", "repro", "prepare", cwd=workspace, **options)
    return _query_stale_stages(workspace)


def find_stale_stages_in_process(workspace):
    """Find stale stages faster, for edits to anything but the workspace's copy of merc."""
    with chdir(workspace), mock.patch.object(sys, "path", list(sys.path)):
        run_stage("prepare")
    return _query_stale_stages(workspace)


def _query_stale_stages(workspace):
    from dvc.repo import Repo

    with chdir(workspace), Repo() as repo:
        return set(repo.status()) - {"prepare"}


def fill_cache(workspace, *modalities, models=(), overrides=()):
    """Extract features and train `models` in this process, which has torch already.

    The stages then find their work in the cache, and import neither Prefect nor torch for it.
    """
    with (
        chdir(workspace),
        tempfile.TemporaryDirectory() as directory,
        mock.patch.object(sys, "path", list(sys.path)),
    ):
        params = load_params(overrides)
        features = Path(directory, "features")
        merc.extract(None, features, modalities=modalities or None, settings=params)
        if models:
            merc.train(features, Path(directory, "runs"), models=models, settings=params)


def write_small_corpus(directory, clips_directory):
    """Write a manifest of eight utterances to `directory`, and their clips to `clips_directory`."""
    splits = ["train"] * 4 + ["dev"] * 2 + ["test"] * 2
    return write_manifest(
        directory / "manifest.csv",
        [
            {
                "dialogue": f"d{n // 2}",
                "text": f"Line {n}",
                "media": write_talking_clip(clips_directory / f"{n}.mp4", n),
                "label": "ab"[n % 2],
                "split": split,
            }
            for n, split in enumerate(splits)
        ],
    )


def replace_in_file(path, old, new):
    """Replace `old` with `new` in the file `path`, which must contain it."""
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
