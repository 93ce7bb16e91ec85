"""Base class of the face extractors, which tracks faces and selects the active speaker's crops."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal

import cv2
import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from merc.artifacts.descriptions import DETECTOR_REVISION_KEY
from merc.artifacts.features import Feature, Status
from merc.corpora.corpus import Utterance
from merc.features.extractor import (
    Request,
    Scene,
    Shard,
    group_requests_by_file,
    pack_by_duration,
)
from merc.features.face.active_speaker import (
    LoudnessEnvelope,
    compute_speaking_log_odds,
    rank_tracks,
)
from merc.features.face.detectors import Detector, HaarCascade, YuNet, find_yunet
from merc.features.face.identities import Candidate
from merc.features.face.scenes import assign_speaker_faces, group_into_scenes
from merc.features.face.tracks import Track
from merc.features.face.video_tracking import TrackingState, read_envelopes, track_faces
from merc.features.media_extractor import MediaExtractor, format_decoding_note
from merc.hardware import Runtime
from merc.io.hub import HubReference, ModelFile
from merc.settings import define_setting

SHARD_SECONDS = 45
THUMBNAIL_JPEG_QUALITY = 85

_thread_local = threading.local()  # a detector reuses its buffers, so threads cannot share one


@dataclass(frozen=True)
class SelectedFace:
    """The speaker's face in one utterance, which is the input of `FaceExtractor.embed`.

    Attributes:
        crops: (frame_count, 48, 48) grayscale crops.
        box: The mean (x, y, width, height), as fractions of the frame.
        confidence: The probability that this face is the speaker's.
        thumbnail: The crop of the highest quality, as a JPEG.
        note: The decoding note, if any.
        candidates: The concatenated `Candidate.to_array()` of all faces, most probable first.
    """

    crops: np.ndarray
    box: np.ndarray
    confidence: float
    thumbnail: bytes
    note: str | None
    candidates: np.ndarray

    def feature(self, vector: ArrayLike | None, **extra_arrays: np.ndarray) -> Feature:
        """Return a Feature with `vector`, `extra_arrays` and this face's metadata."""
        arrays = extra_arrays | {
            "box": self.box,
            "confidence": np.array(self.confidence),
            "candidates": self.candidates,
        }
        return Feature.from_vector(vector, self.note, self.thumbnail, **arrays)


def _get_detector(yunet_path: Path | None) -> Detector:
    """Return this thread's YuNet detector, or its Haar cascade if `yunet_path` is None."""
    detectors = vars(_thread_local)
    cache_key = str(yunet_path)
    if cache_key not in detectors:
        detectors[cache_key] = YuNet(yunet_path) if yunet_path else HaarCascade()
    return detectors[cache_key]


def _list_eligible_tracks(request: Request, state: TrackingState) -> list[Track]:
    live_tracks = state.live_tracks
    if live_tracks:
        return live_tracks
    # Most small faces are bystanders, so one counts only if it speaks or lies in a given region.
    return [
        track
        for track in state.small_tracks
        if request.region or compute_speaking_log_odds(track, None, state.interval_ms) > 0
    ]


def _create_missing_feature(request: Request, state: TrackingState) -> Feature:
    """Return a Feature whose status says why `state` has no eligible track."""
    if state.is_damaged:
        return Feature(Status.DAMAGED)
    if state.frame_count:
        return Feature(Status.NO_FACE, "only a still picture" if state.tracks else None)
    return Feature(Status.PAST_END if request.start > 0 else Status.NO_VIDEO)


def _select_face(
    request: Request,
    state: TrackingState,
    get_envelopes: Callable[[], dict[Request, LoudnessEnvelope | None]],
) -> SelectedFace | Feature:
    """Return the speaker's face, or a Feature that says why there is none."""
    tracks = _list_eligible_tracks(request, state)
    if not tracks:
        return _create_missing_feature(request, state)
    ranking = rank_tracks(tracks, lambda: get_envelopes().get(request), state.interval_ms)
    if request.face:
        *assigned_box, confidence = request.face
        track = min(ranking, key=lambda ranked: abs(ranked.track.box - assigned_box).sum()).track
    else:
        track = ranking[0].track
        confidence = 1.0 if request.region else ranking[0].probability
    best_face = max(track.faces, key=lambda face: face.quality)
    _, jpeg = cv2.imencode(
        ".jpg", best_face.crop, [cv2.IMWRITE_JPEG_QUALITY, THUMBNAIL_JPEG_QUALITY]
    )
    candidates = [
        Candidate(ranked.track.box, ranked.log_odds, ranked.track.appearance) for ranked in ranking
    ]
    return SelectedFace(
        crops=np.stack([face.crop for face in track.faces]),
        box=track.box,
        confidence=confidence,
        thumbnail=jpeg.tobytes(),
        note=format_decoding_note(request, state.is_complete, state.is_damaged, state.ends_early),
        candidates=np.hstack([candidate.to_array() for candidate in candidates]),
    )


class FaceExtractor(MediaExtractor):
    """Base class of face extractors. Override `vector`, or `embed` to process batches."""

    modality = "face"
    revision_key = DETECTOR_REVISION_KEY
    libraries: ClassVar[tuple[str, ...]] = (
        *MediaExtractor.libraries,
        "opencv-python-headless",
        "onnxruntime",
    )

    detector: Literal["yunet", "cascade"] = define_setting(
        "yunet", "Face detector: yunet, or cascade, which needs no download but finds fewer faces."
    )
    detector_path: Path | None = define_setting(
        None, "Path of YuNet's ONNX file; if unset, it is downloaded from the hub."
    )
    frames_per_second: float = define_setting(
        5, "Number of frames per second in which faces are detected and cropped.", gt=0, le=60
    )
    detection_size: int = define_setting(
        320, "Maximum length in pixels of the longer side of the detector's input.", ge=64, le=4096
    )

    def vector(self, crops: np.ndarray) -> ArrayLike | None:
        """Return the vector of one utterance, or None to mark it as missing.

        Args:
            crops: (frame_count, 48, 48) uint8 grayscale crops of the speaker's face.
        """
        raise NotImplementedError(f"{type(self).__name__} needs a method vector(self, crops).")

    @cached_property
    def yunet_file(self) -> ModelFile | None:
        """YuNet's file, downloaded on first use, or None for the cascade detector."""
        return find_yunet(self.detector_path) if self.detector == "yunet" else None

    @property
    def hub_reference(self) -> HubReference | None:
        return self.yunet_file.reference if self.yunet_file else None

    def describe(self) -> dict[str, Any]:
        _ = self.yunet_file  # download it once here, and not in each worker
        description = super().describe()
        return {name: value for name, value in description.items() if name != "detector_path"}

    def create_shards(self, requests: Shard) -> list[Shard]:
        # A long recording can be split freely, because seeking does not change the decoded frames.
        sorted_requests = [
            request for group in group_requests_by_file(requests) for request in group
        ]
        return pack_by_duration(sorted_requests, SHARD_SECONDS)

    def gather_file(self, requests: Shard) -> Iterator[tuple[Request, SelectedFace | Feature]]:
        get_envelopes = cache(lambda: read_envelopes(requests))
        detector = _get_detector(self.yunet_file.path if self.yunet_file else None)
        states = track_faces(requests, detector, self.frames_per_second, self.detection_size)
        for request, state in states:
            yield request, _select_face(request, state, get_envelopes)

    def embed(self, inputs: Sequence[SelectedFace], runtime: Runtime) -> list[Feature]:
        return [face.feature(self.vector(face.crops)) for face in inputs]

    def find_scenes(self, utterances: Sequence[Utterance]) -> list[Scene]:
        return group_into_scenes(utterances)

    def refine_requests(
        self, rows: list[Request | Status], scenes: list[Scene], features: pa.Table
    ) -> list[Request | Status]:
        return assign_speaker_faces(rows, scenes, features["candidates"])
