"""Tests of reading a manifest: file formats, error messages and drawn splits."""

import csv
import datetime
import io
from collections import Counter

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from merc.config.resolved import load_params
from merc.corpora.corpus import MAX_DIALOGUE_UTTERANCES, Utterance
from merc.corpora.times import parse_time
from merc.errors import UserError

HEADER = [
    "id",
    "dialogue",
    "speaker",
    "start",
    "end",
    "text",
    "media",
    "face_region",
    "label",
    "split",
]
ROWS = [
    ["007", "1", "Host", "0", "1.5", 'Well, "no"; café.', "clips/a b.mp4", "left", "joy", "train"],
    ["1e5", "1", "Guest", "62.25", "3700", "NA", "clips/a b.mp4", "", "", "train"],
    ["-x", "01", "", "", "", "=1+1\nnext line ", "", "", "None", "dev"],
]


def format_csv(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


def create_table(**replaced_columns):
    """Return HEADER and ROWS, with the values of `replaced_columns` substituted."""
    rows = [list(row) for row in ROWS]
    for column, values in replaced_columns.items():
        for row, value in zip(rows, values, strict=True):
            row[HEADER.index(column)] = value
    return [HEADER, *rows]


def create_csv(**replaced_columns):
    return format_csv(create_table(**replaced_columns))


def read_corpus(path, content=None, *overrides):
    """Read the manifest at `path`, after writing `content` to it unless that is None."""
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    settings = load_params([f"data.root={path}", "data.corpus=custom", *overrides], None)
    return settings.extraction.corpus


def create_expected_utterances(directory):
    media = str(directory / "clips/a b.mp4")
    return [
        Utterance(
            id="007",
            dialogue="1",
            speaker="Host",
            start=0,
            end=1.5,
            text='Well, "no"; café.',
            media=media,
            face_region="left",
            label="joy",
            split="train",
        ),
        Utterance("1e5", "1", "Guest", 62.25, 3700, "NA", media, split="train"),
        Utterance("-x", "01", text="=1+1\nnext line ", label="None", split="dev"),
    ]


STANDARD_CSV = create_csv()
CSV_VARIANTS = {
    "clean": STANDARD_CSV,
    "semicolons and decimal commas": format_csv(
        create_table(start=["0", "62,25", ""], end=["1,5", "3.700,0", ""]), delimiter=";"
    ),
    "tabs": format_csv(create_table(), delimiter="\t"),
    "pipes, all quoted": format_csv(create_table(), delimiter="|", quoting=csv.QUOTE_ALL),
    "utf-8 with a byte-order mark": STANDARD_CSV.encode("utf-8-sig"),
    "utf-16 from Excel": format_csv(create_table(), delimiter="\t").encode("utf-16"),
    "old Mac line ends": format_csv(create_table(), lineterminator="\r", quoting=csv.QUOTE_ALL),
    "header case": format_csv([[f"{name.replace('_', ' ').title()} " for name in HEADER], *ROWS]),
    "title rows": 'sep=,\n"Dialogue study, round 2\n\n,,,\n' + STANDARD_CSV,
    "empty rows and columns": format_csv(
        [["", *row, "", ""] for row in [HEADER, [], ROWS[0], [" "], *ROWS[1:], []]]
    ),
    "concatenated files": format_csv([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "timestamps": create_csv(start=["00:00:00,000", "1:02.25", ""], end=["1.5 s", "1:01:40", ""]),
    "split aliases": create_csv(split=["Training", "", " VALID"]),
    "Windows paths": create_csv(media=["clips\\a b.mp4", ".\\clips\\a b.mp4", ""]),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_the_same_utterances(tmp_path, variant):
    corpus = read_corpus(tmp_path / "manifest.csv", CSV_VARIANTS[variant])
    assert corpus.utterances == create_expected_utterances(tmp_path)
    assert corpus.labels == ["joy", "None"]


def test_workbook_with_typed_cells_on_its_second_sheet_is_read(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet()
    for row in [
        ["My study"],
        [],
        *create_table(
            dialogue=[1, 1, "01"],
            start=[0, datetime.time(0, 1, 2, 250_000), None],
            end=[1.5, datetime.timedelta(seconds=3700), None],
        ),
    ]:
        sheet.append(row)
    sheet["F6"].data_type = "s"
    sheet.merge_cells("B4:B5")
    workbook.save(tmp_path / "Manifest.XLSX")
    assert read_corpus(tmp_path).utterances == create_expected_utterances(tmp_path)


def test_parquet_manifest_is_read_and_round_trips(tmp_path):
    table = pd.DataFrame(ROWS, columns=HEADER).replace("", None)
    table.astype({"start": float, "end": float}).to_parquet(tmp_path / "typed.parquet")
    corpus = read_corpus(tmp_path / "typed.parquet")
    corpus.write(tmp_path / "out")
    assert corpus.utterances == create_expected_utterances(tmp_path)
    assert read_corpus(tmp_path / "out/manifest.parquet").utterances == create_expected_utterances(
        tmp_path
    )


NON_BLANK_TEXT = st.text(
    st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1
).filter(str.strip)


@given(NON_BLANK_TEXT, NON_BLANK_TEXT, st.sampled_from(",;\t"))
def test_text_and_ids_are_preserved_verbatim(tmp_path_factory, utterance_id, text, separator):
    content = format_csv(
        [["dialogue", "id", "text"], ["d", utterance_id, text]], delimiter=separator
    )
    (utterance,) = read_corpus(tmp_path_factory.getbasetemp() / "typed.csv", content).utterances
    assert (utterance.id, utterance.text) == (utterance_id, text)


@given(st.integers(0, 10**8), st.sampled_from(".,"))
def test_parse_time_gives_the_same_value_for_every_format(milliseconds, decimal_mark):
    seconds, remainder = divmod(milliseconds, 1000)
    fraction = f"{decimal_mark}{remainder:03}"
    spellings = [
        f"{seconds}",
        f"{seconds // 60}:{seconds % 60:02}",
        f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}",
    ]
    assert {parse_time(spelling + fraction) for spelling in spellings} == {milliseconds / 1000}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (create_csv(start=["0", "soon", ""]), "row 3: start is 'soon'"),
        (create_csv(start=["-1", "1", ""]), "row 2: start is '-1'"),
        (create_csv(start=["0", "nan", ""]), "row 3: start is 'nan'"),
        (create_csv(start=["0", "00:01:02:12", ""]), "row 3: start is '00:01:02:12'"),
        (create_csv(end=["1.5", "3,700", ""]), "row 3: end is '3,700'.*ambiguous"),
        (create_csv(end=["1.5", "60", ""]), "row 3: it ends at 60 s, before its start"),
        (create_csv(id=["a", "b", "a"]), "row 4: the id 'a' is also in row 2"),
        (
            create_csv(split=["train", "test", "dev"]),
            "row 3: dialogue '1' is in both train and test",
        ),
        (create_csv(split=["train", "train", ""]), "row 4: dialogue '01' has no split"),
        (create_csv(split=["trian", "", ""]), "row 2: split is 'trian'"),
        (create_csv(dialogue=["1", "", "2"]), "row 3: dialogue is empty"),
        (create_csv(face_region=["10 20 300 200", "", ""]), "row 2: face_region.*fractions"),
        ("dialogue,text\nd,Well, no\n", "row 2: it has 3 cells under 2 columns"),
        ('dialogue,text\nd,"Open\nd,Next\n', "row 2: a quotation mark"),
        ("dialogue,text\nd,Hi\nChecked: 1\n", "row 3: it contains only"),
        ("dialogue,text\nd,Hi\nd,café\n".encode("cp1252"), "row 3: this is not UTF-8"),
        ("dialogue,text,Text\nd,a,b\n", "'text' occurs twice"),
        ("dialogue,utterance\nd,Hi\n", "neither text nor media"),
        ("scene,text\nd,Hi\n", "column dialogue. The columns found are: scene, text"),
        ("dialogue,text\n", "no rows"),
        ("", "no header"),
    ],
)
def test_invalid_manifest_error_names_the_file_row_and_reason(tmp_path, content, message):
    with pytest.raises(UserError, match=rf"bad\.csv.*{message}"):
        read_corpus(tmp_path / "bad.csv", content)


def test_labels_and_speakers_are_case_insensitive(tmp_path):
    corpus = read_corpus(
        tmp_path / "m.csv",
        "dialogue, speaker, text, label\nd, Host, a, Joy\nd, HOST, b, joy \nd, Host, c, joy\n",
    )
    assert [(row.id, row.speaker, row.text, row.label) for row in corpus.utterances] == [
        (f"d_{index}", "Host", text, "joy") for index, text in enumerate("abc")
    ]


def draw_splits(tmp_path, names, *overrides, split=""):
    rows = [[name, "Hi", label, split] for label in ("a", "") for name in names]
    corpus = read_corpus(
        tmp_path / "m.csv", format_csv([["dialogue", "text", "label", "split"], *rows]), *overrides
    )
    assert len({(row.dialogue, row.split) for row in corpus.utterances}) == len(names)
    return {row.dialogue: row.split for row in corpus.utterances}


def test_missing_splits_are_drawn_by_dialogue_and_are_reproducible(tmp_path):
    names = [f"d{index}" for index in range(50)]
    splits = draw_splits(tmp_path, names)
    assert Counter(splits.values()) == {"train": 35, "dev": 5, "test": 10}
    assert draw_splits(tmp_path, names[::-1]) == splits
    assert draw_splits(tmp_path, names, "data.split_seed=1") != splits
    assert len(splits.items() - draw_splits(tmp_path, [*names, "one more"]).items()) <= 2
    assert sorted(draw_splits(tmp_path, names[:3]).values()) == ["dev", "test", "train"]
    assert Counter(draw_splits(tmp_path, names, split="train").values()) == {"train": 45, "dev": 5}


def test_dialogue_over_the_length_limit_is_rejected(tmp_path):
    with pytest.raises(UserError, match="3,001 utterances"):
        read_corpus(
            tmp_path / "m.csv", "dialogue,text\n" + "d,Hi\n" * (MAX_DIALOGUE_UTTERANCES + 1)
        )
