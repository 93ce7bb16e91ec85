"""Normalizes a manifest's labels, and rejects continuous scores and multi-label cells."""

import re
from collections.abc import Sequence

from merc.corpora.name_normalization import build_spelling_map, casefold_name
from merc.errors import UserError
from merc.io.tabular import Row

MAX_LABELS = 200
MISSING_LABEL = re.compile(
    r"\?+|[-–—]+|#?n/?a|<na>|n\.a\.|nan|null|tbd|todo|unlabell?ed|#\w[\w/]*[!?]"
)
# If its opposite occurs too, such a marker is a class: negative sentiment, or negative affect.
OPPOSITE_LABELS = {"-": "+", "--": "+", "na": "pa"}
NUMBER = re.compile(r"[-+−]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?", re.IGNORECASE)
# Integer labels that exceed both of these limits are ratings on a continuous scale.
MAX_INTEGER_CLASS_COUNT = 10
MAX_INTEGER_CLASS_RANGE = 50
LIST_SYNTAX = re.compile(r"[;|\n\t]|^[\[{(].*,.*[\]})]$|^[\w'\"-]+(?:\s*,\s*[\w'\"-]+)+$")
# These also occur in the name of one class, such as happy/excited.
CONJUNCTION = re.compile(r"[,/\\+&]|\s(?:and|or)\s")


def _split_label(name: str) -> list[str]:
    parts = (part.strip() for part in CONJUNCTION.split(name))
    return [part for part in parts if any(map(str.isalnum, part))]


def _find_multiple_label_reason(name: str, class_names: set[str]) -> str | None:
    """Return why the case-folded `name` is a list of labels, or None if it is one class."""
    if NUMBER.fullmatch(name) or not any(map(str.isalnum, name)):
        return None
    if LIST_SYNTAX.search(name):
        return "it has a list separator"
    parts = _split_label(name)
    if len(parts) > 1:
        for part in parts:
            if part in class_names:
                return f"{part!r} is also a label on its own"
        for other_name in sorted(class_names):
            other_parts = _split_label(other_name)
            if other_parts != parts and sorted(other_parts) == sorted(parts):
                return f"{other_name!r} has the same parts in another order"
    words = name.split()
    if len(words) > 1 and class_names.issuperset(words):
        return "each of its words is also a label on its own"
    return None


def _validate_single_labels(rows: Sequence[Row], labels: Sequence[str | None]) -> None:
    class_names = {casefold_name(label) for label in labels if label}
    checked_labels = set()
    for row, label in zip(rows, labels, strict=True):
        if label is None or label in checked_labels:
            continue
        checked_labels.add(label)
        reason = _find_multiple_label_reason(casefold_name(label), class_names)
        if reason:
            raise row.create_error(
                f"label is {row.get('label')!r}, which is several labels: {reason}. An utterance "
                "has one label: keep one, empty the cell, or name the class without a separator."
            )
        if len(checked_labels) > MAX_LABELS:
            return  # the caller reports the count, and each check is linear in it


def _reject_continuous_scores(rows: Sequence[Row], raw_labels: set[str]) -> None:
    values = {
        label: float(label.replace(",", ".").replace("−", "-"))
        for label in raw_labels
        if NUMBER.fullmatch(label)
    }
    scores = {label for label, value in values.items() if not value.is_integer()}
    if len(values) > MAX_INTEGER_CLASS_COUNT:
        value_range = max(values.values()) - min(values.values())
        if value_range > MAX_INTEGER_CLASS_RANGE:
            scores = set(values)
    for row in rows:
        label = row.get("label")
        if label in scores:
            raise row.create_error(
                f"label is {label!r}, which is a score. Labels must be classes: bin the scores "
                "into named classes, such as low and high."
            )


def _find_missing_value_markers(raw_labels: set[str]) -> set[str]:
    """Return the labels that mean "no label", such as "?" and "n/a"."""
    casefolded_labels = {casefold_name(label) for label in raw_labels}
    markers = (label for label in raw_labels if MISSING_LABEL.fullmatch(casefold_name(label)))
    return {
        marker
        for marker in markers
        if OPPOSITE_LABELS.get(casefold_name(marker)) not in casefolded_labels
    }


def normalize_labels(rows: Sequence[Row]) -> list[str | None]:
    """Return each row's label in its canonical spelling, or None, without validating it."""
    cells = [row.get("label") for row in rows]
    markers = _find_missing_value_markers(set(filter(None, cells)))
    labels = [None if cell in markers else cell for cell in cells]
    canonical_spellings = build_spelling_map(labels)
    return [canonical_spellings[label] for label in labels]


def read_labels(rows: Sequence[Row]) -> tuple[list[str | None], list[str]]:
    """Validate the labels for training, and return each row's label and a list of warnings."""
    raw_labels = set(filter(None, (row.get("label") for row in rows)))
    labels = normalize_labels(rows)
    _reject_continuous_scores(rows, raw_labels)
    _validate_single_labels(rows, labels)
    class_count = len(set(labels) - {None})
    if class_count > MAX_LABELS:
        raise UserError(
            f"{rows[0].path} has {class_count:,} different labels, and the limit is {MAX_LABELS}."
        )
    markers = sorted(_find_missing_value_markers(raw_labels))
    return labels, [f"Rows with the label {marker!r} count as unlabelled." for marker in markers]
