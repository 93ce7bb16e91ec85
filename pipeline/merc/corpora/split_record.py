"""The record of drawn splits, which keeps a split fixed while labels are edited and rows added."""

import json
import os
from collections.abc import Sequence, Set
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from merc.errors import UserError, log
from merc.io.atomic import write_text
from merc.io.digests import compute_digest
from merc.io.tables import FORMAT_VERSION, check_version
from merc.settings import Split

SPLIT_RECORD = "merc-splits.json"
SAMPLE_SIZE = 16
MIN_SAMPLE_OVERLAP = 0.25  # fraction of a draw's sample that a corpus holds if the draw is its own

HashedAssignment = dict[str, Split]  # by the hash of a group's name or of a row


class RecordedDraw(BaseModel):
    """The splits of one corpus under one set of `data` settings."""

    settings: dict[str, Any]
    sample: list[str]  # row fingerprints that identify the corpus under any path and name
    assignments: list[HashedAssignment]  # one for each fold, or one in all
    path: Path | None = Field(None, exclude=True)  # the file that it was read from


class _RecordFile(BaseModel):
    format_version: int = FORMAT_VERSION
    draws: list[RecordedDraw] = []


def hash_key(*parts: object) -> str:
    """Return a short hash. The record is committed, so it holds no names and no text."""
    return compute_digest(parts)[:12]


def list_record_paths(corpus_directory: Path | None) -> list[Path]:
    """Return the record files to read, by priority. The first is the one to write.

    A DVC workspace has its own, because git ignores the corpus and a clone needs the record.
    """
    paths = []
    if Path("dvc.yaml").is_file():
        # An experiment runs in a temporary copy, and must find and extend the workspace's record.
        paths.append(Path(os.environ.get("DVC_ROOT", ""), SPLIT_RECORD))
    if corpus_directory:
        paths.append(corpus_directory / SPLIT_RECORD)
    return paths


def _read_record_file(path: Path) -> _RecordFile:
    if not path.is_file():
        return _RecordFile()
    try:
        record = _RecordFile.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise UserError(
            f"{path} is not a valid record of splits ({error.errors()[0]['msg']}). Restore it, "
            "or delete it to draw new splits."
        ) from None
    check_version({"format_version": record.format_version}, path)
    return record


def find_draw(
    paths: Sequence[Path], settings: dict[str, Any], fingerprints: Set[str]
) -> RecordedDraw:
    """Return the recorded draw of the corpus with these row `fingerprints`, or an empty one."""
    for path in paths:
        matches = []
        for draw in _read_record_file(path).draws:
            overlap = len(fingerprints & set(draw.sample))
            if draw.settings == settings and overlap >= MIN_SAMPLE_OVERLAP * len(draw.sample):
                matches.append(draw)
        if matches:  # a corpus also matches the draw of a subset, which has fewer groups
            largest = max(matches, key=lambda draw: sum(map(len, draw.assignments)))
            return largest.model_copy(update={"path": path})
    sample = sorted(fingerprints)[:SAMPLE_SIZE]
    return RecordedDraw(settings=settings, sample=sample, assignments=[], path=None)


def save_draw(path: Path, draw: RecordedDraw) -> None:
    """Store `draw` in the record at `path`, in place of the draw that it extends."""
    if not os.access(path.parent, os.W_OK):
        log.warning(f"{path.parent} is read-only, so editing the labels there changes the splits.")
        return
    record = _read_record_file(path)
    if any(old.model_dump() == draw.model_dump() for old in record.draws):
        return
    identity = (draw.settings, draw.sample)
    record.draws = [old for old in record.draws if (old.settings, old.sample) != identity]
    record.draws.append(draw)
    write_text(path, json.dumps(record.model_dump(), indent=1, sort_keys=True) + "\n")
    log.info(f"Recorded the splits in {path}. Keep that file, or commit it, to keep the splits.")
