"""Adds to each prediction the cells that the page needs to save it as a manifest row."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from merc.corpora.corpus import MANIFEST_COLUMNS, PATH_COLUMNS, Utterance
from merc.corpora.name_normalization import casefold_name
from merc.inference.predictor import Predictions
from merc.io.private_paths import get_shareable_path
from merc.media.directories import escape_undecodable


def add_manifest_cells(
    predictions: Predictions,
    utterances: Sequence[Utterance],
    corrected_labels: Sequence[str | None],
) -> Predictions:
    """Set each row's `source` and `corrected_label`. Paths are relative to a common directory."""
    files = {getattr(u, column) for u in utterances for column in PATH_COLUMNS} - {None}
    media_directory, relative_paths = None, {}
    if files:
        media_directory = Path(os.path.commonpath([Path(file).parent for file in files]))
        for file in files:
            relative_path = get_shareable_path(Path(file), media_directory) or Path(file).name
            relative_paths[file] = escape_undecodable(relative_path)
    spellings = {casefold_name(label): label for label in predictions.labels}
    rows = []
    for row, utterance, label in zip(predictions.rows, utterances, corrected_labels, strict=True):
        source = {column: getattr(utterance, column) for column in MANIFEST_COLUMNS}
        source |= {column: relative_paths.get(source[column]) for column in PATH_COLUMNS}
        corrected_label = label and spellings.get(casefold_name(label), label)
        rows.append(row | {"source": source, "corrected_label": corrected_label})
    return replace(predictions, rows=rows, media_directory=media_directory)


def replace_media_cells(predictions: Predictions, file: Path) -> Predictions:
    rows = [row | {"source": row["source"] | {"media": file.name}} for row in predictions.rows]
    return replace(predictions, rows=rows, media_directory=file.parent)
