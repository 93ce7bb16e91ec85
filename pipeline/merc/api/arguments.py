"""Validates and converts the arguments of the public API, and raises UserError for bad ones."""

from collections.abc import Sequence
from os import PathLike, fsdecode
from pathlib import Path

from merc.config.resolved import Params, load_params
from merc.config.trees import SettingsOverrides
from merc.errors import UserError

PathName = str | PathLike[str]
# Overrides, as {"train.seeds": 3} or ["train.seeds=3"], or the path of a params.yaml.
SettingsLike = SettingsOverrides | PathName | Params | None


def to_path(value: object, argument_name: str, expected: str = "a path") -> Path:
    """Convert `value` to a path with `~` expanded. `expected` describes it in the error."""
    if not isinstance(value, str | PathLike):
        raise UserError(f"{argument_name} is a {type(value).__name__}. Give {expected}.")
    return Path(fsdecode(value)).expanduser()


def to_optional_path(value: object, argument_name: str) -> Path | None:
    """Convert `value` to a path, unless it is None."""
    return None if value is None else to_path(value, argument_name)


def to_params(settings: SettingsLike, **overrides: object) -> Params:
    """Load `settings`, and apply `overrides` to the result.

    Args:
        settings: The `settings` argument of a public function.
        **overrides: Values by key, with `__` for each dot, as in `train__seeds`. None is ignored.
    """
    if isinstance(settings, Params):
        params = settings
    elif isinstance(settings, str | PathLike):
        path = to_path(settings, "settings")
        if not path.is_file():
            raise UserError(f'There is no file {path}. Give settings as {{"key": value}} pairs.')
        params = load_params(file=path)
    else:
        params = load_params(() if settings is None else settings, None)
    values_by_key = {
        name.replace("__", "."): value for name, value in overrides.items() if value is not None
    }
    return params.merge_values(values_by_key)


def to_name_list(names: str | Sequence[str] | None) -> Sequence[str] | None:
    """Wrap a single name in a list, and return any other value unchanged."""
    return [names] if isinstance(names, str) else names
