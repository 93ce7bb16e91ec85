"""Raw G.711 telephone audio, whose encoding only the file suffix states."""

from pathlib import Path

from merc.io.digests import compute_digest

G711_FORMATS = {
    **dict.fromkeys((".ulaw", ".mulaw", ".ul", ".pcmu"), "mulaw"),
    **dict.fromkeys((".alaw", ".al", ".pcma"), "alaw"),
}
G711_OPTIONS = {"sample_rate": "8000", "ch_layout": "mono"}
CONTAINER_SIGNATURES = (b"RIFF", b".snd", b"NIST")  # WAV, Sun AU and SPHERE


def detect_g711_format(path: Path) -> str | None:
    """Return FFmpeg's demuxer name if `path` is headerless G.711, and None otherwise."""
    format_name = G711_FORMATS.get(path.suffix.lower())
    if format_name is None:
        return None
    with path.open("rb") as file:
        return None if file.read(4) in CONTAINER_SIGNATURES else format_name


def compute_content_id(path: Path, file_hash: str) -> str:
    """Return the cache identity of a media file. The same bytes differ as mu-law and as A-law."""
    format_name = detect_g711_format(path)
    return compute_digest([file_hash, format_name]) if format_name else file_hash
