"""Speech from espeak-ng, with pitch, rate and loudness set by the emotion."""

import io
import subprocess
import wave
from dataclasses import dataclass
from xml.sax.saxutils import escape

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 22_050  # espeak-ng's own
SHORTEST, LONGEST = 1.2, 2.2  # seconds
VOICES = ("en-us+m3", "en+m1", "en-us+m7", "en-us+f2", "en+f3", "en-us+f4")

Samples = NDArray[np.float32]


@dataclass(frozen=True)
class Prosody:
    pitch: int  # espeak-ng's scale, 0..99
    pitch_range: int  # percent of the voice's own
    words_per_minute: int
    level: float  # RMS, as a share of full scale
    strain: float  # soft clipping, which brightens the voice as shouting does


PROSODY = {
    "neutral": Prosody(46, 80, 165, 0.055, 0.3),
    "joy": Prosody(78, 170, 178, 0.085, 0.6),
    "sadness": Prosody(26, 30, 138, 0.028, 0.1),
    "anger": Prosody(52, 130, 192, 0.130, 2.5),
}


def speak(text: str, voice: str, emotion: str, rng: np.random.Generator) -> Samples:
    prosody = PROSODY[emotion]
    pitch = prosody.pitch + rng.normal(0, 4)
    rate = prosody.words_per_minute * rng.uniform(0.94, 1.06)
    markup = f'<prosody range="{prosody.pitch_range}%">{escape(text)}</prosody>'
    samples = _synthesise(markup, voice, pitch, rate)
    seconds = len(samples) / SAMPLE_RATE
    if not SHORTEST <= seconds <= LONGEST:
        rate *= seconds / np.clip(seconds, SHORTEST + 0.05, LONGEST - 0.05)
        samples = _synthesise(markup, voice, pitch, rate)
    samples = np.tanh(prosody.strain * samples / np.abs(samples).max())
    level = prosody.level * rng.lognormal(0, 0.12)
    return np.asarray(samples * level / np.sqrt(np.mean(samples**2)), np.float32)


def _synthesise(markup: str, voice: str, pitch: float, rate: float) -> Samples:
    options = ["-v", voice, "-p", f"{pitch:.0f}", "-s", f"{rate:.0f}", "-a", "70"]
    output = subprocess.run(
        ["espeak-ng", "-m", "--stdout", *options, markup], capture_output=True, check=True
    ).stdout
    with wave.open(io.BytesIO(output)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    # Trimmed, so that the manifest's times are those of the speech itself.
    audible = np.flatnonzero(np.abs(samples) > 0.005)
    return np.asarray(samples[audible[0] : audible[-1] + 1], np.float32)
