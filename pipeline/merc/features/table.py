"""Extractors that read precomputed vectors of any modality from the user's files."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from merc.artifacts.features import Feature, Status
from merc.corpora.corpus import Utterance
from merc.corpora.split_files import expand_split_placeholder
from merc.errors import UserError, log
from merc.features.extractor import Extractor, Shard
from merc.features.table_names import UtteranceIndex
from merc.io.digests import compute_digest
from merc.io.tabular import normalize_column_name
from merc.leakage.label_leakage import find_label_leak
from merc.plugins import load_component_class
from merc.settings import Split, define_setting

if TYPE_CHECKING:
    from pandas import DataFrame

    from merc.corpora.vector_files import VectorFile

TARGET_COLUMNS = ("label", "labels", "emotion", "sentiment", "class", "target", "split")
MAX_LISTED_COLUMNS = 40


def _match_rows(
    file: "VectorFile", index: UtteranceIndex, utterances: Sequence[Utterance]
) -> dict[int, int]:
    """Return the row number in `file` for each utterance index. The best-ranked match wins."""
    best_matches: dict[int, tuple[int, int]] = {}  # (rank, row number)
    for row_number, name in zip(file.cells.index, file.names, strict=True):
        rank, utterance_indices = index.match_name(name)
        if not utterance_indices:
            continue
        if len(utterance_indices) > 1:
            first_id = utterances[utterance_indices[0]].id
            second_id = utterances[utterance_indices[1]].id
            raise file.create_error(
                row_number,
                f"{name!r} could be {first_id!r} or {second_id!r}. Name each row by its id, or "
                "give each split a file, with {split} in the path.",
            )
        (utterance_index,) = utterance_indices
        match = (rank, row_number)
        best_match = min(best_matches.get(utterance_index, match), match)
        best_matches[utterance_index] = best_match
        best_rank, best_row_number = best_match
        is_duplicate = best_rank == rank and best_row_number != row_number
        if is_duplicate and not file.cells.loc[best_row_number].equals(file.cells.loc[row_number]):
            raise file.create_error(
                row_number,
                f"{name!r} is also in row {best_row_number}, with other values. Average an "
                "utterance's frames into one row.",
            )
    return {utterance_index: match[1] for utterance_index, match in best_matches.items()}


def _select_split_indices(
    utterances: Sequence[Utterance], split: Split | None, has_dev_file: bool
) -> list[int]:
    """Return the utterance indices of the file of `split`. Without its own, dev uses train's."""
    indices = []
    for index, utterance in enumerate(utterances):
        file_split = "train" if utterance.split == "dev" and not has_dev_file else utterance.split
        if file_split == split:
            indices.append(index)
    return indices


def _create_feature(vector: np.ndarray, columns: Sequence[str]) -> Feature:
    """Return the Feature of a row. A row with a blank cell or with only zeros is missing."""
    is_blank = np.isnan(vector)
    if is_blank.any():
        note = "blank" if is_blank.all() else f"{columns[int(is_blank.argmax())]} is blank"
        return Feature(Status.NOT_IN_SOURCE, note)
    if not vector.any():
        return Feature(Status.NOT_IN_SOURCE, "all zeros")
    return Feature.from_vector(vector)


class Table(Extractor):
    """Reads vectors from a file. It computes nothing, so it uses neither shards nor the cache."""

    table: Path = define_setting(
        ...,
        "Path of the vector file for extractor=table, where {split} stands for each split's name.",
    )

    @cached_property
    def paths_by_split(self) -> dict[Split | None, Path]:
        """The file of each split, or a single file under the key None."""
        return expand_split_placeholder(self.table, f"{self.modality}.table")

    def create_shards(self, requests: Shard) -> list[Shard]:
        return []

    def describe(self) -> dict[str, Any]:
        return {
            str(split): self.hash_path("table", path) for split, path in self.paths_by_split.items()
        }

    def _read_files(self, utterances: Sequence[Utterance]) -> "list[DataFrame]":
        """Return the numeric columns of each file, indexed by utterance index."""
        from merc.corpora.vector_files import read_vector_file

        all_indices = range(len(utterances))
        initial_index = UtteranceIndex(utterances, all_indices)

        def is_utterance_name(name: str) -> bool:
            return bool(initial_index.match_name(name).utterance_indices)

        files = {
            split: read_vector_file(path, is_utterance_name)
            for split, path in self.paths_by_split.items()
        }
        names_by_split = {split: set(file.names) - {""} for split, file in files.items()}
        table_names = set[str]().union(*names_by_split.values())
        corpus_index = UtteranceIndex(utterances, all_indices, table_names)
        # If names recur between splits, as in MELD, a row can match only its own file's split.
        has_repeated_names = sum(map(len, names_by_split.values())) > len(table_names)
        has_ambiguous_names = None not in files and any(
            len(corpus_index.match_name(name).utterance_indices) > 1 for name in table_names
        )

        frames = []
        for split, file in files.items():
            split_indices = _select_split_indices(utterances, split, "dev" in files)
            index = corpus_index
            if has_repeated_names or has_ambiguous_names:
                index = UtteranceIndex(utterances, split_indices, table_names)
            row_numbers = _match_rows(file, index, utterances)
            if not row_numbers:
                example_name = next(filter(None, file.names), "nothing")
                example_id = utterances[min(split_indices, default=0)].id
                raise UserError(
                    f"{file.path} names no utterance: its name column contains {example_name!r}. "
                    f"Expected utterance ids, such as {example_id!r}, or clip names."
                )
            unmatched_count = len(names_by_split[split]) - len(row_numbers)
            if unmatched_count:
                log.info(f"{file.path}: {unmatched_count:,} rows name no utterance of this corpus.")
            frames.append(file.parse_rows(list(row_numbers.values())).set_axis(list(row_numbers)))
        return frames

    def _concatenate_files(self, frames: "list[DataFrame]") -> "DataFrame":
        """Concatenate `frames`, and drop the columns that are empty or in TARGET_COLUMNS."""
        import pandas as pd

        values = pd.concat(frames)
        is_target = values.columns.map(normalize_column_name).isin(TARGET_COLUMNS)
        is_feature = values.count().gt(0) & ~is_target
        skipped_columns = list(values.columns[~is_feature])
        if skipped_columns:
            log.info(f"{self.table}: columns not used as features: {', '.join(skipped_columns)}.")
        for path, frame in zip(self.paths_by_split.values(), frames, strict=True):
            for name in values.columns[is_feature]:
                if name not in frame:
                    raise UserError(f"{path} lacks the column {name!r}, which another split has.")
        if not is_feature.any():
            raise UserError(f"{self.table} has no column of numbers after its first.")
        return values.loc[:, is_feature]

    def _select_columns(self, values: "DataFrame") -> tuple["DataFrame", dict[str, Any]]:
        """Return the columns that form the vectors, and the description to store with them."""
        columns = list(values.columns)
        stored_columns = columns if len(columns) <= MAX_LISTED_COLUMNS else compute_digest(columns)
        return values, {"extractor": "table", "width": len(columns), "columns": stored_columns}

    def _validate_no_label_leak(self, values: "DataFrame", utterances: Sequence[Utterance]) -> None:
        leak = find_label_leak(values.to_numpy(), [utterances[index] for index in values.index])
        if leak is None:
            return
        names = ", ".join(repr(name) for name in values.columns[leak.column_indices])
        subject = f"column {names} determines"
        if len(leak.column_indices) > 1:
            subject = f"columns {names} together determine"
        scope = f" of {leak.split}" if leak.split else ""
        raise UserError(
            f"{self.paths_by_split.get(leak.split, self.table)}: {subject} the label in "
            f"{leak.correct_count:,} of {leak.row_count:,} compared rows{scope}. A code for the "
            "label is data leakage and invalidates every score: delete it from the table."
        )

    def read_features(
        self, utterances: Sequence[Utterance]
    ) -> tuple[list[Feature], dict[str, Any]]:
        """Return one Feature per utterance, and the extractor description to store with them."""
        values = self._concatenate_files(self._read_files(utterances))
        values, description = self._select_columns(values)
        self._validate_no_label_leak(values, utterances)
        columns = list(values.columns)
        features = [Feature(Status.NOT_IN_SOURCE, "no row")] * len(utterances)
        for index, vector in zip(values.index, values.to_numpy(), strict=True):
            features[index] = _create_feature(vector, columns)
        return features, description


class TextTable(Table):
    """Reads precomputed text vectors."""

    modality = "text"


class AudioTable(Table):
    """Reads precomputed audio vectors, optionally as the output of a built-in extractor."""

    modality = "audio"

    measured_as: Literal["prosody"] | None = define_setting(
        None,
        "Set to prosody if the table has that extractor's measures, so that the trained model can "
        "predict from recordings.",
    )

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"measured_as": self.measured_as}

    def _select_columns(self, values: "DataFrame") -> tuple["DataFrame", dict[str, Any]]:
        if not self.measured_as:
            return super()._select_columns(values)
        description = load_component_class("audio", self.measured_as)(cache=self.cache).description
        columns_by_normalized_name = {normalize_column_name(name): name for name in values.columns}
        selected_columns = []
        for measure in description["columns"]:
            if normalize_column_name(measure) not in columns_by_normalized_name:
                available_columns = ", ".join(values.columns[:MAX_LISTED_COLUMNS])
                raise UserError(
                    f"{self.table} lacks the column {measure!r}, which audio.measured_as="
                    f"{self.measured_as} requires. Its columns are: {available_columns}."
                )
            selected_columns.append(columns_by_normalized_name[normalize_column_name(measure)])
        return values[selected_columns], description


class FaceTable(Table):
    """Reads precomputed face vectors."""

    modality = "face"
