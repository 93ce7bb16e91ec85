"""Ambiguous manifests are either parsed correctly or rejected with the reason."""

import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from merc.config.resolved import load_params
from merc.errors import UserError
from merc.io.spreadsheets import to_csv

TIMED_HEADER = "dialogue,start,end,text,media\n"


def read_corpus(directory, content):
    path = directory / "m.csv"
    path.write_bytes(content.encode())
    return load_params([f"data.root={path}", "data.corpus=custom"], None).extraction.corpus


def read_labels(directory, *labels):
    """Return the parsed label of each row, and the class names."""
    rows = [["d", "Hi", label] for label in labels]
    corpus = read_corpus(directory, to_csv([["dialogue", "text", "label"], *rows]))
    return [row.label for row in corpus.utterances], corpus.labels


@given(st.permutations(range(5)), st.sampled_from(["a.mp4", ""]))
def test_rows_are_sorted_by_start_time(tmp_path_factory, order, media):
    rows = "".join(f"d,{2 * turn},{2 * turn + 1},Line {turn},{media}\n" for turn in order)
    utterances = read_corpus(tmp_path_factory.getbasetemp(), TIMED_HEADER + rows).utterances
    expected = [(f"d_{turn}", f"Line {turn}") for turn in range(5)]
    assert [(row.id, row.text) for row in utterances] == expected


def test_rows_with_separate_clips_keep_their_order(tmp_path):
    utterances = read_corpus(
        tmp_path, f"{TIMED_HEADER}d,0.5,1,One,1.mp4\nd,0.1,1,Two,2.mp4\n"
    ).utterances
    assert [row.text for row in utterances] == ["One", "Two"]


def test_missing_end_is_set_to_the_next_start(tmp_path):
    rows = "d,0,,One,a.mp4\nd,4,,Three,a.mp4\nd,1.5,,Two,a.mp4\ne,1,,Alone,b.mp4\n"
    spans = [(row.start, row.end) for row in read_corpus(tmp_path, TIMED_HEADER + rows).utterances]
    assert spans == [(0, 1.5), (1.5, 4), (4, None), (1, None)]


@pytest.mark.parametrize(("rows", "message"), [
    ("d,0,1800,How are you?,a.mp4\nd,2000,3500,Quite well.,a.mp4\n", "divide milliseconds"),
    ("d,0:01:00,0:03:00,How are you?,a.mp4\nd,0:04:00,0:06:00,Well.,a.mp4\n", "type 0:01:02"),
    ("d,0,1,Hi,a.mp4\nTotal,,1,,\n", "row 3: 'Total' is not an utterance"),
    ("d,0,1,Hi,a.mp4\nGrand total:,,1,1 line,1\n", "row 3: 'Grand total:' is not an utterance"),
    ("d,2,4,Hi,\nd,0,3,Again,\n", "row 3: .*the order of the turns is ambiguous"),
])  # fmt: skip
def test_implausible_times_and_total_rows_are_rejected(tmp_path, rows, message):
    with pytest.raises(UserError, match=rf"m\.csv.*{message}"):
        read_corpus(tmp_path, TIMED_HEADER + rows)


def test_total_is_accepted_as_text_and_in_a_dialogue_name(tmp_path):
    utterances = read_corpus(
        tmp_path, f"{TIMED_HEADER}Total Recall,0,1,Hi,a.mp4\nd,0,1,Total?,b.mp4\n"
    ).utterances
    assert [row.dialogue for row in utterances] == ["Total Recall", "d"]


@pytest.mark.parametrize(("disk_form", "manifest_form"), [("NFD", "NFC"), ("NFC", "NFD")])
def test_media_path_is_resolved_in_either_unicode_form(tmp_path, disk_form, manifest_form):
    path = tmp_path / unicodedata.normalize(disk_form, "José/café.mp4")
    path.parent.mkdir()
    path.touch()
    content = f"{TIMED_HEADER}d,,,Hi,{unicodedata.normalize(manifest_form, 'José/café.mp4')}\n"
    assert read_corpus(tmp_path, content).utterances[0].media == str(path)


@pytest.mark.parametrize(("raw_labels", "labels", "classes"), [
    (["colère", unicodedata.normalize("NFD", "colère")], ["colère"] * 2, ["colère"]),
    (["1", "1.0", "1.0", "2,0", "2"], ["1", "1", "1", "2", "2"], ["1", "2"]),
    (["joy", "?", "n/a", "NA", "#N/A", "-"], ["joy", *[None] * 5], ["joy"]),
    (["+", "-", "none"], ["+", "-", "none"], ["+", "-", "none"]),
    (["-1", "0", "1"], ["-1", "0", "1"], ["-1", "0", "1"]),
])  # fmt: skip
def test_label_spellings_and_missing_value_markers_are_normalized(
    tmp_path, raw_labels, labels, classes
):
    assert read_labels(tmp_path, *raw_labels) == (labels, classes)


@pytest.mark.parametrize("scores", [["1", "0.33", "-2.5"], ["1", "2,5"], range(0, 100, 7)])
def test_continuous_scores_are_rejected_as_labels(tmp_path, scores):
    with pytest.raises(UserError, match=r"m\.csv, row [23]: label is .*a score"):
        read_labels(tmp_path, *scores)


@given(st.text("'=-+@ \ta", min_size=1).filter(str.strip))
def test_formula_escaping_round_trips(tmp_path_factory, text):
    content = to_csv([["dialogue", "id", "text"], ["d", text, text]])
    (utterance,) = read_corpus(tmp_path_factory.getbasetemp(), content).utterances
    assert (utterance.id, utterance.text) == (text, text)


def test_leading_apostrophe_of_a_word_is_preserved(tmp_path):
    assert read_corpus(tmp_path, "dialogue,text\nd,'Tis true\n").utterances[0].text == "'Tis true"


@pytest.mark.parametrize("label", [
    "happy;sad", "calm; bored", "calm|bored", "calm, bored", "calm\nbored", "['calm', 'bored']",
    "1,2,3", "happy/sad", "Happy + Sad", "happy & bored", "happy and sad", "happy sad",
])  # fmt: skip
def test_several_labels_in_one_cell_are_rejected(tmp_path, label):
    with pytest.raises(UserError, match=r"m\.csv, row 4: label is .*several labels"):
        read_labels(tmp_path, "happy", "sad", label)


def test_compound_label_in_two_orders_is_rejected(tmp_path):
    with pytest.raises(UserError, match=r"row 2: .*'sad/happy' has the same parts"):
        read_labels(tmp_path, "happy/sad", "sad/happy")


@pytest.mark.parametrize("labels", [
    ["weakly negative", "negative", "neutral"],
    ["happy/excited", "sad", "happy/excited", "anger & disgust"],
    ["anger/hot", "anger/cold", "other (bored, tired)", "non-neutral", "neutral"],
    ["+", "-", "+/-"],
])  # fmt: skip
def test_class_name_with_several_words_is_one_label(tmp_path, labels):
    assert read_labels(tmp_path, *labels)[0] == labels


@pytest.mark.parametrize("content", [
    '"dialogue" "text" "speaker"\n"1" "d" "Say \\"no\\" now" NA\n"2" "d" "NA" "Ann"\n',
    '"dialogue" "text" "speaker"\n"d" "Say \\"no\\" now" NA\n"d" "NA" "Ann"\n',
    '"dialogue","text","speaker"\n"1","d","Say \\"no\\" now",NA\n"2","d","NA","Ann"\n',
    '"","dialogue","text","speaker"\n"1","d","Say ""no"" now",NA\n"2","d","NA","Ann"\n',
    'dialogue\ttext\tspeaker\n1\td\tSay "no" now\t\n2\td\tNA\tAnn\n',
])  # fmt: skip
def test_manifest_written_by_r_is_read(tmp_path, content):
    rows = [
        (row.dialogue, row.text, row.speaker) for row in read_corpus(tmp_path, content).utterances
    ]
    assert rows == [("d", 'Say "no" now', None), ("d", "NA", "Ann")]


@pytest.mark.parametrize("separator", ",.")
def test_time_with_possible_thousands_separator_is_rejected(tmp_path, separator):
    rows = f'd,980,985,One,a.mp4\nd,"1{separator}250","1{separator}255",Two,a.mp4\n'
    with pytest.raises(UserError, match=rf"row 3: start is '1\{separator}250'.*ambiguous"):
        read_corpus(tmp_path, TIMED_HEADER + rows)


def test_dialogue_one_thousand_is_not_dialogue_one(tmp_path):
    utterances = read_corpus(tmp_path, 'dialogue,text\n1,Hi\n"1,000",Bye\n').utterances
    assert [row.dialogue for row in utterances] == ["1", "1,000"]
