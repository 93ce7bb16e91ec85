"""A drawn split survives label edits and added rows, and can train a model if any split can."""

import itertools
import shutil
from collections import Counter

import numpy as np
import pytest

from merc.corpora.corpus import Corpus, DataSettings, Utterance, list_training_errors
from merc.corpora.splits import assign_splits
from merc.errors import UserError
from tests.support.extraction import write_manifest

LABELS = ["joy", "anger", "neutral"]


def create_rows(seed, dialogue_count, turn_count=4, first_dialogue=0):
    rng = np.random.default_rng([seed, first_dialogue])
    return [
        {
            "dialogue": f"d{dialogue}",
            "text": f"{rng.integers(10**9)}",
            "label": LABELS[rng.integers(3)],
        }
        for dialogue in range(first_dialogue, first_dialogue + dialogue_count)
        for _ in range(turn_count)
    ]


def change_label(row):
    return row | {"label": LABELS[LABELS.index(row["label"]) - 1]}


@pytest.fixture
def draw(params, tmp_path):
    """Return a function from rows to each text's split, or its splits in all folds."""

    def draw_splits(rows, *overrides, manifest="corpus/manifest.csv"):
        root = write_manifest(tmp_path / manifest, rows)
        extraction = params("data.corpus=custom", f"data.root={root}", *overrides).extraction
        extraction.audit()
        corpus = extraction.corpus
        splits = zip(*corpus.folds, strict=True) if corpus.folds else None
        splits = splits or (row.split for row in corpus.utterances)
        return dict(zip((row.text for row in corpus.utterances), splits, strict=True))

    return draw_splits


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("dialogue_count", "turn_count", "overrides"), [
    (30, 4, []), (30, 4, ["data.folds=3"]), (1, 60, []),
], ids=["dialogues", "folds", "one dialogue"])  # fmt: skip
def test_split_survives_label_edits(draw, seed, dialogue_count, turn_count, overrides):
    rows = create_rows(seed, dialogue_count, turn_count)
    expected = draw(rows, *overrides)
    assert draw(rows, *overrides) == expected
    rng = np.random.default_rng(seed)
    for index in rng.choice(len(rows), 4, replace=False):
        rows[index] = change_label(rows[index])
        assert draw(rows, *overrides) == expected
    rows[7]["label"] = ""
    assert draw(rows, *overrides) == expected


@pytest.mark.parametrize("overrides", [[], ["data.folds=3"]])
def test_added_dialogues_fill_the_splits_and_move_no_other(draw, overrides):
    rows = create_rows(0, 20)
    splits = draw(rows, *overrides)
    for first_dialogue, count in ((20, 1), (21, 1), (22, 38)):
        rows = create_rows(0, count, first_dialogue=first_dialogue) + rows
        previous, splits = splits, draw(rows, *overrides)
        assert previous.items() <= splits.items()
    if overrides:
        test_folds = Counter(folds.index("test") for folds in splits.values())
        assert test_folds == {0: 80, 1: 80, 2: 80}
        assert {folds.count("test") for folds in splits.values()} == {1}
    else:
        assert Counter(splits.values()) == {"train": 168, "dev": 24, "test": 48}


def test_one_dialogue_keeps_its_segments_when_turns_and_dialogues_are_added(draw):
    rows = create_rows(0, 1, 50)
    first = draw(rows)
    inserted = create_rows(1, 1, 2)
    rows = [*rows[:12], *inserted, *rows[12:], *create_rows(2, 1, 200)]
    second = draw(rows)
    assert first.items() <= second.items()
    assert second[inserted[0]["text"]] == first[rows[11]["text"]]
    assert {second[row["text"]] for row in rows[52:]} == {"train", "dev", "test"}
    assert second.items() <= draw(rows + create_rows(0, 3, first_dialogue=1)).items()


def test_labels_added_after_the_last_one_spread_over_the_splits(draw):
    rows = create_rows(0, 1, 300)
    first = draw([row | {"label": ""} if index >= 40 else row for index, row in enumerate(rows)])
    second = draw(rows)
    assert [second[row["text"]] for row in rows[:40]] == [first[row["text"]] for row in rows[:40]]
    assert {second[row["text"]] for row in rows[40:]} == {"train", "dev", "test"}


def test_record_follows_a_renamed_corpus_but_not_another_corpus_or_seed(draw, tmp_path):
    rows = create_rows(0, 30)
    expected = draw(rows)
    edited = [change_label(row) if index % 9 == 0 else row for index, row in enumerate(rows)]
    assert draw(edited, manifest="no_record/m.csv") != expected
    shutil.copytree(tmp_path / "corpus", tmp_path / "moved")
    assert draw(edited, manifest="moved/version_2.csv") == expected
    other = create_rows(1, 30)
    assert draw(other) == draw(other, manifest="no_record_either/m.csv")
    assert draw(rows, "data.split_seed=1") != expected
    assert draw(edited) == expected
    assert '"d1"' not in (tmp_path / "corpus/merc-splits.json").read_text()


def test_damaged_record_is_rejected_by_name(draw, tmp_path):
    draw(create_rows(0, 30))
    (tmp_path / "corpus/merc-splits.json").write_text("<<<<<<< HEAD")
    with pytest.raises(UserError, match=r"merc-splits\.json is not a valid record"):
        draw(create_rows(0, 30))


def test_split_by_media_is_independent_of_the_corpus_path(draw):
    rows = [row | {"media": f"{row['dialogue']}.mp4"} for row in create_rows(0, 30)]
    overrides = ["data.split_by=media", "data.modalities=[text]"]
    assert draw(rows, *overrides) == draw(rows, *overrides, manifest="elsewhere/m.csv")


def can_train_and_test(splits, labels):
    return "test" in splits and not list_training_errors("custom", zip(splits, labels, strict=True))


@pytest.mark.parametrize(("dialogue_count", "turn_count"), [(1, 8), (8, 1), (4, 2)])
def test_draw_is_usable_whenever_exhaustive_search_finds_a_usable_split(dialogue_count, turn_count):
    group_size = 1 if dialogue_count == 1 else turn_count
    usable_count = 0
    for seed in range(40):
        labels = np.random.default_rng(seed).choice(list("aaabbcd"), 8).tolist()
        rows = [
            Utterance(f"u{index}", f"d{index // turn_count}", label=label, split="train")
            for index, label in enumerate(labels)
        ]
        corpus = Corpus("custom", rows, sorted(set(labels)), splits_to_draw=("dev", "test"))
        drawn = [
            row.split for row in assign_splits(corpus, DataSettings(split_seed=seed)).utterances
        ]
        assignments = itertools.product(["train", "dev", "test"], repeat=8 // group_size)
        exists = any(
            can_train_and_test(np.repeat(splits, group_size).tolist(), labels)
            for splits in assignments
        )
        assert can_train_and_test(drawn, labels) == exists, labels
        usable_count += exists
    assert usable_count >= 20
