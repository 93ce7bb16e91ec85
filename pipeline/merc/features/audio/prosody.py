"""Audio extractor for seven Praat measures of duration, intensity, pitch and voice quality."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from merc.artifacts.features import GAIN_DIMENSIONS_KEY
from merc.features.audio.extractor import SoundExtractor
from merc.media.audio import SAMPLE_RATE

# Named and defined as in the published measurements of MELD (Wu et al. 2024).
MEASURES = (
    "duration",
    "avg_intensity",
    "intensity_variation",
    "avg_pitch",
    "pitch_std",
    "pitch_range",
    "mean_hnr",
)
INTENSITY_INDEX = MEASURES.index("avg_intensity")
PITCH_INDEX = MEASURES.index("avg_pitch")
INTENSITY_RANGE_DB = 60  # Praat reports -300 dB for the digital silence of a noise gate
UNVOICED_HARMONICITY_DB = -200
UNIT_LOUDNESS_DB = 74.6  # intensity of speech whose openSMILE loudness is about 1
LOUDNESS_EXPONENT = 0.3


class Prosody(SoundExtractor):
    """Computes MEASURES with Praat."""

    libraries = (*SoundExtractor.libraries, "praat-parselmouth")

    def describe(self) -> dict[str, Any]:
        return {
            "extractor": "prosody",
            "columns": list(MEASURES),
            GAIN_DIMENSIONS_KEY: [INTENSITY_INDEX],
        }

    def vector(self, samples: np.ndarray) -> list[float] | None:
        """Return the values of MEASURES, or None if no frame is voiced."""
        import parselmouth

        audio = parselmouth.Sound(samples.astype(float), SAMPLE_RATE)
        pitch = audio.to_pitch().selected_array["frequency"]
        pitch = pitch[pitch > 0]
        harmonicity = audio.to_harmonicity().values
        harmonicity = harmonicity[harmonicity > UNVOICED_HARMONICITY_DB]
        if not pitch.size or not harmonicity.size:
            return None
        intensity = audio.to_intensity()
        intensity_contour = intensity.values.clip(intensity.values.max() - INTENSITY_RANGE_DB)
        return [
            audio.duration,
            intensity.get_average(),
            intensity_contour.std(),
            pitch.mean(),
            pitch.std(),
            np.ptp(pitch),
            harmonicity.mean(),
        ]

    def get_pitch_and_loudness(self, vector: Sequence[float]) -> tuple[float | None, float | None]:
        relative_power = 10 ** ((vector[INTENSITY_INDEX] - UNIT_LOUDNESS_DB) / 10)
        return vector[PITCH_INDEX], relative_power**LOUDNESS_EXPONENT
