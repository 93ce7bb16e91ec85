"""Audio extractors for openSMILE's IS10 and eGeMAPS functionals."""

import os
from collections.abc import Sequence
from functools import cache
from typing import Any, ClassVar

import numpy as np

from merc.features.audio.extractor import SoundExtractor
from merc.media.audio import SAMPLE_RATE


@cache
def _load_opensmile(feature_set: str) -> Any:
    """Return this process's `opensmile.Smile` for `feature_set`."""
    import opensmile

    # opensmile encodes its config paths with bytes(path, "ascii"), which fails on non-ASCII paths.
    opensmile.core.lib.bytes = lambda text, _: os.fsencode(text)
    return opensmile.Smile(opensmile.FeatureSet[feature_set], opensmile.FeatureLevel.Functionals)


@cache
def _find_is10_index(feature_name: str) -> int:
    return _load_opensmile(Is10.feature_set).feature_names.index(feature_name)


class OpenSmileExtractor(SoundExtractor):
    """Computes the functionals of one openSMILE feature set."""

    libraries = (*SoundExtractor.libraries, "opensmile")
    feature_set: ClassVar[str]

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"set": self.feature_set, "sample_rate": SAMPLE_RATE}

    def vector(self, samples: np.ndarray) -> np.ndarray:
        return _load_opensmile(self.feature_set)(samples, SAMPLE_RATE)


class Is10(OpenSmileExtractor):
    """The 1,582 features of the INTERSPEECH 2010 Paralinguistic Challenge."""

    feature_set = "IS10"

    def get_pitch_and_loudness(self, vector: Sequence[float]) -> tuple[float | None, float | None]:
        pitch_hz = vector[_find_is10_index("F0final_sma_amean")]
        loudness = vector[_find_is10_index("pcm_loudness_sma_amean")]
        return pitch_hz or None, loudness


class Egemaps(OpenSmileExtractor):
    """The extended Geneva Minimalistic Acoustic Parameter Set: 88 features (Eyben et al. 2016)."""

    feature_set = "eGeMAPSv02"

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"extractor": "egemaps"}
