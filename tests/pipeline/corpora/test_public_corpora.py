"""Tests of the MELD, IEMOCAP and CMU-MOSEI readers, and of layout detection."""

import csv
import json
import re
import shutil
from collections import Counter
from itertools import pairwise
from pathlib import Path

import pytest

from merc.corpora.loading import detect_corpus_name
from merc.corpora.mosei import LABELS, classify_sentiment
from merc.errors import UserError
from tests.support.corpora import (
    IEMOCAP_DIALOGUES,
    pack_meld,
    write_csv,
    write_iemocap,
    write_meld,
    write_mosei,
)
from tests.support.media import DEMO_DIRECTORY


def count_dialogues_by_split(utterances):
    splits_and_dialogues = {(row.split, row.dialogue) for row in utterances}
    return Counter(split for split, _ in splits_and_dialogues)


@pytest.fixture
def read_corpus(params):
    def detect_and_read(root, *overrides):
        settings = params(
            f"data.root={root}", f"data.corpus={detect_corpus_name(root)}", *overrides
        )
        return settings.extraction.corpus

    return detect_and_read


@pytest.fixture(scope="module")
def meld_directory(tmp_path_factory):
    return write_meld(tmp_path_factory.mktemp("meld") / "MELD.Raw")


def test_meld_reads_csv_rows_in_utterance_order(read_corpus, meld_directory):
    corpus = read_corpus(meld_directory.parent)
    assert [row.id for row in corpus.utterances[:5]] == [
        f"train_dia{suffix}" for suffix in ("0_utt0", "0_utt1", "0_utt3", "0_utt10", "2_utt0")
    ]
    assert len(corpus.utterances) == 15
    assert len({row.dialogue for row in corpus.utterances}) == 7
    assert {(row.start, row.end) for row in corpus.utterances} == {(None, None)}
    assert corpus.labels == ["neutral", "surprise", "fear", "sadness", "joy", "disgust", "anger"]
    train_summary = corpus.format_summary().splitlines()[1]
    assert "7 labelled (published: 1,038 dialogues, 9,989 utterances)" in train_summary
    sentiment_corpus = read_corpus(meld_directory, "data.task=sentiment")
    assert {row.label for row in sentiment_corpus.utterances} == {"positive", "negative"}


def test_meld_selects_between_two_clips_by_duration_and_warns(read_corpus, meld_directory):
    corpus = read_corpus(meld_directory)
    clips = [Path(row.media).name for row in corpus.utterances if row.dialogue == "test_dia0"]
    assert clips == ["dia0_utt0.mp4", "final_videos_testdia0_utt1.mp4", "dia0_utt2.mp4"]
    assert "1 test utterances use their final_videos_test clip" in corpus.format_summary()


def test_packed_meld_equals_unpacked_meld(read_corpus, meld_directory, tmp_path):
    def read_contents(corpus):
        return [
            (row.id, row.text, row.label, Path(row.media).exists() and Path(row.media).read_bytes())
            for row in corpus.utterances
        ]

    archive = pack_meld(meld_directory, tmp_path / "download") / "MELD.Raw.tar.gz"
    shutil.unpack_archive(archive, tmp_path / "partly_unpacked", filter="data")
    for root in (archive, archive.parent, tmp_path / "partly_unpacked"):
        assert read_contents(read_corpus(root)) == read_contents(read_corpus(meld_directory))
    assert list(archive.parent.iterdir()) == [archive]
    archive.write_bytes(archive.read_bytes()[:50_000])
    with pytest.raises(UserError, match="damaged or incomplete"):
        read_corpus(archive)


def test_real_meld_has_the_published_counts(read_corpus, real_data):
    utterances = read_corpus(real_data / "meld", "data.modalities=[text]").utterances
    assert Counter(row.split for row in utterances) == {"train": 9989, "dev": 1109, "test": 2610}
    assert count_dialogues_by_split(utterances) == {"train": 1038, "dev": 114, "test": 280}


def test_iemocap_reads_turns_labels_media_and_splits(read_corpus, tmp_path):
    corpus = read_corpus(write_iemocap(tmp_path))
    first_dialogue = corpus.utterances[:5]
    last_dialogue = corpus.utterances[-5:]
    assert [row.id[-4:] for row in first_dialogue] == ["F000", "M000", "F001", "M001", "F002"]
    assert [row.label for row in first_dialogue] == [
        "neutral",
        "frustrated",
        "excited",
        "happy",
        None,
    ]
    assert [row.face_region for row in first_dialogue[:2] + last_dialogue[:2]] == [
        "left",
        "right",
        "right",
        "left",
    ]
    second_turn = first_dialogue[1]
    assert (second_turn.text, second_turn.speaker) == ("Turn M000: yes.", "Ses01M")
    assert (second_turn.start, second_turn.end) == (0.4, 0.8)
    assert all(Path(row.media).is_file() and Path(row.audio).is_file() for row in corpus.utterances)
    assert (Path(second_turn.audio).stem, second_turn.audio_start) == (second_turn.id, 0)
    fallback_turn = corpus.utterances[16]  # session 4 has no audio file per turn
    assert (Path(fallback_turn.audio).stem, fallback_turn.audio_start) == ("Ses04F_impro02", None)
    assert list(dict.fromkeys(row.dialogue for row in corpus.utterances)) == IEMOCAP_DIALOGUES
    assert Counter(row.split for row in corpus.utterances) == {"train": 15, "dev": 5, "test": 5}
    assert {row.split for row in last_dialogue} == {"test"}
    assert corpus.labels == ["happy", "sad", "neutral", "angry", "excited", "frustrated"]
    four_class_corpus = read_corpus(tmp_path, "data.task=four")
    assert [row.label for row in four_class_corpus.utterances[:5]] == [
        "neutral",
        None,
        "happy",
        "happy",
        None,
    ]
    assert [row.split for row in four_class_corpus.utterances] == [
        row.split for row in corpus.utterances
    ]
    label_path = next(tmp_path.rglob("EmoEvaluation/Ses01F_impro01.txt"))
    label_path.write_text(label_path.read_text().replace("exc", "???"))
    with pytest.raises(UserError, match=r"Ses01F_impro01\.txt, row 7"):
        read_corpus(tmp_path)


def test_mosei_keeps_ids_as_text_and_sorts_by_start_time_if_available(read_corpus, tmp_path):
    timed = read_corpus(write_mosei(tmp_path / "timed"))
    untimed = read_corpus(write_mosei(tmp_path / "untimed", with_times=False))
    assert [row.id for row in timed.utterances[:4]] == [
        "-3g5yACwYnA_9",
        "-3g5yACwYnA_10",
        "-3g5yACwYnA_2",
        "007_0",
    ]
    assert [row.id.rpartition("_")[2] for row in untimed.utterances[:3]] == ["2", "9", "10"]
    assert timed.warnings == []
    assert "out of order" in untimed.warnings[0]
    assert all(Path(row.media).is_file() for row in timed.utterances)
    assert {row.dialogue: row.split for row in timed.utterances}["1e5"] == "dev"


def test_classify_sentiment_rounds_away_from_zero():
    scores = [-3, -2.01, -2, -1.01, -1, -0.01, 0, 0.01, 1, 1.01, 2, 2.01, 3]
    label_indices = [LABELS.index(classify_sentiment(score)) for score in scores]
    assert label_indices == [0, 0, 1, 1, 2, 2, 3, 4, 4, 5, 5, 6, 6]


def test_real_mosei_is_chronological_and_has_the_published_splits(read_corpus, real_data, tmp_path):
    folds = json.loads((real_data / "mosei/standard_folds.json").read_text())
    modes = {video: name.split("_")[1] for name, videos in folds.items() for video in videos}
    rows = []
    with (real_data / "mosei/mosei.csv").open() as file:
        for record in csv.DictReader(file):
            video = record["id"]
            if video in modes:
                clip = record["segment_id"]
                rows.append(
                    [video, clip, "Words", record["sentiment"], modes[video], record["start"]]
                )
    write_csv(
        tmp_path / "label.csv", [["video_id", "clip_id", "text", "label", "mode", "start"], *rows]
    )
    (tmp_path / "Raw").mkdir()
    official = read_corpus(tmp_path, "data.official_splits=true").utterances
    merged = read_corpus(tmp_path, "data.official_splits=false").utterances
    assert Counter(row.split for row in official) == {"train": 16_327, "dev": 1871, "test": 4662}
    starts = {f"{row[0]}_{row[1]}": float(row[5]) for row in rows}
    for previous, current in pairwise(official):
        if previous.dialogue == current.dialogue:
            assert starts[previous.id] <= starts[current.id]
    assert count_dialogues_by_split(merged)["dev"] == 255
    assert [row for row in merged if row.split == "test"] == [
        row for row in official if row.split == "test"
    ]


def test_meld_root_with_the_demo_preset_is_rejected(params, meld_directory):
    with pytest.raises(UserError, match=r"Set data\.corpus=meld"):
        _ = params(f"data.root={meld_directory}").extraction.corpus


def test_demo_is_detected_only_from_its_directory():
    assert detect_corpus_name(DEMO_DIRECTORY) == "demo"
    assert detect_corpus_name(DEMO_DIRECTORY / "manifest.csv") == "custom"


@pytest.mark.parametrize("corpus", ["meld", "iemocap", "mosei", "custom"])
def test_error_for_an_empty_root_names_the_directory(params, tmp_path, corpus):
    with pytest.raises(UserError, match=re.escape(str(tmp_path))):
        _ = params(f"data.root={tmp_path}", f"data.corpus={corpus}").extraction.corpus
