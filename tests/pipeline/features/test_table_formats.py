"""Vector tables that are easy to misread give the right vectors, or an error with the cause."""

from pathlib import Path

import pandas as pd
import pytest

from merc.errors import UserError
from tests.support.vector_tables import extract_vectors

CASES = Path(__file__).parents[2] / "cases"


@pytest.fixture
def read_vectors(tmp_path, params):
    def read_vectors(table, ids=("a1", "a2", "a3"), clips=None):
        if isinstance(table, str):
            (tmp_path / "table.csv").write_text(table, "utf-8")
            table = tmp_path / "table.csv"
        rows = [{"id": name, "split": "train"} for name in ids]
        for row, clip in zip(rows, clips or [], strict=False):
            row["media"] = clip
        return list(extract_vectors(tmp_path, params, table, rows).values())

    return read_vectors


def test_r_header_without_row_name_cell_keeps_features_and_drops_label(read_vectors):
    vectors = read_vectors(CASES / "r_write_table.txt")
    assert vectors == [pytest.approx(row) for row in [[100.5, 0.1], [200.5, 0.2], [300.5, 0.3]]]


@pytest.mark.parametrize("content", [
    "pitch\tlabel\na1\t1.5\t7\na2\t2.5\t8\na3\t3.5\t9\n",
    '"id" "pitch" "label"\n"1" "a1" 1.5 7\n"2" "a2" 2.5 8\n"3" "a3" 3.5 9\n',
    '"text" "pitch" "label"\n"a1" "A \\"b\\" c" 1.5 7\n"a2" "d" 2.5 8\n"a3" "e" 3.5 9\n',
    '"pitch";"label"\n"a1";1,5;7\n"a2";2,5;8\n"a3";3,5;9\n',
    "id,pitch,label\na1,1.5,7,\na2,2.5,8,\na3,3.5,9,\n",
])  # fmt: skip
def test_header_one_cell_short_is_aligned_with_its_columns(read_vectors, content):
    assert read_vectors(content) == [[1.5], [2.5], [3.5]]


@pytest.mark.parametrize("table", [
    CASES / "r_rownames.csv",
    CASES / "pandas_index.csv",
    ",recording,pitch\n0,3,300.5\n1,1,100.5\n2,2,200.5\n",
    ",pitch,id\n1,300.5,3\n2,100.5,1\n3,200.5,2\n",
    ",Unnamed: 0,clip,pitch\n0,0,3,300.5\n1,1,1,100.5\n2,2,2,200.5\n",
    "No.,id,pitch\n1,3,300.5\n2,1,100.5\n3,2,200.5\n",
    '"id" "pitch"\n"1" 3 300.5\n"2" 1 100.5\n"3" 2 200.5\n',
    ";pitch;energy\n1;100,5;1\n2;200,5;2\n3;300,5;3\n",
])  # fmt: skip
def test_row_number_is_neither_id_nor_feature(read_vectors, table):
    vectors = read_vectors(table, ids=["1", "2", "3"])
    assert [vector and vector[0] for vector in vectors] == [100.5, 200.5, 300.5]


def test_parquet_row_number_from_reset_index_is_skipped(read_vectors, tmp_path):
    table = pd.DataFrame({"id": [3, 1, 2], "pitch": [3.5, 1.5, 2.5]}).reset_index()
    table.to_parquet(tmp_path / "table.parquet")
    assert read_vectors(tmp_path / "table.parquet", ids=["1", "2", "3"]) == [[1.5], [2.5], [3.5]]


def test_unnamed_numeric_ids_before_integer_feature_are_ids(read_vectors):
    content = ",word_count\n1,2\n2,2\n3,40\n"
    assert read_vectors(content, ids=["1", "2", "3"]) == [[2], [2], [40]]


ANN_CLIPS = ["ann/001.wav", "ann/002.wav"]


@pytest.mark.parametrize(("table", "clips", "expected"), [
    (CASES / "other_directory.csv", ANN_CLIPS, [[100.5], None]),
    ("file,x\nann/001.wav,1\nbo/001.wav,8\nbo/002.wav,9\n", ANN_CLIPS, [[1], None]),
    ("file,x\nann/001.wav,1\nann/002.wav,9\n", ["ann/001.wav", "bo/002.wav"], [[1], None]),
    ("file,x\nann/wav/1.wav,1\nbo/wav/2.wav,9\n", ["ann/v/1.mp4", "ann/2.mp4"], [[1], None]),
    ("file,x\nann/wav/1.wav,1\nbo/wav/1.wav,2\n", ["ann/v/1.mp4", "bo/v/1.mp4"], [[1], [2]]),
    ("file,x\nwav/001.wav,1\nwav/002.wav,2\n", ANN_CLIPS, [[1], [2]]),
    ("file,x\ntrain/1.wav,1\ndev/2.wav,2\n", ["dev/clips/1.mp4", "dev/clips/2.mp4"], [[1], [2]]),
])  # fmt: skip
def test_clip_is_matched_only_in_a_compatible_directory(read_vectors, table, clips, expected):
    assert read_vectors(table, ids=["001", "002"], clips=clips) == expected


@pytest.mark.parametrize(("table", "message"), [
    (CASES / "thousands.csv", "row 2: ms is '1,250'"),
    ('id,ms\na1,980\na2,"1,250"\na3,"12,400"\n', "row 3: ms is '1,250'"),
    ("id;ms;energy\na1;980;0,1\na2;1.250;0,2\na3;12.400;0,3\n", "row 3: ms is '1.250'"),
    ("id;ms\na1;980\na2;1.250\na3;12.400\n", "row 3: ms is '1.250'"),
    ("id,pitch\na1,100,5\na2,200,5\na3,300,5\n", "3 cells under 2 columns"),
])  # fmt: skip
def test_ambiguous_number_is_rejected_with_its_cell(read_vectors, table, message):
    with pytest.raises(UserError, match=rf"\.csv.*{message}"):
        read_vectors(table)


@pytest.mark.parametrize(("cells", "expected"), [
    (["1,250", "980.5", "12,400.5"], [1250, 980.5, 12400.5]),
    (["1,250", "980", "1,250,000"], [1250, 980, 1250000]),
    (["1.250", "980,5", "12.400,5"], [1250, 980.5, 12400.5]),
    (["1 250", "980", "12\u202f400,5"], [1250, 980, 12400.5]),
    (["1'250", "980", "12'400.5"], [1250, 980, 12400.5]),
    (["1,250", "980", "0,5"], [1.25, 980, 0.5]),
    (["-1,5E+3", "2", "0,5"], [-1500, 2, 0.5]),
    (["1.250", "980", "0.5"], [1.25, 980, 0.5]),
])  # fmt: skip
def test_other_cells_of_the_column_resolve_the_separator(read_vectors, cells, expected):
    content = "id;ms\n" + "".join(f"a{row};{cell}\n" for row, cell in enumerate(cells, start=1))
    assert read_vectors(content) == [[value] for value in expected]


@pytest.mark.parametrize("unit", [" ms", "Hz", "%"])
def test_column_with_units_is_rejected_instead_of_dropped(read_vectors, unit):
    content = f"id,x,y\na1,1,5{unit}\na2,2,6{unit}\na3,3,7{unit}\n"
    with pytest.raises(UserError, match=f"row 2: y is '5{unit}', not a number"):
        read_vectors(content)


def test_blank_among_decimal_commas_masks_its_row(read_vectors):
    assert read_vectors("id;x;y\na1;0,5;1\na2;;2\na3;1,25;3\n") == [[0.5, 1], None, [1.25, 3]]


def test_stray_cell_is_rejected_with_its_row(read_vectors):
    with pytest.raises(UserError, match=r"stray_cell\.xlsx, row 1048576: .*stray cell"):
        read_vectors(CASES / "stray_cell.xlsx")
