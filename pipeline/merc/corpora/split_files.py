"""Expands the `{split}` placeholder in the path of a corpus that has one file per split."""

from pathlib import Path

from merc.errors import UserError
from merc.settings import Split, resolve_workspace_path

SPLIT_PLACEHOLDER = "{split}"
SPLIT_ALIASES: dict[str, Split] = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def expand_split_placeholder(path: Path, setting_name: str) -> dict[Split | None, Path]:
    """Return the existing file of each split, or `{None: path}` if `path` has no placeholder.

    Args:
        path: A path in which `{split}` matches any alias of a split, in lower, title or upper case.
        setting_name: The settings key that `path` is the value of, for error messages.
    """
    if SPLIT_PLACEHOLDER not in str(path):
        return {None: path}
    paths: dict[Split | None, Path] = {}
    for alias, split in SPLIT_ALIASES.items():
        for spelling in (alias, alias.title(), alias.upper()):
            candidate = resolve_workspace_path(Path(str(path).replace(SPLIT_PLACEHOLDER, spelling)))
            if not candidate.exists():
                continue
            first_match = paths.setdefault(split, candidate)
            if not first_match.samefile(candidate):
                raise UserError(
                    f"{setting_name}: both {first_match} and {candidate} could be the {split} "
                    "split."
                )
    if not paths:
        aliases = ", ".join(SPLIT_ALIASES)
        raise UserError(f"{setting_name}: {path.absolute()} does not exist for any of: {aliases}.")
    return paths
