"""Fingerprints: hashes that identify an utterance under any id, without storing its text.

A short line has no fingerprint by itself, because its text could be recovered by brute force, and
because a line such as "Yes." occurs in every corpus.
"""

import hashlib
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Self

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from merc.corpora.corpus import Utterance
from merc.errors import UserError
from merc.io.atomic import write_bytes
from merc.leakage.near_duplicates import (
    compute_label_agreement,
    group_near_duplicates,
    is_label_predictable,
)

FINGERPRINTS_FILE = "seen.safetensors"
MIN_PASSAGE_BYTES = 30  # total size of a passage's distinct words: about seven words in English
MAX_PASSAGE_TURNS = 10
# A fingerprint in this many distinct dialogues is a set phrase, a script or a filler vector.
MIN_BOILERPLATE_DIALOGUES = 3
PUNCTUATION = re.compile(r"[^\w\s]")


def compute_fingerprint(content: str | np.ndarray) -> int:
    """Return the first 64 bits of the SHA-256 hash of a text or a vector, as a signed integer."""
    data = content.encode() if isinstance(content, str) else content.tobytes()
    return int.from_bytes(hashlib.sha256(data).digest()[:8], signed=True)


def _split_words(text: str) -> list[str]:
    return PUNCTUATION.sub("", unicodedata.normalize("NFKC", text).casefold()).split()


def _fingerprint_passages(turns: Sequence[list[str]]) -> Iterator[int]:
    """Yield, for each turn, the hash of the shortest long enough passage that starts with it."""
    for start_index in range(len(turns)):
        words: list[str] = []
        for turn in turns[start_index : start_index + MAX_PASSAGE_TURNS]:
            words += turn
            if len("".join(set(words)).encode()) >= MIN_PASSAGE_BYTES:
                yield compute_fingerprint(" ".join(words))
                break


def _list_clips(rows: Sequence[Utterance]) -> list[tuple[str, float | None]]:
    """Return the file stem and the start time of each row that has a media or audio file."""
    clips = []
    for row in rows:
        path = row.media or row.audio
        if path:
            clips.append((PurePath(path).stem, row.start))
    return clips


@dataclass(frozen=True)
class FingerprintedDialogue:
    """The rows that one dialogue has in one split, with their fingerprints.

    Attributes:
        rows: The utterances.
        dialogue_fingerprint: The hash of the dialogue's name and all its text, or of its name and
            its clips if it has no text.
        passage_fingerprints: The hashes of its passages of consecutive turns.
        vector_fingerprints: The hash of each row's feature vector, or None.
    """

    rows: list[Utterance]
    dialogue_fingerprint: int | None
    passage_fingerprints: list[int]
    vector_fingerprints: list[int | None]

    @classmethod
    def from_rows(cls, rows: list[Utterance], vector_fingerprints: Mapping[str, int]) -> Self:
        """Fingerprint `rows`. The keys of `vector_fingerprints` are utterance ids."""
        turns = list(filter(None, (_split_words(row.text) for row in rows if row.text)))
        content = turns or _list_clips(rows)
        return cls(
            rows=rows,
            dialogue_fingerprint=compute_fingerprint(ascii((rows[0].dialogue, content)))
            if content
            else None,
            passage_fingerprints=list(_fingerprint_passages(turns)),
            vector_fingerprints=[vector_fingerprints.get(row.id) for row in rows],
        )

    @property
    def fingerprints(self) -> set[int]:
        """The fingerprints of all three kinds."""
        values = [self.dialogue_fingerprint, *self.passage_fingerprints, *self.vector_fingerprints]
        return set(filter(None, values))

    def find_overlapping_rows(self, known_fingerprints: Set[int]) -> list[Utterance]:
        """Return the labelled rows whose vector is known, or all if most of the text is known."""
        passages = self.passage_fingerprints
        known_passage_count = sum(passage in known_fingerprints for passage in passages)
        is_dialogue_known = (
            self.dialogue_fingerprint in known_fingerprints
            or 2 * known_passage_count > len(passages)
        )
        return [
            row
            for row, fingerprint in zip(self.rows, self.vector_fingerprints, strict=True)
            if row.label and (is_dialogue_known or fingerprint in known_fingerprints)
        ]

    @property
    def split(self) -> str | None:
        return self.rows[0].split


def fingerprint_dialogues(
    utterances: Iterable[Utterance], vector_fingerprints: Mapping[str, int] | None = None
) -> list[FingerprintedDialogue]:
    """Group `utterances` by dialogue and split, and fingerprint each group.

    Args:
        utterances: The rows of a corpus.
        vector_fingerprints: The hash of each feature vector, by utterance id.
    """
    groups = defaultdict(list)
    for utterance in utterances:
        groups[utterance.dialogue, utterance.split].append(utterance)
    return [
        FingerprintedDialogue.from_rows(rows, vector_fingerprints or {}) for rows in groups.values()
    ]


def _list_labelled_contents(dialogue: FingerprintedDialogue) -> list[tuple[Hashable, str]]:
    """Return (content, label) for each labelled row, where content is its words or its vector."""
    contents: list[tuple[Hashable, str]] = []
    for row, vector_fingerprint in zip(dialogue.rows, dialogue.vector_fingerprints, strict=True):
        if row.label:
            contents.append((tuple(_split_words(row.text or "")) or vector_fingerprint, row.label))
    return contents


def _are_separate_recordings_of_one_line(dialogues: Sequence[FingerprintedDialogue]) -> bool:
    """Return whether each dialogue is a single utterance with a distinct recording."""
    recordings: set[Hashable] = set()
    for dialogue in dialogues:
        row = dialogue.rows[0]
        path = row.get_path("audio")
        vector_fingerprint = dialogue.vector_fingerprints[0]
        if len(dialogue.rows) > 1 or not (path or vector_fingerprint):
            return False
        recordings.add(vector_fingerprint or (path, row.get_span("audio")))
    return len(recordings) == len(dialogues)


def _count_distinct_dialogues(dialogues: Sequence[FingerprintedDialogue]) -> Counter[int]:
    """Return the number of dialogues that contain each fingerprint, with copies counted once."""
    labels = (row.label for dialogue in dialogues for row in dialogue.rows if row.label)
    chance_agreement = compute_label_agreement((None, label) for label in labels)
    contents = [
        set(filter(None, dialogue.passage_fingerprints or dialogue.vector_fingerprints))
        for dialogue in dialogues
    ]
    counts: Counter[int] = Counter()
    for indices in group_near_duplicates(contents):
        group = [dialogues[index] for index in indices]
        fingerprints = [value for dialogue in group for value in dialogue.fingerprints]
        rows = (row for dialogue in group for row in _list_labelled_contents(dialogue))
        are_copies = (
            len(group) > 1
            and not _are_separate_recordings_of_one_line(group)
            and is_label_predictable(rows, chance_agreement)
        )
        counts.update(set(fingerprints) if are_copies else fingerprints)
    return counts


@dataclass(frozen=True)
class TrainingFingerprints:
    """The fingerprints of the data that a model or an encoder was trained and selected on."""

    train: frozenset[int] = frozenset()
    dev: frozenset[int] = frozenset()

    @classmethod
    def from_dialogues(cls, dialogues: Sequence[FingerprintedDialogue]) -> Self:
        """Collect the fingerprints of the train and dev `dialogues`, without boilerplate."""
        dialogues = [dialogue for dialogue in dialogues if dialogue.split in ("train", "dev")]
        dialogue_counts = _count_distinct_dialogues(dialogues)

        def collect_fingerprints(split: str) -> frozenset[int]:
            return frozenset(
                fingerprint
                for dialogue in dialogues
                if dialogue.split == split
                for fingerprint in dialogue.fingerprints
                if dialogue_counts[fingerprint] < MIN_BOILERPLATE_DIALOGUES
            )

        return cls(collect_fingerprints("train"), collect_fingerprints("dev"))

    @property
    def all_fingerprints(self) -> frozenset[int]:
        """The fingerprints of both splits."""
        return self.train | self.dev

    def __sub__(self, other: Self) -> Self:
        return replace(self, train=self.train - other.train, dev=self.dev - other.dev)

    def find_overlapping_rows(self, dialogues: Sequence[FingerprintedDialogue]) -> list[Utterance]:
        """Return the dev rows that overlap `train`, and the test rows that overlap either split."""
        known_by_split = {"dev": self.train, "test": self.all_fingerprints}
        rows = []
        for dialogue in dialogues:
            if dialogue.split in known_by_split:
                rows += dialogue.find_overlapping_rows(known_by_split[dialogue.split])
        return rows

    def write(self, directory: Path) -> None:
        """Write the fingerprints to the `directory` of a bundle or an encoder."""
        arrays = {split: np.array(sorted(values), np.int64) for split, values in vars(self).items()}
        write_bytes(directory / FINGERPRINTS_FILE, save(arrays))

    @classmethod
    def read(cls, directory: Path) -> Self | None:
        """Read the fingerprints of a bundle or an encoder, or return None if it has none."""
        path = directory / FINGERPRINTS_FILE
        if not path.exists():
            return None
        try:
            arrays = load_file(path)
            return cls(**{split: frozenset(array.tolist()) for split, array in arrays.items()})
        except (SafetensorError, TypeError) as error:
            raise UserError(f"{path} is damaged ({error}). Train again.") from None
