"""Opening media files, and attributing errors to the file or to the machine."""

import errno
import resource

import av
import numpy as np
import pytest
from PIL import Image

from merc.media.container import MediaError, open_media, read_header_duration
from merc.media.playable import write_playable_copy
from tests.support.commands import run_process
from tests.support.extraction import extract_feature_table
from tests.support.media import synthesize_voice, write_media, write_talking_clip


@pytest.mark.parametrize("error_type", [ValueError, IndexError, RuntimeError])
def test_open_media_propagates_errors_of_the_with_block(tmp_path, error_type):
    with pytest.raises(error_type), open_media(write_talking_clip(tmp_path / "clip.mp4")):
        raise error_type


def test_open_media_propagates_file_descriptor_exhaustion(tmp_path, monkeypatch):
    def raise_emfile(*args, **kwargs):
        raise OSError(errno.EMFILE, "Too many open files")

    monkeypatch.setattr(av, "open", raise_emfile)
    with pytest.raises(OSError, match="Too many"), open_media(tmp_path / "clip.mp4"):
        pass


@pytest.mark.parametrize("name", ["clip.mp4", "clip.ts"])
def test_playable_copy_propagates_a_write_error_and_leaves_no_file(tmp_path, name):
    clip = write_talking_clip(tmp_path / name)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            write_playable_copy(clip, tmp_path / "out", "copy")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list((tmp_path / "out").iterdir())


def test_playable_copy_terminates_when_audio_follows_digital_silence(tmp_path):
    """Encode in a subprocess, since Python cannot interrupt a loop in the encoder."""
    rng = np.random.default_rng(0)
    parts = [np.zeros(95_296), synthesize_voice(1)]
    for _ in range(60):
        time = np.arange(rng.integers(2000, 12_000)) / 16_000
        tone = np.sin(time * rng.uniform(600, 9000)) * np.exp(-4 * time)
        parts += [np.zeros(rng.integers(8000, 120_000)), 10 ** rng.uniform(-2.5, 0) * tone]
    waveform = np.hstack(parts)
    write_media(tmp_path / "late.mkv", waveform=waveform, audio_codec="pcm_s16le")
    script = (
        "import pathlib, signal; from merc.media.playable import write_playable_copy; "
        "signal.alarm(30); "
        "write_playable_copy(pathlib.Path('late.mkv'), pathlib.Path(), 'copy')"
    )
    run_process("python", "-c", script, cwd=tmp_path)
    assert read_header_duration(tmp_path / "copy.mp4") == pytest.approx(
        len(waveform) / 16_000, abs=0.1
    )


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_open_media_accepts_metadata_that_is_not_utf8(tmp_path, suffix):
    clip = write_talking_clip(tmp_path / f"clip.{suffix}")
    assert b"Lavf" in clip.read_bytes()
    clip.write_bytes(clip.read_bytes().replace(b"Lavf", "Café".encode("latin-1")))
    with open_media(clip) as media:
        assert any(tag.startswith("Caf") for tag in media.container.metadata.values())
        assert len(list(media.container.decode(media.video))) == 8


@pytest.mark.parametrize("name", ["%d.png", "file:1.png"])
def test_open_media_reads_no_file_name_as_a_pattern_or_protocol(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Image.new("RGB", (32, 32)).save("1.png")
    Image.new("RGB", (16, 16)).save(name)
    with open_media(name) as media:
        assert [frame.width for frame in media.container.decode(media.video)] == [16]


@pytest.mark.parametrize("playlist", [
    "ffconcat version 1.0\nfile real.ts\n",
    "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:0.8,\nreal.ts\n#EXT-X-ENDLIST\n",
])  # fmt: skip
@pytest.mark.parametrize("name", ["clip.mp4", "clip.m3u8"])
def test_open_media_rejects_playlists(tmp_path, playlist, name):
    write_talking_clip(tmp_path / "real.ts")
    (tmp_path / name).write_text(playlist)
    with pytest.raises(MediaError), open_media(tmp_path / name):
        pass


@pytest.mark.parametrize("modality", ["audio", "face"])
def test_corrupted_files_do_not_affect_extraction_of_other_files(params, tmp_path, modality):
    rng = np.random.default_rng(0)
    rows = []
    for suffix in ("mp4", "mkv", "ts", "avi", "flv"):
        intact_content = write_talking_clip(tmp_path / f"intact.{suffix}", seconds=0.5).read_bytes()
        for number in range(5):
            content = np.frombuffer(intact_content, np.uint8).copy()
            content[rng.integers(len(content), size=30)] = rng.integers(256, size=30)
            truncated_size = rng.integers(len(content)) if number < 2 else None
            path = tmp_path / f"{number}.{suffix}"
            path.write_bytes(content[:truncated_size])
            rows.append({"media": path})
    table = extract_feature_table([*rows, {"media": tmp_path / "intact.mp4"}], modality, params())
    assert table.status.iloc[-1] == "ok"
    assert "unreadable" in set(table.status)
    assert (table.vector.notna() == (table.status == "ok")).all()
    assert np.isfinite(np.stack(table.vector.dropna())).all()
