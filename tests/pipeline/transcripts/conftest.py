import shutil

import pytest

from merc.media.recording import Recording
from merc.speech.discovery import find_transcript
from tests.support.media import synthesize_voice, write_media


@pytest.fixture(scope="session")
def audio_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("audio") / "audio.wav"
    return write_media(path, waveform=synthesize_voice(20), audio_codec="pcm_s16le")


@pytest.fixture
def load_transcript(tmp_path, params, audio_file):
    """Return a function that writes `files` beside a recording and finds its transcript.

    Whisper's model does not exist, so a recording without a transcript raises a UserError.
    """

    def load(files, media_name="talk.wav", transcript=None):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        recording = Recording.open(shutil.copy(audio_file, tmp_path / media_name), tmp_path)
        config = params(f"speech.model={tmp_path / 'no_whisper'}").transcription_config
        return find_transcript(recording, transcript, None, config)

    return load
