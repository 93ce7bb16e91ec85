"""Re-identifies faces across the utterances of a recording, and assigns them to speakers."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from merc.features.face.linking import APPEARANCE_SHAPE, Observation, TrackLinker

# Stricter than between frames, because many cuts may separate two utterances.
UTTERANCE_LINKER = TrackLinker(
    max_overlapping_distance=0.45, max_distance=0.3, overlap_cost_uses_appearance=True
)
BOX_EXPANSION = 3  # boxes are enlarged by this factor for linking, since people move between turns
MAX_RECENT_IDENTITIES = 40  # in a film, every shot may add an identity
MAX_LOG_ODDS = 4  # limits the influence of one utterance
MIN_TOTAL_MARGIN = 2 * MAX_LOG_ODDS
# Thresholds on the mean log odds of an identity during the turns of one speaker.
MIN_SPEAKING_LOG_ODDS = 0.5
MAX_NON_SPEAKING_LOG_ODDS = 0.5
MIN_NON_SPEAKING_GAP = 1.5  # below the identity's highest mean
CANDIDATE_SIZE = 5 + int(np.prod(APPEARANCE_SHAPE))


@dataclass(frozen=True)
class Candidate:
    """One face track of an utterance. An utterance's candidates are sorted by `log_odds`.

    Attributes:
        box: The mean (x, y, width, height), as fractions of the frame.
        log_odds: The log odds that this face is the active speaker.
        appearance: The color histograms, of APPEARANCE_SHAPE.
    """

    box: np.ndarray
    log_odds: float
    appearance: np.ndarray

    def to_observation(self) -> Observation:
        """Return the appearance, with the box enlarged by BOX_EXPANSION around its center."""
        top_left = self.box[:2] - self.box[2:] * (BOX_EXPANSION - 1) / 2
        return Observation(np.hstack([top_left, self.box[2:] * BOX_EXPANSION]), self.appearance)

    def to_array(self) -> np.ndarray:
        """Serialize the candidate as CANDIDATE_SIZE numbers."""
        return np.hstack([self.box, self.log_odds, self.appearance.ravel()])


class FaceAssignment(NamedTuple):
    """The candidate that is the speaker's face."""

    face_index: int
    probability: float


def parse_candidates(values: np.ndarray) -> list[Candidate]:
    """Deserialize concatenated outputs of `Candidate.to_array`."""
    return [
        Candidate(row[:4], float(row[4]), row[5:].reshape(APPEARANCE_SHAPE))
        for row in values.reshape(-1, CANDIDATE_SIZE)
    ]


def link_identities(utterances: Sequence[Sequence[Candidate]]) -> list[list[int]]:
    """Return an identity number for each candidate. Those within one utterance all differ."""
    latest_observations: dict[int, Observation] = {}  # least recently seen first
    identity_count = 0
    identities = []
    for candidates in utterances:
        observations = [candidate.to_observation() for candidate in candidates]
        recent_observations = dict(list(latest_observations.items())[-MAX_RECENT_IDENTITIES:])
        linked_identities = UTTERANCE_LINKER.link_faces(recent_observations, observations)
        utterance_identities = []
        for face_index, observation in enumerate(observations):
            identity = linked_identities.get(face_index)
            if identity is None:
                identity_count += 1
                identity = identity_count
            latest_observations.pop(identity, None)
            latest_observations[identity] = observation
            utterance_identities.append(identity)
        identities.append(utterance_identities)
    return identities


def _clip_log_odds(candidates: Sequence[Candidate]) -> np.ndarray:
    return np.clip([candidate.log_odds for candidate in candidates], -MAX_LOG_ODDS, MAX_LOG_ODDS)


def _match_speakers_by_margin(
    utterances: Sequence[Sequence[Candidate]],
    identities: list[list[int]],
    speakers: Sequence[Hashable],
) -> dict[int, Hashable]:
    """Return, per identity, the speaker in whose turns it most outscores the other faces.

    A small or averted mouth never has high log odds, but it moves more than a silent one.
    Identities whose total margin does not exceed MIN_TOTAL_MARGIN are omitted.
    """
    margins: dict[int, dict[Hashable, float]] = defaultdict(lambda: defaultdict(float))
    for candidates, face_identities, speaker in zip(utterances, identities, speakers, strict=True):
        if len(candidates) < 2:
            continue
        log_odds = _clip_log_odds(candidates)
        for index, identity in enumerate(face_identities):
            margins[identity][speaker] += log_odds[index] - np.delete(log_odds, index).max()
    return {
        identity: max(margin_by_speaker, key=margin_by_speaker.__getitem__)
        for identity, margin_by_speaker in margins.items()
        if max(margin_by_speaker.values()) > MIN_TOTAL_MARGIN
    }


def _compute_mean_log_odds(
    utterances: Sequence[Sequence[Candidate]],
    identities: list[list[int]],
    speakers: Sequence[Hashable],
) -> dict[int, dict[Hashable, float]]:
    """Return each identity's mean log odds during each speaker's turns, shrunk towards 0."""
    log_odds: dict[int, dict[Hashable, list[float]]] = defaultdict(lambda: defaultdict(list))
    for candidates, face_identities, speaker in zip(utterances, identities, speakers, strict=True):
        for identity, value in zip(face_identities, _clip_log_odds(candidates), strict=True):
            log_odds[identity][speaker].append(value)
    return {
        identity: {speaker: sum(values) / (len(values) + 0.5) for speaker, values in turns.items()}
        for identity, turns in log_odds.items()
    }


def _is_other_speaker(mean_by_speaker: Mapping[Hashable, float], speaker: Hashable) -> bool:
    """Return whether an identity speaks in another speaker's turns, and not in `speaker`'s."""
    max_mean = max(mean_by_speaker.values())
    threshold = min(MAX_NON_SPEAKING_LOG_ODDS, max_mean - MIN_NON_SPEAKING_GAP)
    return max_mean > MIN_SPEAKING_LOG_ODDS and mean_by_speaker[speaker] < threshold


def _assign_face(
    face_identities: list[int],
    speaker: Hashable,
    mean_log_odds: Mapping[int, Mapping[Hashable, float]],
    speaker_by_identity: Mapping[int, Hashable],
) -> FaceAssignment | None:
    """Select the face of `speaker` among the `face_identities` of one utterance."""
    scores = {
        index: mean_log_odds[identity][speaker]
        for index, identity in enumerate(face_identities)
        if not _is_other_speaker(mean_log_odds[identity], speaker)
    }
    if not scores:
        return None

    def get_priority(index: int) -> int:
        """Order this speaker's face first and other speakers' faces last."""
        identity = face_identities[index]
        if speaker_by_identity.get(identity) == speaker:
            return 0
        return 2 if identity in speaker_by_identity else 1

    # The sort is stable, so the utterance's own ranking decides between equal priorities.
    indices = sorted(scores, key=get_priority)
    speaking_indices = [index for index in indices if scores[index] > 0]
    best_index = max(speaking_indices, key=scores.__getitem__, default=indices[0])
    return FaceAssignment(best_index, float(1 / (1 + np.exp(-scores[best_index]))))


def assign_faces(
    utterances: Sequence[Sequence[Candidate]], speakers: Sequence[Hashable]
) -> list[FaceAssignment | None]:
    """Select the speaker's face in each utterance, using the evidence of all utterances.

    Args:
        utterances: The candidates of each utterance of one recording.
        speakers: The speaker of each utterance.

    Returns:
        One assignment per utterance, or None where every visible face is another speaker's.
    """
    identities = link_identities(utterances)
    speaker_by_identity = _match_speakers_by_margin(utterances, identities, speakers)
    mean_log_odds = _compute_mean_log_odds(utterances, identities, speakers)
    return [
        _assign_face(face_identities, speaker, mean_log_odds, speaker_by_identity)
        for face_identities, speaker in zip(identities, speakers, strict=True)
    ]


def identify_speakers_by_face(utterances: Sequence[Sequence[Candidate]]) -> list[int | None]:
    """Return the identity of the active speaker of each utterance.

    It is None if no face speaks, or if that identity speaks in only one utterance.
    """
    active_identities = []
    for candidates, face_identities in zip(utterances, link_identities(utterances), strict=True):
        is_speaking = candidates and candidates[0].log_odds > 0
        active_identities.append(face_identities[0] if is_speaking else None)
    counts = Counter(active_identities)
    return [identity if counts[identity] > 1 else None for identity in active_identities]
