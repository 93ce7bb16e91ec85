"""Tests of `data.columns`, and of corpora that have one file per split."""

import pytest

from merc.errors import UserError
from tests.support.commands import call_cli
from tests.support.corpora import write_csv

HEADER = ["Utterance", "Speaker", "Emotion", "Scene_ID", "Utterance_ID", "Season", "Episode"]
COLUMN_OVERRIDE = (
    "data.columns={text: Utterance, label: Emotion, dialogue: [Season, Episode, Scene_ID]}"
)


def create_table(*episodes):
    """Return a header and one scene of two utterances for each episode."""
    rows = [
        [f"Line {episode}.{turn}", "AB"[turn], ["Mad", "Sad"][turn], 7, turn, 1.0, episode]
        for episode in episodes
        for turn in (0, 1)
    ]
    return [HEADER, *rows]


@pytest.fixture
def read_corpus(params, tmp_path):
    def write_and_read(tables, *overrides, root="show_{split}.csv"):
        for file_name, rows in tables.items():
            write_csv(tmp_path / file_name, rows)
        settings = params(
            f"data.root={tmp_path / root}", "data.corpus=custom", COLUMN_OVERRIDE, *overrides
        )
        return settings.extraction.corpus

    return write_and_read


def test_split_placeholder_matches_split_aliases(read_corpus, tmp_path):
    tables = {
        "show_train.csv": create_table(1),
        "show_Valid.csv": create_table(2),
        "show_test.csv": create_table(3),
    }
    corpus = read_corpus(tables, "data.columns.media='{split}/e{Episode}_{utterance id}.mp4'")
    actual = [
        (row.id, row.speaker, row.text, row.label, row.split, row.media)
        for row in corpus.utterances[1:3]
    ]
    assert actual == [
        ("1_1_7_1", "B", "Line 1.1", "Sad", "train", f"{tmp_path}/train/e1_1.mp4"),
        ("1_2_7_0", "A", "Line 2.0", "Mad", "dev", f"{tmp_path}/dev/e2_0.mp4"),
    ]
    assert corpus.warnings == []


def test_split_without_a_file_is_drawn_from_train(read_corpus):
    corpus = read_corpus(
        {"train/a.csv": create_table(1, 2, 3), "test/a.csv": create_table(4)}, root="{split}/a.csv"
    )
    assert sorted(row.split for row in corpus.utterances[:6]) == ["dev"] * 2 + ["train"] * 4
    assert [row.split for row in corpus.utterances[6:]] == ["test"] * 2


def test_reused_dialogue_names_get_a_split_prefix_unless_the_recording_is_shared(read_corpus):
    tables = {"show_train.csv": create_table(1), "show_dev.csv": create_table(2)}
    corpus = read_corpus(tables, "data.columns.dialogue=Scene_ID")
    assert [row.id for row in corpus.utterances] == ["train_7_0", "train_7_1", "dev_7_0", "dev_7_1"]
    by_episode = read_corpus(tables, "data.columns.dialogue=Scene_ID", "data.split_by=Episode")
    assert by_episode.utterances == corpus.utterances
    with pytest.raises(UserError, match=r"show_dev.csv, row 2: .* also in row 2 of .*show_train"):
        read_corpus(tables, "data.columns.dialogue=Scene_ID", "data.columns.media='{Scene_ID}.mp4'")


@pytest.mark.parametrize(("override", "message"), [
    ("data.columns.speaker=Who", "train.csv: .* column who. .* found are: Utterance, Speaker, "),
    ("data.columns=null", "column dialogue. .* Episode. Map your column names in data.columns"),
    ("data.columns.words=Utterance", "'words' is not a manifest column: id, dialogue"),
    ("data.columns.id=[Season, Utterance_ID]", "train.csv, row 6: the id '1_0' is also in row 4"),
    ("data.root=nowhere/{split}.csv", "does not exist for any of: train"),
    ("data.split_by=Actor", "not a column. .* are: dialogue, speaker, utterance, emotion"),
])  # fmt: skip
def test_invalid_column_setting_is_rejected(read_corpus, override, message):
    with pytest.raises(UserError, match=message):
        read_corpus(
            {"show_train.csv": [["The show, as downloaded"], [], *create_table(1, 2)]}, override
        )


def test_two_files_for_one_split_are_rejected(read_corpus):
    with pytest.raises(UserError, match=r"both .*show_dev.csv and .*show_val.csv"):
        read_corpus({"show_dev.csv": create_table(1), "show_val.csv": create_table(2)})


def test_column_map_on_meld_files_equals_the_meld_reader(real_data, params):
    by_columns = params(
        "data.corpus=custom",
        f"data.root={real_data}/meld/{{split}}_sent_emo.csv",
        "data.columns={text: Utterance, label: Emotion, dialogue: 'dia{Dialogue_ID}'}",
        "data.columns.id='dia{Dialogue_ID}_utt{Utterance_ID}'",
    )
    by_reader = params("data.corpus=meld", f"data.root={real_data}/meld", "data.modalities=[text]")

    def read_fields(settings):
        utterances = settings.extraction.corpus.utterances
        return [(row.id, row.dialogue, row.text, row.label, row.split) for row in utterances]

    assert read_fields(by_columns) == read_fields(by_reader)


def test_check_recommends_folds_for_a_small_test_split(tmp_path, tiny_roberta):
    path = tmp_path / "show.csv"
    write_csv(path, create_table(*range(20)))
    command = ["check", path, f"--set={COLUMN_OVERRIDE}", f"--set=text.model={tiny_roberta}"]
    assert "8 test utterances can be off by 35 points. Set data.folds=5" in call_cli(*command)
    output_with_folds = call_cli(*command, "--set=data.folds=5")
    assert "fold 5, labelled: 28 train, 4 dev, 8 test" in output_with_folds
    assert "Set data.folds" not in output_with_folds
