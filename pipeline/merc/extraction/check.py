"""`merc check`: reports the problems and the extraction cost of a corpus, without decoding it."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from merc.artifacts.features import Status
from merc.corpora.corpus import Utterance
from merc.corpora.loading import resolve_corpus_root, uses_extract_directory
from merc.corpora.name_normalization import normalize_unicode
from merc.errors import UserError, log
from merc.extraction.audit import audit_corpus, validate_media_paths
from merc.extraction.corpus import Extraction
from merc.extraction.cost import format_cost_estimate
from merc.extraction.headers import MediaHeader, get_file_sizes, identify_contents, read_headers
from merc.features.audio.extractor import MIN_AUDIO_SECONDS
from merc.features.extractor import MAX_UTTERANCE_SECONDS
from merc.io.digests import FileMetadataCache
from merc.media.frames import MAX_PIXELS
from merc.settings import Modality, Seconds

LONG_UTTERANCE_SECONDS: Seconds = 60
# Speech has about 15 characters per second. The margins allow for imprecise timestamps.
MAX_CHARACTERS_PER_SECOND = 40
MIN_CHARACTERS_PER_SECOND = 0.5
MARGIN_CHARACTERS = 15
MARGIN_SECONDS = 15
EXAMPLE_COUNT = 3


def _find_media_problem(
    header: MediaHeader, modality: Modality, start: Seconds, end: Seconds | None
) -> str | None:
    """Return the first problem that `header` predicts for the span, or None."""
    if header.error:
        return header.error
    if modality == "audio" and not header.has_audio:
        return Status.NO_AUDIO
    if modality == "face" and header.pixel_count == 0:
        return Status.NO_VIDEO
    if modality == "face" and (header.pixel_count or 0) > MAX_PIXELS:
        return Status.FRAME_TOO_LARGE
    if header.duration is not None and start >= header.duration:
        return Status.PAST_END
    if end is None:
        if not header.duration:
            return None
        end = header.duration
    if modality == "audio" and end - start < MIN_AUDIO_SECONDS:
        return Status.TOO_SHORT
    if end - start > MAX_UTTERANCE_SECONDS:
        return f"will be capped at {MAX_UTTERANCE_SECONDS:g} s"
    return None


def _find_modality_problem(
    utterance: Utterance, modality: Modality, headers: dict[str, MediaHeader]
) -> str | None:
    if modality == "text":
        return None if utterance.text else Status.NO_TEXT
    path = utterance.get_path(modality)
    if not path:
        return Status.NO_MEDIA
    header = headers.get(path, MediaHeader())
    return _find_media_problem(header, modality, *utterance.get_span(modality))


def _iter_timing_problems(utterance: Utterance, headers: dict[str, MediaHeader]) -> Iterator[str]:
    path = utterance.get_path("audio")
    if not path:
        return
    start, end = utterance.get_span("audio")
    if end is None:
        end = headers.get(path, MediaHeader()).duration
    if end is None or end < start:
        return
    duration = end - start
    if duration > LONG_UTTERANCE_SECONDS:
        yield "lasts over a minute"
    if not utterance.text:
        return
    if len(utterance.text) > MAX_CHARACTERS_PER_SECOND * duration + MARGIN_CHARACTERS:
        yield "has more words than can be spoken in its time"
    if len(utterance.text) < MIN_CHARACTERS_PER_SECOND * (duration - MARGIN_SECONDS):
        yield "has far too few words for its time"


def _find_out_of_order_ids(turns: list[Utterance]) -> list[str]:
    """Return the ids of one dialogue's `turns` that start before the previous one.

    Only a dialogue with one file per speaker is checked. Its order is ambiguous: the files may be
    tracks with a common clock, or a question and its answer.
    """
    speakers = {turn.speaker for turn in turns}
    speaker_files = {(turn.speaker, turn.get_path("audio")) for turn in turns}
    if not len(speaker_files) == len(speakers) < len(turns):
        return []
    return [
        turn.id
        for previous, turn in pairwise(turns)
        if turn.start is not None and turn.start < (previous.start or 0)
    ]


def _get_segment_key(utterance: Utterance) -> tuple:
    return utterance.get_path("audio"), utterance.get_span("audio"), utterance.face_region


def _find_row_problems(
    utterances: list[Utterance], headers: dict[str, MediaHeader]
) -> dict[str, list[str]]:
    """Return the ids of the utterances that have each timing problem."""
    problems = defaultdict(list)
    dialogues = defaultdict(list)
    segment_counts = Counter(map(_get_segment_key, utterances))
    for utterance in utterances:
        dialogues[utterance.dialogue].append(utterance)
        for problem in _iter_timing_problems(utterance, headers):
            problems[problem].append(utterance.id)
        if utterance.get_path("audio") and segment_counts[_get_segment_key(utterance)] > 1:
            problems["shares its file and its span with another row"].append(utterance.id)
    for turns in dialogues.values():
        for turn_id in _find_out_of_order_ids(turns):
            problems["starts before the row above it, which is taken as earlier"].append(turn_id)
    return problems


def _find_unreferenced_files(paths: set[str]) -> list[str]:
    """Return the names of the other files in the directories of `paths` with the same suffixes."""
    suffixes = tuple({os.path.splitext(path)[1].lower() for path in paths} - {""})  # noqa: PTH122
    directories = {os.path.dirname(path) for path in paths}  # noqa: PTH120
    referenced_paths = set(map(normalize_unicode, paths))
    filenames = []
    for directory in filter(os.path.isdir, directories):
        for entry in os.scandir(directory):
            is_media = entry.name.lower().endswith(suffixes) and not entry.name.startswith(".")
            if is_media and normalize_unicode(entry.path) not in referenced_paths:
                filenames.append(entry.name)
    return sorted(filenames)


def check_corpus(extraction: Extraction) -> None:
    """Log the problems that affect individual rows, and the estimated cost of extraction.

    Raises:
        UserError: For a problem that would stop extraction or training.
    """
    settings = extraction.data
    corpus = extraction.corpus
    utterances = corpus.utterances
    cache_directory = extraction.machine.cache
    log.info(corpus.format_summary())
    root = resolve_corpus_root(settings)
    modalities = [] if uses_extract_directory(settings) else settings.computed_modalities
    paths: set[str] = set()
    for modality in modalities:
        paths.update(filter(None, (utterance.get_path(modality) for utterance in utterances)))
    file_sizes = get_file_sizes(paths)
    headers = read_headers(paths, file_sizes)

    problems = _find_row_problems(utterances, headers) if paths else defaultdict(list)
    unreferenced_files = _find_unreferenced_files(paths)
    if unreferenced_files:
        problems["stray clips that no row names"] = unreferenced_files
    log.info(f"Looked for {len(paths):,} media files, and examined {len(headers):,}.")
    used_modalities = set()
    for modality in modalities:
        for utterance in utterances:
            problem = _find_modality_problem(utterance, modality, headers)
            if problem:
                problems[f"{modality}: {problem}"].append(utterance.id)
            if problem not in (Status.NO_TEXT, Status.NO_MEDIA):
                used_modalities.add(modality)
    for problem, ids in problems.items():
        log.info(f"  {len(ids):>7,}  {problem}, such as {', '.join(ids[:EXAMPLE_COUNT])}")

    unreadable_paths = {path for path, header in headers.items() if header.error}
    validate_media_paths(utterances, settings, unreadable_paths)
    with FileMetadataCache(cache_directory, str(root)) as hash_cache:
        content_ids = identify_contents(file_sizes, hash_cache)
        has_no_warnings = audit_corpus(corpus, settings, content_ids, cache_directory)
    extraction.validate_no_encoder_leakage()
    for modality in settings.tabled:
        table, _ = extraction.load_precomputed_table(modality)
        vectors = table["vector"]
        log.info(f"{modality}: the table lacks {vectors.null_count:,} of {len(vectors):,} vectors.")
    # A corpus without training labels is meant only for evaluation or prediction.
    has_train_labels = any(row.label and row.split == "train" for row in utterances)
    if corpus.training_error_message and has_train_labels:
        raise UserError(f"{root} cannot train a model. {corpus.training_error_message}")
    if has_no_warnings and not problems and not corpus.training_error_message:
        log.info("No problems found in the manifest or in the headers that were examined.")

    # Describing an extractor also reports a missing model.
    descriptions = {
        modality: extraction.extractors[modality].description for modality in used_modalities
    }
    frames_per_second = descriptions.get("face", {}).get("frames_per_second", 0)
    log.info(format_cost_estimate(corpus, modalities, headers, frames_per_second))
