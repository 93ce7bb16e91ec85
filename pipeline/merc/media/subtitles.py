"""Reads the cues of a text subtitle track that is embedded in a media file."""

from dataclasses import dataclass
from pathlib import Path

from av.stream import Disposition, Stream

from merc.media.container import open_media, translate_ffmpeg_errors
from merc.settings import Seconds

# A packet of these codecs is the cue's text. FFmpeg's decoders would drop its voice tags.
PLAIN_TEXT_CODECS = ("subrip", "srt", "webvtt")
ASS_CODECS = ("ass", "ssa")
ASS_NAME_FIELD_INDEX = 3
TEXT_CODECS = (*PLAIN_TEXT_CODECS, *ASS_CODECS, "mov_text", "text", "subviewer")


@dataclass(frozen=True)
class Cue:
    """One subtitle, with the interval in which it is displayed."""

    start: Seconds
    end: Seconds
    text: str  # with its line breaks and tags
    speaker: str | None = None
    identifier: str | None = None  # the line above the timing line


def _rank_stream(stream: Stream) -> tuple[bool, bool, bool]:
    """Return a sort key that is largest for the preferred subtitle stream."""
    return (
        Disposition.forced not in stream.disposition,  # covers only foreign lines and signs
        (stream.language or "").lower().startswith("en"),
        Disposition.default in stream.disposition,
    )


def _parse_ass_speaker(content: bytes) -> str:
    fields = content.split(b",")
    if len(fields) <= ASS_NAME_FIELD_INDEX:
        return ""
    return fields[ASS_NAME_FIELD_INDEX].decode(errors="replace")


def has_subtitle_track(path: Path) -> bool:
    """Return whether `path` has any subtitle track, including one of bitmaps."""
    with open_media(path) as media:
        return bool(media.container.streams.subtitles)


def read_embedded_cues(path: Path) -> list[Cue]:
    """Return the cues of the preferred text subtitle track of `path`, if it has one."""
    with open_media(path) as media:
        text_streams = [
            stream
            for stream in media.container.streams.subtitles
            if stream.codec_context and stream.codec_context.name in TEXT_CODECS
        ]
        if not text_streams:
            return []
        stream = max(text_streams, key=_rank_stream)
        codec_name = stream.codec_context.name
        decoded_packets = []
        with translate_ffmpeg_errors():
            for packet in media.container.demux(stream):
                if not packet.size or packet.pts is None:
                    continue
                if codec_name in PLAIN_TEXT_CODECS:
                    lines = [bytes(packet)]
                else:
                    lines = [subtitle.dialogue for subtitle in packet.decode()]  # type: ignore[union-attr]
                decoded_packets.append((packet, lines))
        cues = []
        for packet, lines in decoded_packets:
            start = float((packet.pts or 0) * packet.time_base - media.origin)
            end = start + float((packet.duration or 0) * packet.time_base)
            text = b"\n".join(lines).decode(errors="replace")
            speaker = _parse_ass_speaker(bytes(packet)) if codec_name in ASS_CODECS else ""
            cues.append(Cue(max(0, start), max(0, end), text, speaker))
        return cues
