"""Reads CMU-MOSEI (Zadeh et al. 2018) in MMSA's layout. Each video is one dialogue."""

import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from merc.corpora.corpus import Corpus, Utterance
from merc.corpora.corpus_files import find_paths
from merc.corpora.manifest import read_split, validate_ids_and_splits
from merc.corpora.reader import CorpusReader
from merc.errors import UserError
from merc.io.tabular import Row, read_rows

LABELS = [
    "highly negative",
    "negative",
    "weakly negative",
    "neutral",
    "weakly positive",
    "positive",
    "highly positive",
]
MAX_SENTIMENT_SCORE = 3
PUBLISHED_COUNTS = {
    "train": "16,327 utterances",
    "dev": "1,871 utterances",
    "test": "4,662 utterances",
}
PUBLISHED_MERGED_COUNTS = {"train": "with dev, 18,198 utterances", "test": PUBLISHED_COUNTS["test"]}
START_COLUMNS = ("start", "start_time")


def classify_sentiment(score: float) -> str:
    """Map a score from -3 to 3 to one of `LABELS`.

    As in the papers that merc compares with, the score is rounded away from zero and not to the
    nearest integer, so only an exact 0 is neutral.
    """
    magnitude = min(MAX_SENTIMENT_SCORE, math.ceil(abs(score)))
    offset = magnitude if score > 0 else -magnitude
    return LABELS[MAX_SENTIMENT_SCORE + offset]


def _parse_number(row: Row, column: str, max_magnitude: float = math.inf) -> float:
    text = row.require(column)
    with suppress(ValueError):
        number = float(text.replace(",", "."))
        if abs(number) <= max_magnitude:
            return number
    bounds = f" from -{max_magnitude} to {max_magnitude}" if math.isfinite(max_magnitude) else ""
    raise row.create_error(f"{column} is {text!r}, not a number{bounds}.")


def _select_sort_column(video_rows: list[Row]) -> str:
    """Prefer a complete column of start times, because clip ids are often not chronological."""
    for column in START_COLUMNS:
        if all(row.get(column) for row in video_rows):
            return column
    return "clip_id"


def _sort_clips(rows: list[Row]) -> tuple[list[Row], int]:
    """Sort each video's rows, and also return the number of videos sorted only by clip id."""
    rows_by_video: dict[str, list[Row]] = {}
    for row in rows:
        video_id = row.require("video_id")
        if video_id.startswith("#NAME"):
            raise row.create_error(
                "a spreadsheet has replaced this video_id with #NAME?. Use the original file."
            )
        rows_by_video.setdefault(video_id, []).append(row)
    sorted_rows = []
    untimed_video_count = 0
    for video_rows in rows_by_video.values():
        column = _select_sort_column(video_rows)
        if column == "clip_id" and len(video_rows) > 1:
            untimed_video_count += 1
        sorted_rows += sorted(video_rows, key=lambda row: _parse_number(row, column))
    return sorted_rows, untimed_video_count


def _parse_utterance(row: Row, clip_directory: Path) -> Utterance:
    video_id = row.require("video_id")
    # pandas saves an integer column as floats once it has had a missing value.
    clip_id = row.require("clip_id").removesuffix(".0")
    row.require("mode")
    return Utterance(
        id=f"{video_id}_{clip_id}",
        dialogue=video_id,
        speaker=video_id,
        text=row.get_raw("text"),
        media=f"{clip_directory}/{video_id}/{clip_id}.mp4",
        label=classify_sentiment(_parse_number(row, "label", MAX_SENTIMENT_SCORE)),
        split=read_split(row, "mode"),
    )


class Mosei(CorpusReader):
    """Reads label.csv and the clips in Raw/, with seven sentiment classes."""

    unread_keys = ("columns",)

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return len(find_paths(root, "label.csv", "Raw")) == 2

    def read(self, root: Path, cache: Path) -> Corpus:
        task = self.resolve_task("seven")
        paths = {"label.csv": root} if root.is_file() else find_paths(root, "label.csv", "Raw")
        if "label.csv" not in paths:
            raise UserError(f"{root} is not CMU-MOSEI in MMSA's layout: it has no label.csv.")
        table_path = paths["label.csv"]
        clip_directory = paths.get("Raw", table_path.with_name("Raw"))
        rows = read_rows(table_path, ["video_id", "clip_id", "text", "label", "mode"])
        rows, untimed_video_count = _sort_clips(rows)
        utterances = [_parse_utterance(row, clip_directory) for row in rows]
        validate_ids_and_splits(rows, utterances)

        warnings = []
        if untimed_video_count:
            warnings.append(
                f"{untimed_video_count:,} videos have no start times, and their clips may be out "
                "of order."
            )
        cells = {utterance.id: row.cells for utterance, row in zip(utterances, rows, strict=True)}
        corpus = Corpus("mosei", utterances, LABELS, task, warnings=warnings, cells=cells)
        if self.official_splits:
            return replace(corpus, published_counts=PUBLISHED_COUNTS)
        merged_utterances = [
            replace(utterance, split="train") if utterance.split == "dev" else utterance
            for utterance in utterances
        ]
        return replace(
            corpus,
            utterances=merged_utterances,
            published_counts=PUBLISHED_MERGED_COUNTS,
            splits_to_draw=("dev",),
        )
