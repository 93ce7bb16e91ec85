"""Assigns speakers to the turns of a transcript, or to the clauses of Whisper's output."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from merc.corpora.name_normalization import casefold_name
from merc.media.audio_buffer import AudioBuffer
from merc.media.container import Span
from merc.speech.clustering import (
    SegmentEmbeddings,
    assign_speakers,
    compute_speaker_similarities,
    enforce_speaker_count,
)
from merc.speech.embeddings import SpeakerEmbedder
from merc.speech.vad import sum_durations

MAX_EMBEDDED_SECONDS = 10  # of one segment
OVERLAP_TOLERANCE_SECONDS = 0.3  # a shorter overlap is attributed to imprecise timestamps
MIN_ROLL_UP_FRACTION = 0.8  # of consecutive turns that overlap, in roll-up captions
MAX_OVERLAPS = 50  # later turns per turn; keeps the time linear if all turns overlap
# A clause needs this duration and this similarity margin to differ from its phrase's speaker.
MIN_SPEAKER_CHANGE_SECONDS = 0.8
MIN_SPEAKER_CHANGE_MARGIN = 0.15

SpeechSegment = tuple[AudioBuffer, Span]


def _trim_roll_up_captions(spans: list[Span]) -> list[Span]:
    """End each span at the next start if nearly all overlap their successor.

    A roll-up caption stays on screen during the next one, which does not mean overlapping speech.
    """
    overlaps_next = [
        span.start < next_span.start < span.end - OVERLAP_TOLERANCE_SECONDS <= next_span.end
        for span, next_span in pairwise(spans)
    ]
    if len(overlaps_next) < 3 or np.mean(overlaps_next) < MIN_ROLL_UP_FRACTION:
        return spans
    trimmed_spans = [
        Span(span.start, min(span.end, next_span.start)) for span, next_span in pairwise(spans)
    ]
    return [*trimmed_spans, spans[-1]]


def _find_overlaps(spans: list[Span]) -> list[list[int]]:
    """Return the indices of the spans that overlap each of `spans`, which are in time order."""
    overlaps: list[list[int]] = [[] for _ in spans]
    starts = [span.start for span in spans]
    for index, span in enumerate(spans):
        stop_index = bisect_left(starts, span.end - OVERLAP_TOLERANCE_SECONDS)
        for other_index in range(index + 1, min(stop_index, index + 1 + MAX_OVERLAPS)):
            other_span = spans[other_index]
            # Equal spans are two lines of one subtitle.
            if other_span != span and other_span.duration > OVERLAP_TOLERANCE_SECONDS:
                overlaps[index].append(other_index)
                overlaps[other_index].append(index)
    return overlaps


def _select_clean_spans(span: Span, overlapping_spans: Sequence[Span] = ()) -> list[Span]:
    """Return the first MAX_EMBEDDED_SECONDS of `span` outside the sorted `overlapping_spans`."""
    clean_spans: list[Span] = []
    start = span.start
    sentinel = Span(span.end, span.end)
    for other_span in [*overlapping_spans, sentinel]:
        max_end = start + MAX_EMBEDDED_SECONDS - sum_durations(clean_spans)
        end = min(other_span.start, span.end, max_end)
        if end > start:
            clean_spans.append(Span(start, end))
        start = max(start, other_span.end)
    return clean_spans


def _cluster_turns(
    embedder: SpeakerEmbedder, segments: Sequence[SpeechSegment], speaker_count: int | None
) -> tuple[dict[int, int], dict[int, np.ndarray]]:
    """Return the cluster and the speaker embedding of each turn that has audio, by turn index."""
    spans = _trim_roll_up_captions([span for _, span in segments])
    overlaps = _find_overlaps(spans)
    turn_indices = []
    inputs = []
    clean_durations = []
    for index, (audio, _) in enumerate(segments):
        overlapping_spans = [spans[other_index] for other_index in overlaps[index]]
        clean_spans = _select_clean_spans(spans[index], overlapping_spans)
        input_spans = clean_spans or _select_clean_spans(spans[index])
        if any(audio.get_frame_powers(span).any() for span in input_spans):
            turn_indices.append(index)
            inputs.append((audio, input_spans))
            clean_durations.append(sum_durations(clean_spans))
    if not turn_indices:
        return {}, {}

    embeddings = embedder.embed_segments(inputs)
    durations = np.array([spans[index].duration for index in turn_indices])
    rows_by_turn = {index: row for row, index in enumerate(turn_indices)}
    row_overlaps = [
        [rows_by_turn[other] for other in overlaps[index] if other in rows_by_turn]
        for index in turn_indices
    ]
    segment_embeddings = SegmentEmbeddings(embeddings, durations, np.array(clean_durations))
    labels = assign_speakers(segment_embeddings, row_overlaps, speaker_count)
    return (
        dict(zip(turn_indices, labels, strict=True)),
        dict(zip(turn_indices, embeddings, strict=True)),
    )


def diarize_turns(
    embedder: SpeakerEmbedder, segments: Sequence[SpeechSegment], speaker_count: int | None
) -> list[int | None]:
    """Return a speaker label for each turn, or None for a turn without audio.

    Args:
        embedder: The speaker embedding network.
        segments: The audio and the span of each turn, in time order.
        speaker_count: The number of speakers, or None to estimate it.
    """
    clusters, _ = _cluster_turns(embedder, segments, speaker_count)
    return [clusters.get(index) for index in range(len(segments))]


def match_named_speakers(
    embedder: SpeakerEmbedder,
    segments: Sequence[SpeechSegment],
    speaker_count: int | None,
    names: Sequence[str | None],
) -> list[str | None]:
    """Return `names`, one for each of `segments`, with the missing ones assigned by voice.

    A turn gets the most similar of the speakers who are named in its cluster. A cluster without
    a name is a new speaker, unless `speaker_count` is reached. A turn without audio stays None.
    """
    clusters, embeddings = _cluster_turns(embedder, segments, speaker_count)
    embedding_sums: dict[str, np.ndarray] = {}
    names_by_cluster = defaultdict(list)
    for index, cluster in clusters.items():
        name = names[index]
        if name:
            embedding_sums[name] = embedding_sums.get(name, 0) + embeddings[index]
            names_by_cluster[cluster].append(name)
    centroids = {name: total / np.linalg.norm(total) for name, total in embedding_sums.items()}
    candidates = {
        cluster: sorted(set(cluster_names)) for cluster, cluster_names in names_by_cluster.items()
    }
    used_names = {casefold_name(name) for name in names if name}
    speakers = list(names)
    for index, cluster in clusters.items():
        if names[index]:
            continue
        if cluster not in candidates:
            if speaker_count is None or len(used_names) < speaker_count:
                candidates[cluster] = [_create_speaker_name(used_names)]
                used_names.add(casefold_name(candidates[cluster][0]))
            else:
                candidates[cluster] = sorted(centroids)
        similarities = {
            name: centroids[name] @ embeddings[index] if name in centroids else 0
            for name in candidates[cluster]
        }
        speakers[index] = max(similarities, key=similarities.__getitem__, default=None)
    return speakers


def _create_speaker_name(used_names: set[str]) -> str:
    """Return "Speaker N" for the next speaker. `used_names` are case-folded."""
    number = len(used_names) + 1
    while f"speaker {number}" in used_names:
        number += 1
    return f"Speaker {number}"


def diarize_clauses(
    embedder: SpeakerEmbedder, phrases: Sequence[Sequence[SpeechSegment]], speaker_count: int | None
) -> list[list[int]]:
    """Return a speaker label for each clause of each phrase.

    A clause gets its phrase's speaker, unless it is long and clearly more similar to another.

    Args:
        embedder: The speaker embedding network.
        phrases: For each phrase, the audio and the span of each of its clauses.
        speaker_count: The number of speakers, or None to estimate it.
    """
    inputs = [
        (audio, _select_clean_spans(span) or [span]) for phrase in phrases for audio, span in phrase
    ]
    durations = np.array([sum_durations(spans) for _, spans in inputs]) + 0.01
    segments = SegmentEmbeddings(embedder.embed_segments(inputs), durations, durations)
    similarities = compute_speaker_similarities(segments, speaker_count)
    phrase_bounds = list(pairwise(accumulate(map(len, phrases), initial=0)))
    labels: list[int] = []
    for start, stop in phrase_bounds:
        labels += _label_clauses(similarities[start:stop], durations[start:stop])
    labels = enforce_speaker_count(labels, similarities, speaker_count)
    return [labels[start:stop] for start, stop in phrase_bounds]


def _label_clauses(similarities: np.ndarray, durations: np.ndarray) -> list[int]:
    """Return the labels of one phrase from its (clause_count, speaker_count) `similarities`."""
    phrase_label = (durations @ similarities).argmax()
    margins = similarities.max(axis=1) - similarities[:, phrase_label]
    is_change = (margins > MIN_SPEAKER_CHANGE_MARGIN) & (durations >= MIN_SPEAKER_CHANGE_SECONDS)
    return np.where(is_change, similarities.argmax(axis=1), phrase_label).tolist()
