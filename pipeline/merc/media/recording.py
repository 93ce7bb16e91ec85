"""Opens a recording, validates its streams and hashes its content."""

from dataclasses import dataclass
from pathlib import Path

from merc.errors import UserError
from merc.io.digests import FileMetadataCache
from merc.media.container import MediaError, open_media
from merc.media.g711 import G711_FORMATS, compute_content_id
from merc.media.integrity import check_integrity
from merc.settings import Seconds

VIDEO_SUFFIXES = (
    ".mp4 .m4v .mov .qt .mkv .webm .avi .divx .flv .f4v .mpg .mpeg .vob .ts .mts .m2ts .m2t .wmv "
    ".asf .wtv .ogv .ogm .3gp .3gpp .3g2 .mxf .dv .rm .rmvb"
)
AUDIO_SUFFIXES = (
    ".wav .w64 .rf64 .bwf .mp3 .mp2 .mpga .m4a .m4b .aac .flac .ogg .oga .opus .spx .weba .mka "
    ".wma .aif .aiff .aifc .caf .au .sph .amr .awb .3ga .ac3 .eac3 .ape .wv .dss .gsm .g722 "
) + " ".join(G711_FORMATS)
AUSTRALIAN_DOMAINS = (".com.au", ".net.au", ".org.au", ".edu.au", ".gov.au")


def _describe_open_error(path: Path, error: MediaError) -> str | None:
    """Return the cause of `error`. FFmpeg reports most causes only as invalid data."""
    with path.open("rb") as file:
        header = file.read(8)
    if not header:
        return "the file is empty"
    if header[4:] == b"ftyp":
        return "its index, the moov atom, is missing or damaged, as in a truncated file"
    return error.detail


@dataclass(frozen=True)
class Recording:
    """A media file with at least one decodable audio or video stream."""

    path: Path
    name: str  # the file name, or that of the original if this is a copy
    content_hash: str  # the hash of the file's content
    duration: Seconds | None  # of the readable part, if the file is truncated
    has_audio: bool
    has_video: bool
    warnings: tuple[str, ...] = ()  # about the parts that cannot be decoded

    @staticmethod
    def open(path: Path, cache_directory: Path) -> "Recording":
        """Validate and hash `path`. Raise `UserError` if it has no decodable stream."""
        path = path.expanduser().absolute()
        if not path.is_file():
            raise UserError(f"There is no file {path}.")
        try:
            with open_media(path) as media:
                duration = media.duration
                has_audio = media.audio is not None
                has_video = media.video is not None
            integrity = check_integrity(path)
        except MediaError as error:
            reason = _describe_open_error(path, error)
            raise UserError(f"{path} is not a recording that FFmpeg reads ({reason}).") from None
        if not has_audio and not has_video:
            raise UserError(
                f"{path} has neither an audio nor a video stream. Name the recording itself."
            )
        if not integrity.decodes_audio and not integrity.decodes_video:
            raise UserError(
                f"{path}: no audio or video frame can be decoded. The file is truncated or "
                "damaged, or FFmpeg lacks its codec. Copy or export it again."
            )
        warnings = []
        if integrity.truncated_at is not None:
            warnings.append(
                f"The recording is truncated: it ends at {integrity.truncated_at:.1f} s, and its "
                f"header states {duration:.1f} s."
            )
            duration = integrity.truncated_at
        if has_audio and not integrity.decodes_audio:
            warnings.append("The recording's audio stream cannot be decoded.")
        if has_video and not integrity.decodes_video:
            warnings.append("The recording's video stream cannot be decoded.")
        with FileMetadataCache(cache_directory, str(path)) as hashes:
            content_hash = compute_content_id(path, hashes.get(path))
        return Recording(
            path,
            path.name,
            content_hash,
            duration,
            integrity.decodes_audio,
            integrity.decodes_video,
            tuple(warnings),
        )


def is_recording_name(name: str) -> bool:
    """Return whether `name` ends in the suffix of an audio or video format."""
    suffixes = tuple(f"{VIDEO_SUFFIXES} {AUDIO_SUFFIXES}".split())
    # The Python API also applies this to lines of text, which may end in a web address.
    return name.lower().endswith(suffixes) and not name.lower().endswith(AUSTRALIAN_DOMAINS)
