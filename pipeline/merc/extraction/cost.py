"""Estimates the time and the disk space that extracting a corpus takes."""

from itertools import product
from statistics import median

from merc.corpora.corpus import Corpus
from merc.extraction.headers import MediaHeader
from merc.features.extractor import MAX_UTTERANCE_SECONDS, TYPICAL_CLIP_SECONDS
from merc.hardware import count_cpu_cores, has_native_bfloat16
from merc.settings import Modality

STARTUP_SECONDS = 10
# Core-seconds, measured for docs/performance.md on a CPU with native bfloat16.
COST_PER_CHARACTER = 0.0005
COST_PER_CHARACTER_FLOAT32 = 0.0013
COST_PER_AUDIO_SECOND = 0.03
COST_PER_FRAME = 0.008
COST_PER_MEGAPIXEL_SECOND = 0.06
VECTOR_BYTES = {"text": 4 * 768, "audio": 4 * 1582, "face": 4 * 1024}


def _estimate_cost_per_video_second(pixel_count: float, frames_per_second: float) -> float:
    if not pixel_count:
        return 0
    return COST_PER_FRAME * frames_per_second + COST_PER_MEGAPIXEL_SECOND * pixel_count / 1e6


def format_cost_estimate(
    corpus: Corpus,
    modalities: list[Modality],
    headers: dict[str, MediaHeader],
    frames_per_second: float,
) -> str:
    """Return the media duration, and the estimated time and size of extraction, as a message.

    Args:
        corpus: The corpus.
        modalities: The modalities to compute.
        headers: The media headers by path. Files without one are assumed to be typical.
        frames_per_second: The rate of face detection.
    """
    timed_headers = [header for header in headers.values() if header.duration]
    typical_seconds = TYPICAL_CLIP_SECONDS
    if timed_headers:
        typical_seconds = median(header.duration or 0 for header in timed_headers)
    total_pixel_count = sum(header.pixel_count or 0 for header in timed_headers)
    typical_pixel_count = total_pixel_count / max(1, len(timed_headers))
    character_cost = COST_PER_CHARACTER if has_native_bfloat16() else COST_PER_CHARACTER_FLOAT32

    core_seconds = 0.0
    media_seconds = dict.fromkeys(modalities, 0.0)
    for utterance, modality in product(corpus.utterances, modalities):
        if modality == "text":
            core_seconds += character_cost * len(utterance.text or "")
            continue
        path = utterance.get_path(modality)
        if not path:
            continue
        header = headers.get(path, MediaHeader())
        if header.error:
            continue
        start, end = utterance.get_span(modality)
        if end is None:
            end = header.duration or typical_seconds
        duration = min(max(0, end - start), MAX_UTTERANCE_SECONDS)
        media_seconds[modality] += duration
        if modality == "audio":
            core_seconds += duration * COST_PER_AUDIO_SECOND
        else:
            pixels = typical_pixel_count if header.pixel_count is None else header.pixel_count
            core_seconds += duration * _estimate_cost_per_video_second(pixels, frames_per_second)

    media_minutes = max(media_seconds.values(), default=0) / 60
    extraction_minutes = (STARTUP_SECONDS + core_seconds / count_cpu_cores()) / 60
    feature_bytes = len(corpus.utterances) * sum(VECTOR_BYTES[modality] for modality in modalities)
    return (
        f"Cost: {media_minutes:,.1f} minutes of media. With nothing cached, about "
        f"{extraction_minutes:,.1f} minutes on {count_cpu_cores()} cores, and "
        f"{feature_bytes / 1e6:,.1f} MB of features, plus the same size in the cache."
    )
