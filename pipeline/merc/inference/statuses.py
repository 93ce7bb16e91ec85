"""Describes why a turn has no vector, for the notes and the timeline page."""

from merc.artifacts.features import Status

# Keyed by the codes in the `*_status` columns. Each follows "No audio for 2 of 9 turns: ".
STATUS_DESCRIPTIONS: dict[str, str] = {
    Status.NOT_EXTRACTED: "excluded by data.modalities",
    Status.NOT_IN_SOURCE: "nothing to measure",
    Status.NO_TEXT: "empty text",
    Status.NO_MEDIA: "no media file given",
    Status.NO_AUDIO: "no audio track",
    Status.NO_VIDEO: "no video track",
    Status.NO_FACE: "no face detected",
    Status.OUT_OF_VIEW: "speaker out of view",
    Status.TOO_SHORT: "too short to measure",
    Status.SILENT: "silence",
    Status.PAST_END: "after the recording's end",
    Status.FILE_MISSING: "file missing",
    Status.UNREADABLE: "file unreadable",
    Status.DAMAGED: "file damaged",
    Status.FRAME_TOO_LARGE: "video frames too large",
    Status.NOT_FINITE: "the extractor returned NaN or infinity",
    Status.CRASHED: "the decoder crashed",
}
