"""`merc init`: creates or upgrades a DVC workspace for the installed package."""

import io
import os
import shutil
import subprocess
from contextlib import chdir
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, RoundTripRepresenter, YAMLError

from merc.config.listing import generate_params_yaml
from merc.config.resolved import WORKSPACE_PARAMS_PATH, Params, load_params
from merc.config.trees import Tree, merge_overrides, read_yaml_tree
from merc.errors import UserError, log
from merc.io.atomic import write_bytes, write_text
from merc.io.digests import compute_digest
from merc.io.outputs import check_directory_writable, find_unused_path

TEMPLATE_DIRECTORY = Path(__file__).with_name("template")
if (
    not TEMPLATE_DIRECTORY.is_dir()
):  # only a wheel has it, and a checkout's root holds the same files
    TEMPLATE_DIRECTORY = Path(__file__).parents[2]
# The files that `dvc init` would create. Unlike that command, writing them is idempotent.
DVC_FILES = {
    ".dvc/config": b"[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": b"/config.local\n/tmp\n/cache\n",
}
GITIGNORE_ENTRIES = b"/outputs/\n/dvc_plots/\n/data/*\n!/data/demo/\n/.venv/\n__pycache__/\n"
REMOVED_KEY = "cuda_graphs"
# Defaults that earlier versions wrote to params.yaml and that have changed since, with a prefix of
# the hash of each old value. An upgrade sets an unmodified one to null, so the new default applies.
OUTDATED_DEFAULT_HASHES = {
    "presets.demo.train": "2e7a725b",
    "presets.custom.train": "d57d747e",
    "presets.meld.train": "d57d747e",
    "presets.iemocap.train": "d57d747e",
    "presets.mosei.train": "d57d747e",
    "presets.custom.dmhg_leds": "d996c548",
    "presets.custom.match": "1230675d",
    "presets.iemocap.dmhg_leds": "862f06a4",
    "presets.iemocap.match": "0b97e53d",
    "presets.mosei.dmhg_leds": "125bdd37",
    "presets.mosei.match": "90636cd1",
    "match.weight_decay": "66d8b10c",
    "studies.dmhg_leds_ablation": "ea92acfe",
    "studies.dmhg_leds_repairs": "a67aabbf",
    "studies.calibrated_baselines": "c27622ae",
    "studies.modalities": "a9a1e913",
}


class _ExplicitNullRepresenter(RoundTripRepresenter):
    """Writes None as `null`. It is a subclass because `add_representer` modifies the class."""


_ExplicitNullRepresenter.add_representer(
    type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
)


def _dump_yaml(document: Any) -> str:
    """Format a round-trip YAML document, with its comments."""
    yaml = YAML()
    yaml.Representer = _ExplicitNullRepresenter
    yaml.width = 100
    yaml.indent(sequence=4, offset=2)
    buffer = io.StringIO()
    yaml.dump(document, buffer)
    return buffer.getvalue()


def _merge_into(document: Tree, values: Tree, overwrite: bool) -> None:
    """Merge `values` into `document` in place. A mapping always replaces a scalar."""
    for key, value in values.items():
        if isinstance(value, dict) and isinstance(document.get(key), dict):
            _merge_into(document[key], value, overwrite)
        elif overwrite or isinstance(value, dict) or key not in document:
            document[key] = value


def _get_nested_value(tree: Tree, dotted_key: str) -> Any:
    value: Any = tree
    for name in dotted_key.split("."):
        if not isinstance(value, dict):
            return None
        value = value.get(name)
    return value


def _find_outdated_defaults(tree: Tree) -> list[str]:
    """Return the keys of a params.yaml that still have an earlier version's default value."""
    # A file from 0.4.0 or later has `data.folds`. In it, such a value was set by the user.
    if not tree.get("presets") or "folds" in (tree.get("data") or {}):
        return []
    return [
        key
        for key, hash_prefix in OUTDATED_DEFAULT_HASHES.items()
        if compute_digest(_get_nested_value(tree, key)).startswith(hash_prefix)
    ]


def _replace_with_backup(path: Path, document: Any) -> None:
    """Write `document` to `path` if it differs, after backing up the old file."""
    if YAML().load(path) != document:
        backup_path = shutil.copy(path, find_unused_path(path))
        log.info(f"Upgraded {path}. The old one is {backup_path}.")
        write_text(path, _dump_yaml(document))


def upgrade_workspace(directory: Path, overrides: list[str]) -> None:
    """Upgrade params.yaml and dvc.yaml, and keep the user's values, comments and added stages."""
    params_path = directory / WORKSPACE_PARAMS_PATH
    pipeline_path = directory / "dvc.yaml"
    try:
        params_document = YAML().load(params_path) or {}
        pipeline_document = YAML().load(pipeline_path) or {}
    except (FileNotFoundError, YAMLError) as error:
        raise UserError(f"{directory} is not a workspace that can be upgraded: {error}") from None

    tree = {key: value for key, value in read_yaml_tree(params_path).items() if key != REMOVED_KEY}
    with chdir(directory):  # plug-ins are imported from the working directory
        params = Params(merge_overrides(tree, overrides))
        current_template = YAML().load(generate_params_yaml(params, include_preset_comments=False))
    params_document.pop(REMOVED_KEY, None)
    _merge_into(params_document, current_template, overwrite=False)
    null_values = dict.fromkeys(_find_outdated_defaults(tree))
    _merge_into(params_document, merge_overrides({}, null_values), overwrite=True)
    _merge_into(params_document, merge_overrides({}, overrides), overwrite=True)

    current_stages = YAML().load(TEMPLATE_DIRECTORY / "dvc.yaml")["stages"]
    pipeline_document.setdefault("stages", {}).update(current_stages)
    _replace_with_backup(params_path, params_document)
    _replace_with_backup(pipeline_path, pipeline_document)
    log.info(f"{directory} is up to date. In it, run: dvc repro")


def _build_template_files(overrides: list[str]) -> dict[str, bytes]:
    """Return the content of each file of a new workspace but dvc.yaml, by its relative path."""
    params_text = generate_params_yaml(Params({}))
    if overrides:
        document = YAML().load(params_text)
        _merge_into(document, load_params(overrides, file=None).tree, overwrite=True)
        params_text = _dump_yaml(document)
    files = {str(WORKSPACE_PARAMS_PATH): params_text.encode()} | DVC_FILES
    demo_paths = filter(Path.is_file, (TEMPLATE_DIRECTORY / "data/demo").rglob("*"))
    config_paths = [TEMPLATE_DIRECTORY / "prefect.toml", TEMPLATE_DIRECTORY / ".dvcignore"]
    for path in (*demo_paths, *config_paths):
        files[path.relative_to(TEMPLATE_DIRECTORY).as_posix()] = path.read_bytes()
    return files


def _find_conflicts(directory: Path, files: dict[str, bytes]) -> list[str]:
    """Return the existing names in `directory` that a new workspace would overwrite."""
    names = ["dvc.yaml", "dvc.lock", "outputs", "dvc_plots"]  # DVC would overwrite the last three
    for name, content in files.items():
        path = directory / name
        if not path.is_file() or path.read_bytes() != content:
            names.append(name)
    return [name for name in names if os.path.lexists(directory / name)]


def _extend_gitignore(path: Path) -> None:
    with path.open("a+b") as file:
        file.seek(0)
        content = file.read()
        if GITIGNORE_ENTRIES not in content:
            separator = b"\n" if content else b""
            file.write(separator + GITIGNORE_ENTRIES)


def create_workspace(directory: Path, overrides: list[str]) -> None:
    """Create a workspace in `directory`, or complete the one that a killed run left there."""
    files = _build_template_files(overrides)
    check_directory_writable(directory)
    conflicts = _find_conflicts(directory, files)
    if conflicts:
        raise UserError(
            f"{directory} already holds {', '.join(conflicts)}. Choose another directory, or add "
            "--upgrade for an existing workspace."
        )
    if not shutil.which("git"):
        raise UserError("DVC needs git, which is not installed.")
    for name, content in files.items():
        write_bytes(directory / name, content)
    _extend_gitignore(directory / ".gitignore")
    if subprocess.run(["git", "init", "--quiet"], cwd=directory).returncode:
        raise UserError(f"`git init` failed in {directory}.")
    # dvc.yaml is written last, because its presence marks the workspace as complete.
    write_bytes(directory / "dvc.yaml", (TEMPLATE_DIRECTORY / "dvc.yaml").read_bytes())
    log.info(f"Created {directory}. In it, run: dvc repro")
