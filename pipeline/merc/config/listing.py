"""Format all settings keys as YAML, for a new params.yaml or for `merc settings`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from textwrap import TextWrapper
from typing import Any

import yaml

from merc.config.resolved import BUILT_IN_PARAMS, FIXED_SECTIONS, Params
from merc.config.trees import has_explicit_null
from merc.plugins import BUILT_IN_COMPONENTS, load_component_class
from merc.settings import MODALITIES, Settings

FILE_HEADER = """\
# Edit this file and run `dvc repro`: only the stages that an edit affects run again.
# A key that is null or has no value takes the value of its corpus's preset, or else its default.
# The values for the demo corpus are in parentheses. `merc settings` explains every key.
# You can also add `presets` and `studies` sections."""
COMPACT_SECTIONS_HEADER = """\
# Hyperparameters of fine-tuning, the face network and the models. To set one, add its value, as in
# `mlp: {width: 64, dropout}`. The comment above each section has the values that apply otherwise:
# all of them for the demo corpus, and those that differ for each other `data.corpus`.
# `finetune.preset` and `text.finetune` can change them further."""
MODEL_KEY_DESCRIPTION = "Built-in model or plug-in class that this section configures."
LINE_WIDTH = 100

TOP_LEVEL = ""  # the section name of the keys outside any section
# These sections have one commented line per key. The others are written as flow mappings.
EXPANDED_SECTIONS = (TOP_LEVEL, "data", *MODALITIES, "train", "evaluate", "speech", "speakers")
EXPLICIT_KEYS = ("corpus", "root", "models")  # dvc.yaml interpolates `models`


@dataclass(frozen=True)
class KeyEntry:
    """Describe one key and its resolved value."""

    name: str
    value: Any
    description: str
    is_explicit: bool = False  # whether a new params.yaml states the value instead of null


def _format_value(value: Any) -> str:
    """Return `value` as YAML in flow style."""
    sequence = yaml.safe_dump([value], default_flow_style=True, width=1000)
    return sequence.removeprefix("[").removesuffix("]\n")


def _iter_section_entries(section: str, settings: Settings, params: Params) -> Iterator[KeyEntry]:
    """Yield the keys of `section`. A modality includes the keys of all its built-in extractors."""
    fields = type(settings).model_fields
    if section in MODALITIES:
        extractor_names = list(BUILT_IN_COMPONENTS[section])
        extractor_name = params.merge_with_presets(section).get("extractor") or extractor_names[0]
        description = f"Feature extractor to use: {', '.join(extractor_names)} or a plug-in."
        yield KeyEntry("extractor", extractor_name, description)
    elif section in params.model_names:
        implementation = params.get_user_section(section).get("model")
        if implementation:
            yield KeyEntry("model", implementation, MODEL_KEY_DESCRIPTION, is_explicit=True)

    for name, value in settings.model_dump(mode="json").items():
        is_required = name in EXPLICIT_KEYS and section in (TOP_LEVEL, "data")
        is_explicit = is_required or has_explicit_null(fields[name])
        yield KeyEntry(name, value, fields[name].description or "", is_explicit)

    if section in MODALITIES:
        for extractor_name in BUILT_IN_COMPONENTS[section]:
            for name, field in load_component_class(section, extractor_name).model_fields.items():
                if name not in fields:
                    yield KeyEntry(name, None, field.description or "")


def _list_sections(params: Params) -> list[tuple[str, list[KeyEntry]]]:
    """Return each section's name and entries. The top-level keys follow the `data` section."""
    names = [*FIXED_SECTIONS, *params.model_names]
    data_section, *other_sections = [(name, params.resolve_section(name)) for name in names]
    sections = [
        data_section,
        (TOP_LEVEL, params.selection),
        (TOP_LEVEL, params.machine),
        *other_sections,
    ]
    return [
        (name, list(_iter_section_entries(name, settings, params))) for name, settings in sections
    ]


def _format_line(name: str, value: Any, comment: str) -> str:
    line = f"{name}: {_format_value(value)}"
    return f"{line} # {comment}" if comment else line


def _format_section(section: str, lines: Iterable[str]) -> str:
    if section == TOP_LEVEL:
        return "\n".join(lines)
    return "\n  ".join([f"{section}:", *lines])


def format_resolved_params(params: Params) -> str:
    """Return every key as YAML, with its resolved value and its description."""
    blocks = []
    for section, entries in _list_sections(params):
        lines = [_format_line(entry.name, entry.value, entry.description) for entry in entries]
        blocks.append(_format_section(section, lines))
    return "\n".join(blocks)


def _format_template_line(entry: KeyEntry) -> str:
    """Format a key for a new params.yaml. A null key has its resolved value in the comment."""
    if entry.is_explicit or entry.value is None:
        return _format_line(entry.name, entry.value, entry.description)
    comment = f"{entry.description} ({_format_value(entry.value)})"
    return _format_line(entry.name, None, comment.strip())


def _format_compact_section(section: str, entries: list[KeyEntry]) -> str:
    items = [
        f"{entry.name}: {_format_value(entry.value)}" if entry.is_explicit else entry.name
        for entry in entries
    ]
    wrapper = TextWrapper(LINE_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
    return wrapper.fill(f"{section}: {{{', '.join(items)}}}")


def _format_preset_comments(section: str) -> list[str]:
    """Return comments with the values that the built-in corpus presets give `section`.

    The default corpus has all values, and each other corpus has those that differ from them.
    """
    default_params = Params({})
    if section not in (*FIXED_SECTIONS, *default_params.model_names):
        return []
    default_values = default_params.resolve_section(section).model_dump(mode="json")
    values_by_corpus = {default_params.corpus: default_values}
    for corpus in BUILT_IN_PARAMS["presets"]:
        values = Params({}, preset=corpus).resolve_section(section).model_dump(mode="json")
        differences = {key: value for key, value in values.items() if value != default_values[key]}
        if differences:
            values_by_corpus[corpus] = differences

    wrapper = TextWrapper(LINE_WIDTH, subsequent_indent="#   ", break_on_hyphens=False)
    comments = []
    for corpus, values in values_by_corpus.items():
        items = ", ".join(f"{key}={_format_value(value)}" for key, value in values.items())
        comments.append(wrapper.fill(f"# {corpus}: {items}"))
    return comments


def generate_params_yaml(params: Params, *, include_preset_comments: bool = True) -> str:
    """Return the text of a new params.yaml.

    It lists every key, because `dvc exp run -S` rejects a key that the file lacks. Resolved
    values are only in comments, because a stated value would override every preset.

    Args:
        params: The settings that determine the sections and their keys.
        include_preset_comments: Whether a comment above each compact section has its values. Pass
            False to copy sections into another file: ruamel.yaml attaches such a comment to the
            preceding section.
    """
    blocks = [FILE_HEADER]
    compact_lines = [COMPACT_SECTIONS_HEADER] if include_preset_comments else []
    for section, entries in _list_sections(params):
        if section in EXPANDED_SECTIONS:
            blocks.append(_format_section(section, map(_format_template_line, entries)))
            continue
        if include_preset_comments:
            compact_lines += ["#", *_format_preset_comments(section)]
        compact_lines.append(_format_compact_section(section, entries))
    blocks.append("\n".join(compact_lines))
    return "\n\n".join(blocks) + "\n"
