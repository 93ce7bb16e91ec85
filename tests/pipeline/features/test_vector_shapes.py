"""A plug-in extractor must return one vector."""

import sys

import numpy as np
import pytest

from merc.errors import UserError
from tests.support.extraction import extract_feature_table

PLUG_IN = """
import numpy as np
from merc import SoundExtractor, TextExtractor

class Text(TextExtractor):
    shape: list[int]

    def vector(self, text):
        return np.arange(6).reshape(self.shape)

class Audio(SoundExtractor):
    shape: list[int]

    def vector(self, samples):
        return np.arange(6).reshape(self.shape)
"""


@pytest.fixture
def extract_vector(tmp_path, params, monkeypatch, request):
    (tmp_path / "shaped.py").write_text(PLUG_IN)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    clip = request.path.parents[2] / "cases/two_channels.flac"

    def extract_vector(modality, shape):
        settings = params(f"{modality}={{extractor: 'shaped:{modality.title()}', shape: {shape}}}")
        return extract_feature_table(
            [{"text": "Hi", "media": clip, "end": 3}], modality, settings
        ).vector[0]

    yield extract_vector
    sys.modules.pop("shaped", None)


@pytest.mark.parametrize("modality", ["text", "audio"])
def test_matrix_is_rejected_with_extractor_and_shape(extract_vector, modality):
    message = rf"{modality}\.extractor=shaped:{modality.title()}: .*shape \(2, 3\)"
    with pytest.raises(UserError, match=message):
        extract_vector(modality, [2, 3])


@pytest.mark.parametrize("shape", [[1, 6], [6, 1], [1, 1, 6]])
def test_dimensions_of_size_one_are_removed(extract_vector, shape):
    np.testing.assert_array_equal(extract_vector("text", shape), [0, 1, 2, 3, 4, 5])
