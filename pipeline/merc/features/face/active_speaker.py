"""Active speaker detection: ranks face tracks by how well their mouth motion matches the audio."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from merc.features.face.tracks import Track
from merc.media.audio import SAMPLE_RATE
from merc.media.frames import Milliseconds

HOP_MS: Milliseconds = 10
SMOOTHING_HOPS = 9
LOUDNESS_RANGE_DB = 30  # audio this far below the utterance's peak counts as silence
LIP_LEAD_MS: Milliseconds = 30  # lip motion precedes the audio
# Mouth activity is about 0 at rest and 0.06 in speech. Values above the range are head turns.
ACTIVITY_RANGE = (-0.01, 0.08)
ACTIVITY_THRESHOLD = 0.02
ACTIVITY_WEIGHT = 70  # log odds per unit
SYNCHRONY_WEIGHT = 3.5  # log odds per unit
MIN_RELATIVE_PROMINENCE = 0.1  # excludes brief appearances and false detections
HALF_RELIABILITY_SECONDS = 0.7  # track duration at which the evidence has a weight of 0.5
OUT_OF_VIEW_PRIOR_ODDS = 0.15  # that the speaker is none of the visible faces


@dataclass(frozen=True)
class LoudnessEnvelope:
    """The loudness of an utterance in [0, 1], at times on the video's clock."""

    times_ms: np.ndarray
    loudness: np.ndarray

    def interpolate_loudness(self, frame_times_ms: np.ndarray) -> np.ndarray:
        """Return the loudness that corresponds to the lips at each of `frame_times_ms`."""
        return np.interp(frame_times_ms + LIP_LEAD_MS, self.times_ms, self.loudness)


@dataclass(frozen=True)
class RankedTrack:
    """A track with its active speaker scores.

    Attributes:
        probability: Against the other tracks and OUT_OF_VIEW_PRIOR_ODDS.
        log_odds: Against the other tracks and prior odds of 1 for any other speaker.
    """

    track: Track
    probability: float
    log_odds: float


def compute_envelope(samples: np.ndarray, start_ms: Milliseconds) -> LoudnessEnvelope | None:
    """Return the envelope of mono `samples` at 16 kHz, or None if they are silent or too short."""
    hop_samples = SAMPLE_RATE * HOP_MS // 1000
    hop_count = len(samples) // hop_samples
    power = np.square(samples[: hop_count * hop_samples]).reshape(-1, hop_samples).mean(1)
    if hop_count < SMOOTHING_HOPS or not power.any():
        return None
    decibels = 10 * np.log10(np.convolve(power, np.hanning(SMOOTHING_HOPS), "same") + 1e-12)
    loudness = (1 + (decibels - decibels.max()) / LOUDNESS_RANGE_DB).clip(0)
    return LoudnessEnvelope(start_ms + HOP_MS // 2 + HOP_MS * np.arange(hop_count), loudness)


def compute_speaking_log_odds(
    track: Track, envelope: LoudnessEnvelope | None, interval_ms: float
) -> float:
    """Return the log odds that the mouth of `track` produces the audio.

    Args:
        track: The face track.
        envelope: The utterance's loudness, or None to use only the amount of mouth motion.
        interval_ms: The time between two measurements of the mouth.
    """
    if len(track.motions) < 2:
        return 0.0
    measurements = [(time_ms, motion.activity, motion.opening) for time_ms, motion in track.motions]
    times_ms, activity, opening = np.array(measurements).T
    synchrony = 0.0
    weights = np.ones_like(times_ms)
    if envelope is not None:
        loudness = envelope.interpolate_loudness(times_ms)
        previous_loudness = envelope.interpolate_loudness(times_ms - interval_ms)
        weights = np.maximum(loudness, previous_loudness)
        loudness_change = loudness - previous_loudness
        norm_product = np.linalg.norm(opening) * np.linalg.norm(loudness_change)
        synchrony = opening @ loudness_change / (norm_product + 1e-3)
    mean_activity = np.clip(activity @ weights / (weights.sum() + 1e-3), *ACTIVITY_RANGE)
    evidence = ACTIVITY_WEIGHT * (mean_activity - ACTIVITY_THRESHOLD) + SYNCHRONY_WEIGHT * synchrony
    duration_seconds = len(times_ms) * interval_ms / 1000
    reliability = duration_seconds / (duration_seconds + HALF_RELIABILITY_SECONDS)
    return reliability * evidence


def rank_tracks(
    tracks: Sequence[Track],
    get_envelope: Callable[[], LoudnessEnvelope | None],
    interval_ms: float,
) -> list[RankedTrack]:
    """Return the prominent `tracks`, most probable speaker first. Prominence is the prior.

    Args:
        tracks: The face tracks of one utterance.
        get_envelope: Decodes the audio. That is slow, so it is not called for a single track.
        interval_ms: The time between two measurements of a mouth.
    """
    min_prominence = MIN_RELATIVE_PROMINENCE * max(track.prominence for track in tracks)
    tracks = [track for track in tracks if track.prominence >= min_prominence]
    envelope = get_envelope() if len(tracks) > 1 else None
    prior = np.array([track.prominence for track in tracks]) + 1e-9
    evidence = [compute_speaking_log_odds(track, envelope, interval_ms) for track in tracks]
    odds = prior / prior.sum() * np.exp(evidence)
    probabilities = odds / (odds.sum() + OUT_OF_VIEW_PRIOR_ODDS)
    competing_odds = odds.sum() - odds + 1
    ranking = []
    for index in np.argsort(-odds, kind="stable"):
        log_odds = float(np.log(odds[index] / competing_odds[index]))
        ranking.append(RankedTrack(tracks[index], float(probabilities[index]), log_odds))
    return ranking
