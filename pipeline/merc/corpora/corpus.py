"""The `data` settings, the records that every reader returns, and their manifest.parquet form."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from pydantic import Field, NonNegativeInt, field_validator

from merc.artifacts.features import FOLDS_COLUMN, MANIFEST_TABLE_FILE
from merc.artifacts.table_metadata import ManifestMetadata
from merc.components import Component
from merc.corpora.split_record import RecordedDraw
from merc.errors import UserError
from merc.io.tables import StoredPathConverter, write_table
from merc.settings import MODALITIES, SPLITS, Modality, Seconds, Split, UnitFraction, define_setting

MAX_DIALOGUE_UTTERANCES = 3000
TIME_COLUMNS = ("start", "end", "audio_start", "audio_end")
PATH_COLUMNS = ("media", "audio")
PUBLIC_CORPORA = ("meld", "iemocap", "mosei")  # their authors fixed their labels and splits
# The `data` keys that a manifest's header omits: they have a separate field, or change no row.
UNRECORDED_KEYS = {"corpus", "task", "modalities", "max_unreadable_share", "max_repeated_share"}
# With fewer labelled test rows, the 95% interval of a score can exceed 5 points in each direction.
MIN_RECOMMENDED_TEST_ROWS = 400


class DataSettings(Component):
    """The `data` section: where the corpus is, how it is read and how it is split."""

    unread_keys: ClassVar[tuple[str, ...]] = ()  # the keys that this reader does not use

    corpus: str = define_setting(
        "demo",
        "The corpus reader and preset: custom (a manifest), meld, iemocap, mosei, another preset "
        "or a plug-in.",
    )
    root: Path = define_setting(
        "data/demo", "Path of the corpus directory, a manifest file or an extract directory."
    )
    columns: dict[str, str | list[str] | None] | None = define_setting(
        None, "Maps manifest columns to the columns of your table, such as {text: Utterance}."
    )
    modalities: list[Modality] = define_setting(
        MODALITIES, "The modalities for which features are extracted.", min_length=1
    )
    task: str | None = define_setting(
        None, "The label set: emotion or sentiment for meld, and six or four for iemocap."
    )
    official_splits: bool = define_setting(
        True, "If false, mosei's train and dev splits are merged and a new dev split is drawn."
    )
    drop_unlabelled: bool = define_setting(
        False, "If true, unlabelled utterances are removed instead of serving as context."
    )
    folds: int | None = define_setting(
        None, "Number of cross-validation folds, or null for a single split.", ge=2, le=100
    )
    split_by: str = define_setting(
        "dialogue", "The column that defines groups; all rows of a group stay in one split."
    )
    dev_share: float = define_setting(
        0.1, "Fraction of the groups held out for dev if the corpus has no dev split.", gt=0, lt=0.5
    )
    test_share: float = define_setting(
        0.2, "Fraction of the groups held out for test if a manifest has no splits.", ge=0, lt=0.5
    )
    split_seed: NonNegativeInt = define_setting(
        0, "Random seed of the stratified group split and the folds."
    )
    max_unreadable_share: UnitFraction = define_setting(
        0.5, "Maximum fraction of media files that may be unreadable before the run fails."
    )
    max_repeated_share: UnitFraction = define_setting(
        0.002, "Maximum fraction of labelled dev or test rows that may duplicate training data."
    )
    # The modalities whose vectors come from a user's table. It is derived, and not a settings key.
    tabled: list[Modality] = Field([], exclude=True)

    @field_validator("columns", mode="before")
    @classmethod
    def _validate_column_map(cls, column_map: Any) -> Any:
        if not isinstance(column_map, dict):
            return column_map
        column_map = {str(name).lower(): source for name, source in column_map.items()}
        for name, source in column_map.items():
            if name not in MANIFEST_COLUMNS:
                raise ValueError(
                    f"{name!r} is not a manifest column: {', '.join(MANIFEST_COLUMNS)}"
                )
            if isinstance(source, dict):  # YAML parses an unquoted {column} as a mapping
                raise ValueError(f"put the template for {name} between quotation marks")
        return column_map

    def resolve_task(self, *tasks: str) -> str:
        """Return `data.task`, which must be one of `tasks`, or the first of them if it is unset."""
        if self.task not in (None, *tasks):
            raise UserError(
                f"data.task is {self.task!r}, but the tasks of {self.corpus} are: "
                f"{', '.join(tasks)}."
            )
        return self.task or tasks[0]

    @property
    def directory(self) -> Path:
        """The absolute path of `root`, or of its parent if `root` is not a directory."""
        return (self.root if self.root.is_dir() else self.root.parent).resolve()

    def dump_row_settings(self) -> dict[str, Any]:
        """Return the non-default values of the keys that determine the rows and their splits."""
        path_keys = {name for name, value in self if isinstance(value, Path)}
        excluded_keys = UNRECORDED_KEYS | path_keys
        return self.model_dump(mode="json", exclude=excluded_keys, exclude_defaults=True)

    @property
    def computed_modalities(self) -> list[Modality]:
        """The modalities that are extracted from the corpus's text and media, not from a table."""
        return [modality for modality in self.modalities if modality not in self.tabled]

    @property
    def needs_media(self) -> bool:
        return any(modality != "text" for modality in self.computed_modalities)


@dataclass(frozen=True, slots=True)
class Utterance:
    """One row of the manifest. Paths are absolute, and times are in seconds."""

    id: str
    dialogue: str
    speaker: str | None = None
    start: Seconds | None = None
    end: Seconds | None = None
    text: str | None = None
    media: str | None = None
    audio: str | None = None  # a separate audio file, which replaces the audio of `media`
    audio_start: Seconds | None = None  # set if `audio` and `media` have different timelines
    audio_end: Seconds | None = None
    face_region: str | None = None
    label: str | None = None
    split: Split | None = None
    audio_channel: str | None = None  # set if each speaker has a separate channel or track

    def get_path(self, modality: str) -> str | None:
        """Return the path of the file that `modality` is extracted from. Text has none."""
        return {"text": None, "audio": self.audio or self.media, "face": self.media}[modality]

    def get_span(self, modality: str) -> tuple[Seconds, Seconds | None]:
        """Return the start and end in the file of `modality`. An end of None is the file's end."""
        if modality == "audio" and (self.audio_start, self.audio_end) != (None, None):
            return self.audio_start or 0.0, self.audio_end
        return self.start or 0.0, self.end


MANIFEST_COLUMNS = [column.name for column in fields(Utterance)]


def list_input_files(utterances: Sequence[Utterance], modality: Modality) -> dict[str, set[str]]:
    """Return the input files of `modality`, grouped by the keys in MEDIA_DIGEST_KEYS."""
    files = {"media": set(filter(None, (row.get_path(modality) for row in utterances)))}
    if modality == "face":  # active speaker detection also reads a separate audio file
        files["audio"] = {row.audio for row in utterances if row.media and row.audio}
    return files


def list_training_errors(
    corpus_name: str, rows: Iterable[tuple[str | None, str | None]], fold: int | None = None
) -> list[str]:
    """Return the reasons why a model cannot be trained on `rows`, followed by a hint.

    Args:
        corpus_name: The name of the corpus. A public one may have labels that train lacks.
        rows: The (split, label) of each utterance.
        fold: The number of the fold that `rows` belong to, counted from 1.

    Returns:
        One sentence per error and a final hint, or an empty list if the splits are valid.
    """
    pairs = set(rows)
    labels_by_split = {
        split: {label for row_split, label in pairs if row_split == split and label}
        for split in SPLITS
    }
    purposes: dict[Split, str] = {"train": "training", "dev": "epoch selection"}
    prefix = f"In fold {fold}, the" if fold else "The"
    errors = []
    for split, purpose in purposes.items():
        labels = labels_by_split[split]
        if len(labels) < 2:
            content = f"only the label {min(labels)!r}" if labels else "no labelled utterance"
            errors.append(f"{prefix} {split} split has {content}, but {purpose} needs two labels.")

    # Folds are exempt, because a label that occurs in only one group must be tested in some fold.
    if labels_by_split["train"] and corpus_name not in PUBLIC_CORPORA and not fold:
        for split in ("dev", "test"):
            unseen_labels = sorted(labels_by_split[split] - labels_by_split["train"])
            if unseen_labels:
                names = ", ".join(map(repr, unseen_labels))
                errors.append(f"The {split} split has {names}, which train lacks.")
    if errors:
        errors.append(
            "Correct the labels or the split column, or change data.dev_share or data.split_seed."
        )
    return errors


def validate_dialogue_lengths(utterances: Iterable[Utterance]) -> None:
    """Raise a UserError if a dialogue has more than `MAX_DIALOGUE_UTTERANCES` utterances."""
    utterance_counts = Counter(utterance.dialogue for utterance in utterances)
    for dialogue, utterance_count in utterance_counts.most_common(1):
        if utterance_count > MAX_DIALOGUE_UTTERANCES:
            raise UserError(
                f"Dialogue {dialogue!r} has {utterance_count:,} utterances, and the limit is "
                f"{MAX_DIALOGUE_UTTERANCES:,}. Divide it, for example by scene or by hour."
            )


def build_utterance_table(
    utterances: Sequence[Utterance], paths: StoredPathConverter | None = None
) -> pa.Table:
    """Convert `utterances` to an Arrow table. `paths` converts media paths to their stored form."""
    columns = {}
    for name in MANIFEST_COLUMNS:
        values = [getattr(utterance, name) for utterance in utterances]
        if paths and name in PATH_COLUMNS:
            values = [paths.to_stored(value) for value in values]
        columns[name] = pa.array(values, pa.float64() if name in TIME_COLUMNS else pa.string())
    return pa.table(columns)


@dataclass(frozen=True)
class Corpus:
    """The utterances of a corpus, with their labels and splits.

    Attributes:
        name: The value of `data.corpus`, which selects the preset.
        utterances: The rows of the manifest. Those of one dialogue are in chronological order.
        labels: The class names, in the order of the model's outputs.
        task: The label set, for a corpus that has several.
        notice: A text that is displayed with every score on this corpus.
        published_counts: The sizes that the corpus's authors report, by split.
        warnings: What the reader chose or skipped, for the summary.
        cells: All cells of each source row, by utterance id, for `data.split_by`.
        splits_to_draw: The splits that the corpus lacks.
        folds: For each cross-validation fold, the split of every utterance.
        draw: The splits or folds that merc drew.
        settings: The result of `DataSettings.dump_row_settings`, or None if it is unknown.
    """

    name: str
    utterances: list[Utterance]
    labels: list[str]
    task: str | None = None
    notice: str | None = None
    published_counts: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    cells: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    splits_to_draw: tuple[Split, ...] = ()
    folds: list[list[Split]] = field(default_factory=list)
    draw: RecordedDraw | None = None
    settings: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        validate_dialogue_lengths(self.utterances)

    @cached_property
    def corpora_by_fold(self) -> "dict[int | None, Corpus]":
        """The corpus with each fold's splits, by fold number from 1, or `{None: self}`."""
        corpora: dict[int | None, Corpus] = {}
        for fold, splits in enumerate(self.folds, 1):
            pairs = zip(self.utterances, splits, strict=True)
            utterances = [replace(utterance, split=split) for utterance, split in pairs]
            corpora[fold] = replace(self, utterances=utterances, folds=[])
        return corpora or {None: self}

    @property
    def training_error_message(self) -> str:
        """The errors of the first fold that cannot train a model, or "" if every fold can."""
        for fold, corpus in self.corpora_by_fold.items():
            rows = ((utterance.split, utterance.label) for utterance in corpus.utterances)
            errors = list_training_errors(self.name, rows, fold)
            if errors:
                return " ".join(errors)
        return ""

    def _count_labelled(self, split: Split) -> int:
        return sum(row.label is not None for row in self.utterances if row.split == split)

    def _describe_folds(self) -> Iterator[str]:
        for fold, corpus in self.corpora_by_fold.items():
            counts = ", ".join(f"{corpus._count_labelled(split):,} {split}" for split in SPLITS)
            yield f"fold {fold}, labelled: {counts}"

    def _describe_splits(self) -> Iterator[str]:
        for split in SPLITS:
            rows = [row for row in self.utterances if row.split == split]
            dialogue_count = len({row.dialogue for row in rows})
            line = (
                f"{split}: {dialogue_count:,} dialogues, {len(rows):,} utterances, "
                f"{self._count_labelled(split):,} labelled"
            )
            if split in self.published_counts:
                line += f" (published: {self.published_counts[split]})"
            yield line

    def format_summary(self) -> str:
        """Return the labels, the size of each split or fold and all warnings, for the log."""
        labels = ", ".join(self.labels) or "none"
        lines = [f"{self.name}: {len(self.utterances):,} utterances; labels: {labels}"]
        lines += self._describe_folds() if self.folds else self._describe_splits()
        lines += [self.notice or "", *self.warnings]
        error_message = self.training_error_message
        test_count = self._count_labelled("test")
        if error_message:
            lines.append(f"This corpus cannot train a model. {error_message}")
        elif not self.folds and 0 < test_count < MIN_RECOMMENDED_TEST_ROWS:
            margin_points = 98 / test_count**0.5  # 1.96 standard errors at a score of 50%
            lines.append(
                f"A score on {test_count} test utterances can be off by {margin_points:.0f} "
                "points. Set data.folds=5 to test every labelled utterance once."
            )
        return "\n  ".join(filter(None, lines))

    def write(self, directory: Path, final_directory: Path | None = None) -> None:
        """Write manifest.parquet to `directory`.

        Args:
            directory: The directory to write to.
            final_directory: The directory that the file will be moved to, if any. Relative media
                paths are based on it.
        """
        table = build_utterance_table(
            self.utterances, StoredPathConverter(final_directory or directory)
        )
        if self.folds:
            table = table.append_column(FOLDS_COLUMN, pa.array(zip(*self.folds, strict=True)))
        metadata = ManifestMetadata(
            corpus=self.name,
            labels=self.labels,
            task=self.task,
            notice=self.notice,
            settings=self.settings,
            fold_count=len(self.folds),
        )
        write_table(directory / MANIFEST_TABLE_FILE, table, metadata.to_header())
