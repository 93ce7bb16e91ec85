"""Tracks faces and mouth motion through the utterances of one video, in a single decoding pass."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from merc.corpora.regions import Region, parse_region
from merc.features.extractor import Request, Shard
from merc.features.face.active_speaker import LoudnessEnvelope, compute_envelope
from merc.features.face.detectors import Detector
from merc.features.face.tracks import Face, Track, find_faces, update_tracks
from merc.media.audio import read_audio_segments
from merc.media.channel import Channel
from merc.media.container import MediaError, Span, open_media
from merc.media.frames import DisplayFrame, Milliseconds, VideoDecoder, to_milliseconds

MIN_MOUTH_SAMPLES_PER_SECOND = 10  # a syllable lasts about 0.2 s
# While there is no live track, frames are searched periodically at a higher resolution.
HIGH_RESOLUTION_SCALE = 4  # relative to the detection size
MIN_HIGH_RESOLUTION_GAIN = 1.5
FIRST_SEARCH_MS = 400
SEARCH_INTERVAL_MS = 4000
# Between those searches, only a region of interest (ROI) around each small face is searched.
ROI_EXPANSION = 3  # relative to the face's box
ROI_DETECTION_SIZE = 160
MAX_ROI_COUNT = 30


def _compute_roi(face: Face) -> Region:
    margin = face.box[2:] * (ROI_EXPANSION - 1) / 2
    top_left = (face.box[:2] - margin).clip(0, 1)
    bottom_right = (face.box[:2] + face.box[2:] + margin).clip(0, 1)
    return (*top_left, *(bottom_right - top_left))


@dataclass(frozen=True)
class FaceSearch:
    """A detector, with the region and the resolution at which it searches one utterance."""

    detector: Detector
    region: Region
    detection_size: int

    def detect_faces(self, frame: DisplayFrame) -> list[Face]:
        """Search the region at the detection size."""
        return find_faces(frame, self.region, self.detector, self.detection_size)

    def detect_small_faces(self, frame: DisplayFrame) -> list[Face]:
        """Search the region at a higher resolution, unless the frame has too few pixels for it."""
        longer_side = max(self.region[2] * frame.width, self.region[3] * frame.height)
        if longer_side < MIN_HIGH_RESOLUTION_GAIN * self.detection_size:
            return []
        max_size = HIGH_RESOLUTION_SCALE * self.detection_size
        return find_faces(frame, self.region, self.detector, max_size)

    def detect_face_in_roi(self, frame: DisplayFrame, roi: Region) -> Face | None:
        """Return the face that is nearest to the center of `roi`, if there is any."""
        roi_center = np.add(roi[:2], np.divide(roi[2:], 2))

        def compute_distance(face: Face) -> float:
            return abs(face.box[:2] + face.box[2:] / 2 - roi_center).sum()

        faces = find_faces(frame, roi, self.detector, ROI_DETECTION_SIZE)
        return min(faces, key=compute_distance, default=None)


@dataclass
class TrackingState:
    """The face tracks of one utterance, as far as it has been decoded.

    Attributes:
        times_ms: The sorted times at which mouths are measured.
        detection_stride: Faces are detected at every n-th of `times_ms`.
        interval_ms: The time between two of `times_ms`.
        tracks: The faces found at the detection size.
        small_tracks: The faces found only at the higher resolution.
        rois: The regions of interest around those small faces.
        search_count: The number of searches at the higher resolution.
        frame_count: The number of frames processed.
        is_damaged: Whether the decoder reported errors within the utterance.
        is_complete: Whether the last of `times_ms` was reached.
        ends_early: Whether the file is truncated before the utterance's end.
    """

    times_ms: list[Milliseconds]
    detection_stride: int
    interval_ms: float
    tracks: list[Track] = field(default_factory=list)
    small_tracks: list[Track] = field(default_factory=list)
    rois: list[Region] = field(default_factory=list)
    search_count: int = 0
    frame_count: int = 0
    is_damaged: bool = False
    is_complete: bool = False
    ends_early: bool = False

    @property
    def live_tracks(self) -> list[Track]:
        """The tracks that are not still images."""
        return [track for track in self.tracks if not track.is_still_image]

    def record_mouth_motion(self, time_ms: Milliseconds, frame: DisplayFrame) -> None:
        for track in [*self.tracks, *self.small_tracks]:
            track.record_mouth_motion(time_ms, frame)

    def detect_and_link(
        self, time_ms: Milliseconds, frame: DisplayFrame, search: FaceSearch
    ) -> None:
        """Add the faces in `frame` to the tracks. Small faces are searched only as a fallback."""
        update_tracks(self.tracks, search.detect_faces(frame), frame)
        small_faces = [] if self.live_tracks else self._detect_small_faces(time_ms, frame, search)
        update_tracks(self.small_tracks, small_faces, frame)

    def _detect_small_faces(
        self, time_ms: Milliseconds, frame: DisplayFrame, search: FaceSearch
    ) -> list[Face]:
        next_search_ms = self.times_ms[0] + FIRST_SEARCH_MS + self.search_count * SEARCH_INTERVAL_MS
        is_last_detection = time_ms in self.times_ms[-self.detection_stride :]
        if time_ms >= next_search_ms or (is_last_detection and not self.search_count):
            faces = search.detect_small_faces(frame)
            self.search_count += 1
            self.rois = [_compute_roi(face) for face in faces[:MAX_ROI_COUNT]]
            return faces
        roi_faces = [search.detect_face_in_roi(frame, roi) for roi in self.rois]
        return [face for face in roi_faces if face is not None]


def _create_tracking_state(request: Request, frames_per_second: float) -> TrackingState:
    # A region identifies the speaker, so no mouth has to be measured between the detections.
    stride = 1 if request.region else math.ceil(MIN_MOUTH_SAMPLES_PER_SECOND / frames_per_second)
    samples_per_second = frames_per_second * stride
    duration_seconds = request.capped_end - request.start
    sample_count = max(1, math.ceil(round(duration_seconds * samples_per_second, 6)))
    offsets_ms = (1000 * np.arange(sample_count) / samples_per_second).round().astype(int)
    times_ms = (to_milliseconds(request.start) + offsets_ms).tolist()
    return TrackingState(times_ms, stride, 1000 / samples_per_second)


def track_faces(
    requests: Shard, detector: Detector, frames_per_second: float, detection_size: int
) -> Iterator[tuple[Request, TrackingState]]:
    """Yield each request with its face tracks, as soon as its last frame is decoded.

    Args:
        requests: Requests for one video file.
        detector: The face detector.
        frames_per_second: The rate of face detection.
        detection_size: The maximum length in pixels of the longer side of the detector's input.
    """
    states = {request: _create_tracking_state(request, frames_per_second) for request in requests}
    all_times_ms = sorted({time_ms for state in states.values() for time_ms in state.times_ms})
    with open_media(requests[0].path) as media:
        video = VideoDecoder(media)
        previous_error_count = 0
        time_ms = 0
        for time_ms, frame in video.iter_frames(all_times_ms):
            for request, state in list(states.items()):
                index = bisect_left(state.times_ms, time_ms)
                if index == len(state.times_ms) or state.times_ms[index] != time_ms:
                    continue
                if not request.region:
                    state.record_mouth_motion(time_ms, frame)
                if index % state.detection_stride == 0:
                    search = FaceSearch(detector, parse_region(request.region), detection_size)
                    state.detect_and_link(time_ms, frame, search)
                state.frame_count += 1
                state.is_damaged |= video.error_count > previous_error_count
                if time_ms == state.times_ms[-1]:
                    state.is_complete = True
                    yield request, states.pop(request)
            previous_error_count = video.error_count
        for request, state in states.items():
            state.is_damaged |= video.error_count > previous_error_count
            state.ends_early = media.is_truncated_before(time_ms / 1000, request.capped_end)
            yield request, state


def read_envelopes(requests: Shard) -> dict[Request, LoudnessEnvelope | None]:
    """Return the loudness envelope of each request that has readable audio and no region."""
    requests_by_source: dict[tuple[str, str | None], list[Request]] = defaultdict(list)
    for request in requests:
        if not request.region:
            requests_by_source[request.audio_path or request.path, request.channel].append(request)
    envelopes = {}
    for (path, channel_name), source_requests in requests_by_source.items():
        spans = [
            Span(request.start + request.audio_offset, request.capped_end + request.audio_offset)
            for request in source_requests
        ]
        try:
            segments = read_audio_segments(
                path, spans, exact=False, channel=Channel.from_name(channel_name)
            )
            for index, segment in segments:
                request = source_requests[index]
                start_ms = to_milliseconds(request.start)
                envelopes[request] = compute_envelope(segment.to_waveform(), start_ms)
        except MediaError:
            continue  # mouth motion suffices, and the audio table reports the error
    return envelopes
