"""The table extractor: file formats, row matching and errors."""

import numpy as np
import pandas as pd
import pytest

import merc
from merc.errors import UserError
from tests.support.commands import call_cli
from tests.support.extraction import write_manifest

VALUES = np.random.default_rng(0).normal(size=(12, 3)).round(4)
IDS = [f"{index:03}" for index in range(12)]
TABLE = pd.DataFrame(VALUES, pd.Index(IDS, name="id"), ["pitch", "energy", "rate"])
SPLITS = ["train"] * 6 + ["dev"] * 4 + ["test"] * 2
CLIP_NAMES = [f"take {index}" for index in range(12)]
WINDOWS_PATHS = [f"C:\\me\\clips\\Take\xa0{index}.WAV" for index in range(12)]


@pytest.fixture
def extract_table(tmp_path, params):
    """Return a function that extracts audio from a table. The clips are named but do not exist."""

    def extract_table(table_path, get_clip_path=lambda index: f"clips/take {index}.mp4"):
        rows = [
            {
                "id": row_id,
                "dialogue": row_id,
                "media": get_clip_path(index),
                "label": "ab"[index % 2],
                "split": SPLITS[index],
            }
            for index, row_id in enumerate(IDS)
        ]
        settings = params("audio.extractor=table", f"audio.table={table_path}")
        manifest = write_manifest(tmp_path / "manifest.csv", rows)
        merc.extract(manifest, tmp_path / "features", modalities="audio", settings=settings)
        return pd.read_parquet(tmp_path / "features/audio.parquet")

    return extract_table


def make_writer(content, encoding="utf-8"):
    return lambda path: path.write_bytes(content.encode(encoding))


WRITERS = {
    "plain.csv": TABLE[::-1].to_csv,
    "german.csv": lambda path: TABLE.to_csv(path, sep=";", decimal=","),
    "unicode.txt": make_writer(TABLE.to_csv(sep="\t"), "utf-16"),
    "titled.csv": make_writer(
        f"Voices of May,,,\n\n{TABLE.to_csv()}\n{TABLE[:1].to_csv()}Total,1,2,3\n"
    ),
    "openface.csv": make_writer(TABLE.to_csv().replace(",", ", ")),
    "no_header.csv": lambda path: TABLE.to_csv(path, header=False),
    "numbered_columns.csv": TABLE.set_axis(range(3), axis=1).assign(label=1).to_csv,
    "numbered_rows.csv": TABLE.set_axis(CLIP_NAMES).reset_index().to_csv,
    "paths.csv": TABLE.set_axis(WINDOWS_PATHS).to_csv,
    "labelled.csv": TABLE.assign(Label=[0, 1] * 6, speaker="Host", empty=None).to_csv,
    "book.xlsx": lambda path: TABLE.to_excel(path, startrow=2),
    "indexed.parquet": TABLE.to_parquet,
    "lists.parquet": pd.DataFrame({"id": IDS, "vector": list(VALUES)}).to_parquet,
    "matrix.npz": lambda path: np.savez(path, features=VALUES, ids=IDS),
    "by_id.npz": lambda path: np.savez(path, **dict(zip(IDS, VALUES, strict=True))),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_file_format_gives_the_same_vectors(extract_table, tmp_path, name):
    WRITERS[name](tmp_path / name)
    vectors = np.stack(extract_table(tmp_path / name).vector)
    np.testing.assert_array_equal(vectors, VALUES.astype("f4"))


def test_blank_zero_and_absent_rows_are_masked_with_a_note(extract_table, tmp_path):
    table = TABLE.astype(object).drop("000")
    table.loc["001"] = 0
    table.loc["002"] = None
    table.loc["003", "rate"] = "--undefined--"
    table.loc["004", "pitch"] = np.inf
    table.to_csv(tmp_path / "voice.csv")
    result = extract_table(tmp_path / "voice.csv")
    assert result.note[:4].tolist() == ["no row", "all zeros", "blank", "rate is blank"]
    assert result.status.tolist() == ["not_in_source"] * 4 + ["not_finite"] + ["ok"] * 7
    assert result.vector[:5].isna().all()


def test_repeated_clip_names_match_only_within_their_split(extract_table, tmp_path):
    def get_clip_path(index):
        split = SPLITS[index]
        return f"{split}/take {index - SPLITS.index(split)}.mp4"

    table = TABLE.set_axis([get_clip_path(index).partition("/")[2] for index in range(12)])
    table[1:6].to_csv(tmp_path / "train.csv")
    table[6:10].iloc[:, ::-1].to_csv(tmp_path / "val.csv")
    table[10:].to_csv(tmp_path / "test.csv")
    result = extract_table(tmp_path / "{split}.csv", get_clip_path)
    assert result.vector[0] is None
    np.testing.assert_array_equal(np.stack(result.vector[1:]), VALUES[1:].astype("f4"))
    with pytest.raises(UserError, match=r"val.csv, row 2: 'take 0.mp4' could be '000' or '006'"):
        extract_table(tmp_path / "val.csv", get_clip_path)


@pytest.mark.parametrize(("name", "write_table", "message"), [
    ("a.csv", make_writer(TABLE.to_csv() + "002,1,2,3"), "a.csv, row 14: '002' is also in row 4"),
    ("a.csv", make_writer("Title\n\n" + TABLE[1:].to_csv() + "000,1,2O,3"),
     "row 15: energy is '2O', not"),
    ("a.csv", TABLE.reset_index(drop=True).to_csv, "names no utterance: .* '0'. .* such as '000'"),
    ("a.csv", make_writer(TABLE[1:].to_csv() + '000,"1,200",2,3'),
     "row 13: pitch is '1,200', beside"),
    ("a.csv", TABLE[:3].to_csv, r"no vector for 9 of 12 .* '003' \(no row\)"),
    ("a.csv", TABLE.assign(name="x")[["name"]].to_csv, "no column of numbers"),
    ("a.csv", make_writer(""), "a.csv"),
    ("a.csv", make_writer("\n000\n001\n"), "no column of numbers"),
    ("a.csv", lambda path: None, "audio.table: there is no file"),
    ("a.npz", lambda path: np.savez(path, ids=np.array(IDS, object), x=VALUES), "reads no pickles"),
    ("a.npz", lambda path: np.savez(path, **{"000": VALUES}), "average over frames"),
    ("a.npz", make_writer("not a zip"), "not an npz file"),
    ("a.parquet", make_writer("not Parquet"), "not a Parquet file"),
])  # fmt: skip
def test_invalid_table_is_rejected(extract_table, tmp_path, name, write_table, message):
    write_table(tmp_path / name)
    with pytest.raises(UserError, match=message):
        extract_table(tmp_path / name)


def test_setting_of_another_extractor_is_rejected(params):
    with pytest.raises(UserError, match=r"face.table is set, which needs face.extractor=table"):
        params("face.table=a.csv")
    with pytest.raises(UserError, match=r"text.finetune is set, which needs text.extractor=transf"):
        params("text.extractor=table", "text.table=a.csv", "text.finetune=true")


def test_table_with_coinciding_rows_trains_but_cannot_predict_recordings(extract_table, tmp_path):
    TABLE.assign(pitch=[*range(1, 11), 1, 2], energy=1, rate=0.5).to_csv(tmp_path / "voice.csv")
    extract_table(tmp_path / "voice.csv")
    call_cli("train", tmp_path / "features", "--out", tmp_path / "runs", "--model=mlp", "--seeds=1")
    assert "test" in merc.evaluate(tmp_path / "runs", tmp_path / "report")["mlp"]
    with pytest.raises(UserError, match=r"not from the extractor that audio.extractor names"):
        merc.extract(tmp_path / "features", tmp_path / "b", settings={"audio.extractor": "egemaps"})
    with pytest.raises(UserError, match="audio features that merc did not extract"):
        merc.load(tmp_path / "runs")


def test_meld_measures_are_matched_to_their_utterances(real_data, params, tmp_path):
    directory = real_data / "meld_measures"
    file_suffixes = {"audio": "voice", "face": "face"}
    overrides = [
        f"{modality}={{extractor: table, table: '{directory}/{{split}}_{suffix}.csv'}}"
        for modality, suffix in file_suffixes.items()
    ]
    features = merc.extract(
        real_data / "meld", tmp_path, modalities=list(file_suffixes), settings=params(*overrides)
    )
    table = features.table().set_index("id")
    for modality, suffix in file_suffixes.items():
        frames = []
        for split in set(SPLITS):
            frame = pd.read_csv(directory / f"{split}_{suffix}.csv", index_col=0)
            frame.index = [f"{split}_{name.removesuffix('.wav')}" for name in frame.index]
            frames.append(frame)
        expected = pd.concat(frames).reindex(table.index).dropna()
        expected = expected[expected.any(axis=1)]
        vectors = table[f"{modality}_vector"].dropna()
        assert vectors.index.equals(expected.index)
        np.testing.assert_allclose(np.stack(vectors), expected, rtol=1e-6)
