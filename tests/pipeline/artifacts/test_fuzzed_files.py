"""A damaged npz or Parquet file gives a UserError that names it. MERC_FUZZ_COUNT adds cases."""

import io
import os
import random
import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import merc
from merc.artifacts.cache import FeatureCache
from merc.artifacts.features import Feature
from merc.errors import UserError
from merc.training.dataset import load_dataset
from tests.support.extraction import write_manifest
from tests.support.synthetic_features import write_synthetic_features

FLIP_COUNT = int(os.environ.get("MERC_FUZZ_COUNT", "60"))
IDS = [f"u{row}" for row in range(6)]
VALUES = np.random.default_rng(0).normal(size=(6, 3))
FRAME = pd.DataFrame(VALUES, pd.Index(IDS, name="id"), ["pitch", "energy", "rate"])


def serialize_table(table):
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def serialize_arrays(save=np.savez, **arrays):
    buffer = io.BytesIO()
    save(buffer, **arrays)
    return buffer.getvalue()


def generate_damaged_contents(content):
    """Yield foreign content, truncations, flipped bits, and each column removed or retyped."""
    generator = random.Random(0)
    yield from [b"", b"id,x\nu0,1\n", generator.randbytes(200), serialize_arrays()]
    yield serialize_arrays(a=np.array(["x", "y"]), b=np.array(["z", "z"]))
    yield serialize_table(pa.table({}))
    yield serialize_table(pa.table({"x": [{"a": 1}]}))
    yield serialize_table(pa.table({"id": ["u0", "u1"], "vector": [[[1], [2, 3]], [[1], [2]]]}))
    for _ in range(FLIP_COUNT // 10):
        yield content[: generator.randrange(len(content))]
    for _ in range(FLIP_COUNT):
        damaged = bytearray(content)
        damaged[generator.randrange(len(content))] ^= 1 << generator.randrange(8)
        yield bytes(damaged)
    if content.startswith(b"PAR1"):
        table = pq.read_table(io.BytesIO(content))
        for index, name in enumerate(table.column_names):
            yield serialize_table(table.remove_column(index))
            yield serialize_table(table.set_column(index, name, pa.array(range(len(table)))))


def fuzz_file(path, read, has_checksums):
    """Assert that `read` raises a UserError that names `path`, or returns the intact result."""
    expected = read()
    error_count = 0
    for content in generate_damaged_contents(path.read_bytes()):
        path.write_bytes(content)
        try:
            result = read()
        except UserError as error:
            assert path.name in str(error)
            error_count += 1
        else:
            assert result == expected or not has_checksums
    return error_count


VECTOR_FILES = {
    "matrix.npz": serialize_arrays(ids=IDS, vectors=VALUES),
    "compressed.npz": serialize_arrays(np.savez_compressed, ids=IDS, vectors=VALUES),
    "columns.parquet": FRAME.to_parquet(),
    "lists.parquet": pd.DataFrame({"id": IDS, "vector": list(VALUES)}).to_parquet(),
}


@pytest.mark.parametrize("name", VECTOR_FILES)
def test_damaged_vector_table_is_named(tmp_path, params, name):
    path = tmp_path / name
    path.write_bytes(VECTOR_FILES[name])
    manifest = write_manifest(tmp_path / "m.csv", [{"id": row_id} for row_id in IDS])
    table = f"audio={{extractor: table, table: {path}}}"
    extraction = params("data.corpus=custom", f"data.root={manifest}", table).extraction

    def read_vectors():
        return extraction.load_precomputed_table("audio")[0].to_pylist()

    assert fuzz_file(path, read_vectors, has_checksums=path.suffix == ".npz") > 10


def test_damaged_manifest_is_named(tmp_path, params):
    path = tmp_path / "corpus.parquet"
    pd.DataFrame({"dialogue": IDS, "text": "Hi", "start": 1.5, "split": "dev"}).to_parquet(path)
    settings = params("data.corpus=custom", f"data.root={path}")
    assert (
        fuzz_file(path, lambda: settings.merge_values({}).extraction.corpus, has_checksums=False)
        > 10
    )


@pytest.mark.parametrize("name", ["manifest.parquet", "audio.parquet"])
def test_damaged_extract_directory_is_named(tmp_path, name):
    directory = write_synthetic_features(tmp_path, lengths=[2] * 5)

    def read_directory():
        features = merc.load_features(directory)
        data = load_dataset(directory, ["train"], ["audio"])
        vectors = data.vectors["audio"]
        table = features.table().drop(columns="audio_channel", errors="ignore")  # it is optional
        return table.to_json(), features.labels, vectors.values.tolist(), vectors.extractor_metadata

    assert fuzz_file(directory / name, read_directory, has_checksums=True) > 10


def test_table_from_another_extract_directory_is_named(tmp_path):
    directory = write_synthetic_features(tmp_path / "a", lengths=[2] * 5)
    other_directory = write_synthetic_features(tmp_path / "b", lengths=[5] * 2)
    shutil.copy(other_directory / "audio.parquet", directory)
    with pytest.raises(UserError, match=r"audio\.parquet does not have the rows"):
        merc.load_features(directory).table()


def test_vector_shortened_by_a_damaged_page_header_is_recomputed(tmp_path):
    cache = FeatureCache(tmp_path, "fingerprint", "audio")
    cache.add(dict(zip(IDS, map(Feature.from_vector, VALUES), strict=True)))
    (path,) = cache.directory.iterdir()
    content = bytearray(path.read_bytes())
    page_offset = pq.read_metadata(path).row_group(0).column(2).data_page_offset
    # Thrift writes the page's count of 18 values as the field tag 0x15 and the zigzag integer 36.
    content[content.index(bytes([0x15, 36]), page_offset) + 1] = 32
    path.write_bytes(content)
    assert cache.list_keys() == set()


def test_damaged_cache_shard_is_recomputed(tmp_path):
    cache = FeatureCache(tmp_path, "fingerprint", "audio")
    features = dict(zip(IDS, map(Feature.from_vector, VALUES), strict=True))
    cache.add(features)
    (path,) = cache.directory.iterdir()

    def read_or_recompute():
        cached_keys = cache.list_keys()
        cache.add({key: feature for key, feature in features.items() if key not in cached_keys})
        return [table.to_pylist() for table in cache.find(set(IDS))]

    assert fuzz_file(path, read_or_recompute, has_checksums=True) == 0
