"""Tests the conversion of a vector column to a matrix."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from merc.artifacts.features import Feature, Status, Vectors, build_feature_table


@given(st.lists(st.lists(st.booleans(), max_size=5), min_size=1).filter(any), st.data())
def test_vector_column_converts_to_matrix_and_mask(chunks, data):
    rng = np.random.default_rng(0)

    def make_feature(present):
        return Feature.from_vector(rng.normal(size=3)) if present else Feature(Status.NO_FACE)

    table = pa.concat_tables(
        build_feature_table(list(map(make_feature, chunk)), "face") for chunk in chunks
    )
    row_indices = np.array(data.draw(st.lists(st.integers(0, len(table) - 1))), int)
    vectors = Vectors.from_column(table["vector"].take(row_indices), {})
    expected = [table["vector"][row].as_py() for row in row_indices]
    assert vectors.present.tolist() == [vector is not None for vector in expected]
    assert vectors.values[vectors.present].tolist() == list(filter(None, expected))
    assert not vectors.values[~vectors.present].any()
