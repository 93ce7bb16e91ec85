"""Rejects a corpus whose paths, timestamps or splits would give invalid scores."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from merc.artifacts.features import Status
from merc.corpora.corpus import Corpus, DataSettings, Utterance
from merc.corpora.corpus_files import read_clip_duration
from merc.errors import UserError, log
from merc.extraction.job import create_unreadable_files_error
from merc.extraction.requests import ContentHashes
from merc.io.digests import FileMetadataCache
from merc.leakage.split_overlap import check_split_overlap
from merc.settings import SPLITS, Modality, Seconds

MIN_CHECKED_SPLIT_SIZE = 10  # a smaller split is checked only as part of the corpus
MAX_TIMESTAMP_CHECK_FILES = 20
MAX_END_TO_DURATION_RATIO = 50


def validate_media_paths(
    utterances: Sequence[Utterance], settings: DataSettings, unreadable_paths: set[str]
) -> None:
    """Raise UserError if too many files of the corpus, or of one split, are unreadable.

    More than `data.max_unreadable_share` indicates a wrong path rather than a few bad clips.
    """
    for modality in settings.computed_modalities:
        for split in (None, *SPLITS):
            selected = (utterance for utterance in utterances if split in (None, utterance.split))
            paths = set(filter(None, (utterance.get_path(modality) for utterance in selected)))
            if split is not None and len(paths) < MIN_CHECKED_SPLIT_SIZE:
                continue
            failed_paths = paths & unreadable_paths
            if len(failed_paths) > settings.max_unreadable_share * len(paths):
                subject = f"{modality} files of {split}" if split else f"{modality} files"
                raise create_unreadable_files_error(
                    len(failed_paths), len(paths), subject, min(failed_paths)
                )


def _is_past_end(utterance: Utterance, modality: Modality, file_duration: Seconds) -> bool:
    start, end = utterance.get_span(modality)
    return max(start, (end or 0) / MAX_END_TO_DURATION_RATIO) >= file_duration


def _validate_timestamps(
    corpus: Corpus, settings: DataSettings, readable_paths: set[str], cache_directory: Path
) -> None:
    """Raise UserError if many rows lie past their file's end, as with times in milliseconds."""
    for modality in settings.computed_modalities:
        utterances_by_path = defaultdict(list)
        for utterance in corpus.utterances:
            path = utterance.get_path(modality)
            if path in readable_paths and any(utterance.get_span(modality)):
                utterances_by_path[str(path)].append(utterance)
        stride = len(utterances_by_path) // MAX_TIMESTAMP_CHECK_FILES + 1
        with FileMetadataCache(
            cache_directory, str(settings.root), read_clip_duration
        ) as duration_cache:
            sampled_rows = [
                (utterance, duration_cache.get(path))
                for path in sorted(utterances_by_path)[::stride]
                for utterance in utterances_by_path[path]
            ]
        invalid_rows = [
            (utterance, duration)
            for utterance, duration in sampled_rows
            if duration and _is_past_end(utterance, modality, duration)
        ]
        if len(invalid_rows) > settings.max_unreadable_share * len(sampled_rows):
            example, duration = invalid_rows[-1]
            start, _ = example.get_span(modality)
            raise UserError(
                f"{settings.root}: {len(invalid_rows):,} of {len(sampled_rows):,} sampled rows lie "
                f"past their file's end. {example.id!r} starts at {start:g} s, and "
                f"{example.get_path(modality)} lasts {duration:.1f} s. Times are in seconds from "
                "the file's start: divide milliseconds by 1000, and omit them for pre-cut clips."
            )


def audit_corpus(
    corpus: Corpus, settings: DataSettings, content_hashes: ContentHashes, cache_directory: Path
) -> bool:
    """Check the timestamps and the overlap between splits. Return True if there is no warning.

    Raises:
        UserError: If either exceeds its limit in `settings`.
    """
    readable_hashes = {
        path: content for path, content in content_hashes.items() if not isinstance(content, Status)
    }
    _validate_timestamps(corpus, settings, set(readable_hashes), cache_directory)
    warning_texts = []
    for fold, fold_corpus in corpus.corpora_by_fold.items():
        for warning in check_split_overlap(fold_corpus, settings, readable_hashes):
            text = warning.format_text(include_examples=True)
            warning_texts.append(f"Fold {fold}: {text}" if fold else text)
    for text in warning_texts:
        log.warning(f"  {text}")
    return not warning_texts
