"""Reads MELD (Poria et al. 2019), packed or unpacked. It has one clip per utterance."""

import math
import os
from pathlib import Path

from merc.corpora.corpus import Corpus, Utterance
from merc.corpora.corpus_files import find_paths, read_clip_duration, unpack_archive
from merc.corpora.manifest import validate_ids_and_splits
from merc.corpora.reader import CorpusReader
from merc.corpora.times import TimeReader
from merc.errors import UserError
from merc.io.digests import FileMetadataCache
from merc.io.tabular import Row, read_rows
from merc.settings import SPLITS, Split

LABELS_BY_TASK = {
    "emotion": ["neutral", "surprise", "fear", "sadness", "joy", "disgust", "anger"],
    "sentiment": ["neutral", "positive", "negative"],
}
TABLE_NAMES = {split: f"{split}_sent_emo.csv" for split in SPLITS}
CLIP_DIRECTORIES = {
    "train": "train_splits",
    "dev": "dev_splits_complete",
    "test": "output_repeated_splits_test",
}
FULL_ARCHIVE_NAME = "MELD.Raw.tar.gz"
ARCHIVE_NAMES = [*(f"{split}.tar.gz" for split in SPLITS), FULL_ARCHIVE_NAME]
PUBLISHED_COUNTS = {
    "train": "1,038 dialogues, 9,989 utterances",
    "dev": "114 dialogues, 1,109 utterances",
    "test": "280 dialogues, 2,610 utterances",
}


def _locate_files(root: Path, needs_media: bool, cache_directory: Path) -> dict[str, Path]:
    """Return the tables and clip directories by name. Archives are unpacked only as needed."""
    names = [*TABLE_NAMES.values(), *CLIP_DIRECTORIES.values()]
    paths = find_paths(root, *names, *ARCHIVE_NAMES)
    archive_paths = [paths[name] for name in ARCHIVE_NAMES if name in paths]
    if root.is_file():
        archive_paths = [root]
    for archive_path in archive_paths:
        splits = [split for split in SPLITS if archive_path.name == f"{split}.tar.gz"] or SPLITS
        required_names = [TABLE_NAMES[split] for split in splits]
        if needs_media:
            required_names += [CLIP_DIRECTORIES[split] for split in splits]
        if any(name not in paths for name in required_names):
            paths = find_paths(unpack_archive(archive_path, cache_directory), *names) | paths
    missing_tables = [name for name in TABLE_NAMES.values() if name not in paths]
    if missing_tables:
        raise UserError(
            f"{root} is not MELD: it has no {', '.join(missing_tables)}, and no archive that "
            "contains it."
        )
    return paths


def _select_clip_by_duration(row: Row, clip_paths: list[str], durations: FileMetadataCache) -> str:
    """Return the clip whose duration is closest to that of the utterance in `row`."""
    time_reader = TimeReader([], ())
    end = time_reader.read(row, "endtime") or 0
    start = time_reader.read(row, "starttime") or 0
    expected_seconds = end - start
    return min(
        clip_paths, key=lambda path: abs((durations.get(path) or math.inf) - expected_seconds)
    )


def _parse_position(row: Row) -> tuple[int, int]:
    """Return the number of the row's dialogue, and the row's number in that dialogue."""
    return row.parse_integer("dialogue_id"), row.parse_integer("utterance_id")


def _read_split(
    split: Split,
    table_path: Path,
    clip_directory: Path,
    task: str,
    durations: FileMetadataCache | None,
) -> list[tuple[Row, Utterance]]:
    """Return the split's rows and utterances in order. Without `durations`, no clip is opened."""
    rows = read_rows(table_path, ["utterance", "speaker", task, "dialogue_id", "utterance_id"])
    rows.sort(key=_parse_position)
    file_names = set()
    if durations and clip_directory.is_dir():
        file_names = set(os.listdir(clip_directory))  # noqa: PTH208
    utterances = []
    for row in rows:
        dialogue_number, utterance_number = _parse_position(row)
        name = f"dia{dialogue_number}_utt{utterance_number}"
        label = row.require(task).lower()
        if label not in LABELS_BY_TASK[task]:
            raise row.create_error(
                f"{task} is {label!r}, not one of {', '.join(LABELS_BY_TASK[task])}."
            )
        clip_path = f"{clip_directory}/{name}.mp4"
        # Some test utterances have a second clip, and only one of the two is the right scene.
        if durations and f"final_videos_test{name}.mp4" in file_names:
            alternative_path = f"{clip_directory}/final_videos_test{name}.mp4"
            if f"{name}.mp4" in file_names:
                clip_path = _select_clip_by_duration(row, [clip_path, alternative_path], durations)
            else:
                clip_path = alternative_path
        utterances.append(
            Utterance(
                id=f"{split}_{name}",
                dialogue=f"{split}_dia{dialogue_number}",
                speaker=row.get("speaker"),
                text=row.get_raw("utterance"),
                media=clip_path,
                label=label,
                split=split,
            )
        )
    validate_ids_and_splits(rows, utterances)
    return list(zip(rows, utterances, strict=True))


class Meld(CorpusReader):
    """Reads MELD.Raw with its official splits."""

    unread_keys = ("columns", "official_splits")

    @classmethod
    def recognises(cls, root: Path) -> bool:
        names = [*TABLE_NAMES.values(), FULL_ARCHIVE_NAME, *CLIP_DIRECTORIES.values()]
        return bool(find_paths(root, *names)) or root.name == FULL_ARCHIVE_NAME

    def read(self, root: Path, cache: Path) -> Corpus:
        task = self.resolve_task(*LABELS_BY_TASK)
        paths = _locate_files(root, self.needs_media, cache)
        pairs = []
        with FileMetadataCache(cache, str(root), read_clip_duration) as duration_cache:
            durations = duration_cache if self.needs_media else None
            for split in SPLITS:
                table_path = paths[TABLE_NAMES[split]]
                directory_name = CLIP_DIRECTORIES[split]
                clip_directory = paths.get(directory_name, table_path.with_name(directory_name))
                pairs += _read_split(split, table_path, clip_directory, task, durations)

        utterances = [utterance for _, utterance in pairs]
        warnings = []
        alternative_count = sum("/final_videos_testdia" in (row.media or "") for row in utterances)
        if alternative_count:
            warnings.append(
                f"{alternative_count} test utterances use their final_videos_test clip, selected "
                "by its duration."
            )
        return Corpus(
            "meld",
            utterances,
            LABELS_BY_TASK[task],
            task,
            published_counts=PUBLISHED_COUNTS,
            warnings=warnings,
            cells={utterance.id: row.cells for row, utterance in pairs},
        )
