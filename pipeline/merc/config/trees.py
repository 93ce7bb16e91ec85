"""Parse YAML files and `key=value` overrides into nested dictionaries, and validate them."""

import copy
import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from merc.errors import UserError
from merc.settings import Settings

Tree = dict[str, Any]
SettingsOverrides = (
    Mapping[str, Any] | Sequence[str]
)  # values by dotted key, or `key=value` strings


class _StrictLoader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        """Reject duplicate keys, of which PyYAML would silently keep the last."""
        seen_keys = set()
        for key_node, _ in node.value:
            if str(key_node.value) in seen_keys:
                raise yaml.MarkedYAMLError(
                    problem=f"{key_node.value!r} occurs twice", problem_mark=key_node.start_mark
                )
            seen_keys.add(str(key_node.value))
        return super().construct_mapping(node, deep)

    def construct_yaml_bool(self, node: yaml.ScalarNode) -> Any:
        """Parse only `true` and `false` as booleans, as DVC does with YAML 1.2.

        `no` must stay a string, because it is the language code of Norwegian.
        """
        return {"true": True, "false": False}.get(node.value.lower(), node.value)


_StrictLoader.add_constructor("tag:yaml.org,2002:bool", _StrictLoader.construct_yaml_bool)


def _parse_yaml(text: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(text, _StrictLoader)
    except yaml.YAMLError as error:
        reason = " ".join(str(error).split())
        raise UserError(f"{origin} is not valid YAML: {reason}") from None


def read_yaml_tree(path: Path) -> Tree:
    """Read a YAML file whose top level is a mapping. An empty file gives an empty dictionary."""
    tree = _parse_yaml(path.read_bytes(), str(path)) or {}
    if not isinstance(tree, dict):
        raise UserError(f"{path} must hold `key: value` pairs.")
    return tree


def _iter_overrides(overrides: SettingsOverrides) -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the parsed value of each override."""
    if isinstance(overrides, Mapping):
        yield from overrides.items()
        return
    if not isinstance(overrides, Sequence):
        overrides = [overrides]  # the loop rejects it
    for override in overrides:
        if not isinstance(override, str) or "=" not in override:
            raise UserError(f"{override!r} must have the form key=value, as in train.seeds=3.")
        key, _, value_text = override.partition("=")
        yield key.strip(), _parse_yaml(value_text, override)


def _set_nested_value(tree: Tree, key_path: list[Any], value: Any) -> None:
    """Set `value` at `key_path` in place. A mapping is merged into the existing subtree."""
    key, *remaining_keys = key_path
    if not remaining_keys and not isinstance(value, Mapping):
        tree[key] = value
        return
    if not isinstance(tree.get(key), dict):
        tree[key] = {}
    if remaining_keys:
        _set_nested_value(tree[key], remaining_keys, value)
    else:
        for child_key, child_value in value.items():
            _set_nested_value(tree[key], [child_key], child_value)


def merge_overrides(tree: Tree, overrides: SettingsOverrides) -> Tree:
    """Return a deep copy of `tree` with `overrides` applied in order."""
    tree = copy.deepcopy(tree)
    for key, value in _iter_overrides(overrides):
        _set_nested_value(tree, str(key).split("."), value)
    return tree


def create_unknown_key_error(
    key_path: Iterable[Any], valid_keys: Sequence[str], origin: str
) -> UserError:
    """Return an error that suggests the most similar of `valid_keys`, or else lists them all."""
    parts = [str(part) for part in key_path if part != ""]
    close_matches = difflib.get_close_matches(parts[-1].lower(), valid_keys, n=1)
    if close_matches:
        hint = f"Did you mean {close_matches[0]!r}?"
    else:
        hint = (
            f"Valid keys: {', '.join(valid_keys)}. To upgrade a file from an earlier version of "
            "merc, run: merc init . --upgrade"
        )
    return UserError(f"{origin}: unknown key {'.'.join(parts)!r}. {hint}")


def has_explicit_null(field: FieldInfo) -> bool:
    """Return whether null sets `field` to None. For any other field, null selects the default."""
    return field.default is not None and type(None) in get_args(field.annotation)


def _format_validation_error(error: ValidationError, section: str) -> str:
    messages = []
    for details in error.errors():
        subject = ".".join(filter(None, [section, *map(str, details["loc"])]))
        if not isinstance(details["input"], dict):
            subject += f" is {details['input']!r}"
        reason = details["msg"].removeprefix("Value error, ")
        messages.append(f"{subject}: {reason}.")
    return " ".join(messages)


def parse_settings[S: Settings](
    settings_class: type[S], values: Tree, section: str, origin: str
) -> S:
    """Validate `values`, and return them as an instance of `settings_class`.

    Args:
        settings_class: The class that defines the section's keys.
        values: The section's values. A null selects the default, unless `has_explicit_null`.
        section: The section's dotted name, or "" for the top level, for error messages.
        origin: The prefix of error messages, such as the file's path.

    Raises:
        UserError: If a key is unknown or a value is invalid.
    """
    fields = settings_class.model_fields
    nullable_keys = [key for key, field in fields.items() if has_explicit_null(field)]
    values = {
        key: value for key, value in values.items() if value is not None or key in nullable_keys
    }
    for key in values:
        if key not in fields:
            valid_keys = [name for name, field in fields.items() if not field.exclude]
            raise create_unknown_key_error([section, key], valid_keys, origin)
    try:
        return settings_class.model_validate(values)
    except ValidationError as error:
        raise UserError(f"{origin}: {_format_validation_error(error, section)}") from None
