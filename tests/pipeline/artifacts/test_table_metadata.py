"""The typed records of table headers read and write the keys that released versions store."""

from pathlib import Path

import pytest

from merc.artifacts.table_metadata import FeatureTableMetadata, ManifestMetadata
from merc.io.tables import read_table
from merc.settings import MODALITIES

PIPELINE_TESTS_DIRECTORY = Path(__file__).parents[1]
MANIFEST_HEADER = {"corpus": "meld", "labels": ["joy", "anger"], "task": None, "notice": None}
FEATURE_HEADER = {"extractor": {"model": "bert"}, "fingerprint": "f1"}


@pytest.mark.parametrize("header", [
    MANIFEST_HEADER,
    MANIFEST_HEADER | {"settings": {}},
    MANIFEST_HEADER | {"task": "emotion", "notice": "A.", "settings": {"folds": 5}, "folds": 5},
])  # fmt: skip
def test_manifest_header_round_trips(header):
    assert ManifestMetadata.from_header(header).to_header() == header


@pytest.mark.parametrize("header", [
    {"extractor": None, "fingerprint": None},
    FEATURE_HEADER,
    FEATURE_HEADER | {"precision": "float32", "media": "m1", "audio": "a1"},
    FEATURE_HEADER | {"by_fold": [{"encoder": "fold1"}, {"encoder": "fold2"}]},
])  # fmt: skip
def test_feature_table_header_round_trips(header):
    assert FeatureTableMetadata.from_header(header).to_header() == header


@pytest.mark.parametrize("directory", ["artifacts/version_1", "training/stacked_0_4_0"])
@pytest.mark.parametrize("name", ["manifest", *MODALITIES])
def test_released_header_round_trips(directory, name):
    _, header = read_table(PIPELINE_TESTS_DIRECTORY / directory / f"features/{name}.parquet", [])
    del header["format_version"]
    metadata_class = ManifestMetadata if name == "manifest" else FeatureTableMetadata
    assert metadata_class.from_header(header).to_header() == header


def test_feature_table_header_requires_only_the_extractor():
    assert FeatureTableMetadata.from_header({"extractor": None}) == FeatureTableMetadata()
