"""Renders the timeline page and a directory's index, as self-contained HTML."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from merc.artifacts.features import Status
from merc.corpora.corpus import MANIFEST_COLUMNS
from merc.corpora.ferplus import EXPRESSIONS
from merc.corpora.manifest import TIMELINE_PAGE_COLUMNS
from merc.inference.predictor import Predictions
from merc.inference.statuses import STATUS_DESCRIPTIONS
from merc.io.private_paths import get_shareable_path
from merc.media.directories import escape_undecodable
from merc.media.recording import Recording
from merc.pages.render import encode_data_url, render_template
from merc.settings import MODALITIES

TEMPLATE_DIRECTORY = Path(__file__).with_name("timeline")
SCRIPTS = [
    *("emotions", "turns", "edits", "speakers", "rows", "transcript", "filters", "lanes", "player"),
    *("editor", "saving", "keys"),
]
TURN_FIELDS = [
    *("key", "edited", "source", "corrected_label", "prediction", "language", "modalities"),
    *("expression", "face_confidence", "pitch_hz", "loudness"),
    *(f"{modality}_status" for modality in MODALITIES),
]
SAVED_SUFFIX = re.compile(r"-corrected(-\d{8}-\d+)?$")  # as saving.js names a manifest
LOCATION_HASH_LENGTH = 4
ABSENT_STATUSES = {Status.NOT_EXTRACTED, Status.NO_MEDIA, Status.NO_AUDIO, Status.NO_VIDEO}

# Okabe and Ito's colours, which most colour-blind readers can distinguish.
COLOURS_BY_PREFIX = {
    ("neu",): "#a9b1bd",
    ("joy", "hap"): "#e6b800",
    ("sad",): "#0072b2",
    ("ang",): "#d55e00",
    ("sur",): "#56b4e9",
    ("dis",): "#009e73",
    ("fea",): "#cc79a7",
    ("con",): "#8d6e63",
}


@dataclass(frozen=True)
class PageContext:
    """Everything that a timeline page needs besides the predictions."""

    title: str
    file_stem: str  # of the manifest that it saves
    storage_id: str  # under which a browser keeps unsaved edits
    directory: Path  # where it is written
    timestamps: Mapping[str, Mapping[str, int]]  # of the applied edits, by turn key and field
    speaker_names: Mapping[str, str | None] = field(default_factory=dict)  # by speaker id
    revision_id: str = ""
    recording: Recording | None = None
    media: str | None = None  # the file that it plays
    index_url: str | None = None


def _assign_colours(labels: Sequence[str]) -> dict[str, str]:
    """Give each label its conventional colour if it has one, and else an unused colour."""
    unused_colours = dict(COLOURS_BY_PREFIX)
    colours = {}
    for label in labels:
        for prefixes in unused_colours:
            if label.lower().startswith(prefixes):
                colours[label] = unused_colours.pop(prefixes)
                break
    fallback_colours = list(reversed(unused_colours.values()))
    fallback_colours += [f"hsl({137 * index % 360} 55% 50%)" for index in range(len(labels))]
    remaining_labels = [label for label in labels if label not in colours]
    return colours | dict(zip(remaining_labels, fallback_colours, strict=False))


def _build_label_styles(labels: Sequence[str]) -> list[tuple[str, dict[str, str]]]:
    """Return each label with its colour and a code that fits the timeline's narrowest mark."""
    colours = _assign_colours(labels)
    codes = [label[:2] if label.isascii() else label[:1] for label in labels]
    if len(set(codes)) < len(codes):
        codes = [str(number) for number in range(1, len(labels) + 1)]
    return [
        (label, {"colour": colours[label], "code": code})
        for label, code in zip(labels, codes, strict=True)
    ]


def _serialize_turn(row: dict[str, Any], labels: Sequence[str]) -> dict[str, Any]:
    turn = {name: row[name] for name in TURN_FIELDS}
    turn["probabilities"] = [row[f"p_{label}"] for label in labels] if row["prediction"] else []
    turn["expression_probability"] = row["expression"] and row[f"face_{row['expression']}"]
    turn["thumbnail"] = row["thumbnail"] and encode_data_url(row["thumbnail"], "image/jpeg")
    return turn


def _locate_media_directory(predictions: Predictions, context: PageContext) -> str | None:
    """Return the relative path to the media, unless that is private or not valid Unicode."""
    path = predictions.media_directory and get_shareable_path(
        predictions.media_directory, context.directory
    )
    return path if path and escape_undecodable(path) == path else None


def _hash_location(directory: Path) -> str:
    """Return enough of a hash to notice that the page has moved, and too little to reveal where."""
    path = unquote(urlsplit(Path(os.path.normpath(directory.absolute())).as_uri()).path)
    return hashlib.sha256(f"{path}/".encode()).hexdigest()[:LOCATION_HASH_LENGTH]


def render_page(predictions: Predictions, context: PageContext) -> str:
    """Return the timeline page for `predictions`, whose rows are in spoken order."""
    dialogues = dict.fromkeys(predictions.get_column("dialogue"))
    dialogue_indices = {name: index for index, name in enumerate(dialogues)}
    rows = sorted(predictions.rows, key=lambda row: dialogue_indices[row["dialogue"]])
    duration = None
    if context.recording:
        end_times = [row["end"] or row["start"] for row in rows]
        duration = context.recording.duration or max([1, *end_times])
    present_modalities = [
        modality
        for modality in MODALITIES
        if set(predictions.get_column(f"{modality}_status")) - ABSENT_STATUSES
    ]
    data = {
        "turns": [_serialize_turn(row, predictions.labels) for row in rows],
        "duration": duration,
        "emotions": _build_label_styles(predictions.all_labels),
        "expressions": _build_label_styles(EXPRESSIONS),
        "status_descriptions": STATUS_DESCRIPTIONS,
        "modalities": present_modalities,
        "storage_id": context.storage_id,
        "revision_id": context.revision_id,
        "timestamps": context.timestamps,
        "speaker_names": list(context.speaker_names.items()),
        "media_directory": _locate_media_directory(predictions, context),
        "location_hash": _hash_location(context.directory),
        "media_copy": context.media,
        "file_stem": SAVED_SUFFIX.sub("", context.file_stem),
        "columns": [*MANIFEST_COLUMNS, *TIMELINE_PAGE_COLUMNS],
    }
    return render_template(
        TEMPLATE_DIRECTORY / "page.html", SCRIPTS, data, notes=predictions.notes, **vars(context)
    )


def render_index(
    joined: Predictions, title: str, results: Mapping[str, Predictions], failures: Mapping[str, str]
) -> str:
    """Return a directory's index page. `results` and `failures` are keyed by recording name."""
    summaries = {
        name: {
            "turns": len(result.rows),
            "speakers": len(set(result.get_column("speaker"))),
            "emotions": Counter(result.final_labels).most_common(),
        }
        for name, result in results.items()
    }
    data = {
        "recordings": list(summaries.items()),
        "emotions": _build_label_styles(joined.all_labels),
    }
    values = {"title": title, "failures": failures, "notes": joined.notes}
    return render_template(TEMPLATE_DIRECTORY / "index.html", ["emotions", "index"], data, **values)
