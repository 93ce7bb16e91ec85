"""Tests of the stratified group split and of cross-validation folds."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from merc.corpora.corpus import Corpus, DataSettings, Utterance
from merc.corpora.splits import assign_splits
from merc.errors import UserError
from tests.support.corpora import write_iemocap


def create_corpus(labels, dialogue_length=1, speaker_count=6):
    rows = [
        Utterance(
            id=f"u{index}",
            dialogue=f"d{index // dialogue_length}",
            speaker=f"s{index % speaker_count}",
            label=label,
            split="train",
        )
        for index, label in enumerate(labels)
    ]
    return Corpus("custom", rows, sorted(set(labels) - {None}), splits_to_draw=("dev", "test"))


def select_test_rows(corpus):
    return [row for row in corpus.utterances if row.split == "test"]


@given(
    st.lists(st.sampled_from(["a", "a", "b", "c", None]), min_size=20, max_size=80),
    st.integers(1, 4),
    st.integers(2, 4),
    st.sampled_from(["dialogue", "speaker"]),
    st.randoms(),
)
def test_folds_test_each_labelled_row_once_and_keep_groups_disjoint(
    labels, dialogue_length, fold_count, split_by, rng
):
    corpus = create_corpus(["a", "b"] * 12 + labels, dialogue_length)
    settings = DataSettings(folds=fold_count, split_by=split_by)
    folds = assign_splits(corpus, settings).corpora_by_fold.values()
    tested_ids = [row.id for fold in folds for row in select_test_rows(fold) if row.label]
    assert sorted(tested_ids) == sorted(row.id for row in corpus.utterances if row.label)
    for fold in folds:
        group_split_pairs = {(getattr(row, split_by), row.split) for row in fold.utterances}
        assert len(group_split_pairs) == len(dict(group_split_pairs))
        assert {split for _, split in group_split_pairs} == {"train", "dev", "test"}

    shuffled = replace(corpus, utterances=rng.sample(corpus.utterances, len(corpus.utterances)))
    shuffled_folds = assign_splits(shuffled, settings).corpora_by_fold.values()
    expected = [set(fold.utterances) for fold in folds]
    assert [set(fold.utterances) for fold in shuffled_folds] == expected


@pytest.mark.parametrize("seed", range(5))
def test_splits_and_folds_are_stratified_by_label(seed):
    corpus = create_corpus(["a"] * 20 + ["b"] * 10 + ["c"] * 10)
    utterances = assign_splits(corpus, DataSettings(split_seed=seed)).utterances
    counts = Counter((row.split, row.label) for row in utterances)
    assert [counts["dev", label] for label in "abc"] == [2, 1, 1]
    assert [counts["test", label] for label in "abc"] == [4, 2, 2]
    for fold in assign_splits(
        corpus, DataSettings(folds=5, split_seed=seed)
    ).corpora_by_fold.values():
        assert sorted(row.label for row in select_test_rows(fold)) == list("aaaabbcc")


def test_split_by_dialogue_is_stratified_and_depends_on_the_seed():
    rng = np.random.default_rng(0)
    labels = []
    for probabilities in rng.dirichlet([2, 0.6, 0.3], 100):
        labels += map(str, rng.choice(3, 8, p=probabilities))
    corpus = create_corpus(labels, dialogue_length=8)
    total_counts = Counter(labels)
    test_splits = set()
    for seed in range(3):
        test_rows = select_test_rows(assign_splits(corpus, DataSettings(split_seed=seed)))
        test_splits.add(frozenset(test_rows))
        for label, count in Counter(row.label for row in test_rows).items():
            assert count == pytest.approx(0.2 * total_counts[label], abs=2)
    assert len(test_splits) == 3


def test_dev_grows_until_it_has_two_labels():
    corpus = create_corpus(["a"] * 20 + ["b"] * 20, dialogue_length=4)
    utterances = assign_splits(corpus, DataSettings()).utterances
    assert sorted(row.label for row in utterances if row.split == "dev") == list("aaaabbbb")


@pytest.mark.parametrize(("settings", "changes", "message"), [
    ({"split_by": "speaker"}, {"split": "test"}, "speaker 's0' is in both test and train"),
    ({"split_by": "speaker"}, {"speaker": None}, "'u0' has a label but no speaker"),
    ({"split_by": "speaker", "folds": 7}, {}, "folds is 7, .* 6 values of speaker"),
])  # fmt: skip
def test_invalid_groups_are_rejected(settings, changes, message):
    corpus = create_corpus(list("ab") * 10)
    corpus.utterances[0] = replace(corpus.utterances[0], **changes)
    with pytest.raises(UserError, match=message):
        assign_splits(corpus, DataSettings(**settings))


def test_iemocap_folds_leave_one_session_out_with_or_without_unlabelled_turns(tmp_path, params):
    overrides = [
        "data.corpus=iemocap",
        f"data.root={write_iemocap(tmp_path)}",
        "data.folds=5",
        "data.split_by=session",
    ]
    for drop_unlabelled, turn_count in ((False, 5), (True, 4)):
        settings = params(*overrides, f"data.drop_unlabelled={drop_unlabelled}")
        folds = settings.extraction.corpus.corpora_by_fold.values()
        sessions = [[row.id[:5] for row in select_test_rows(fold)] for fold in folds]
        assert sorted(sessions) == [[f"Ses0{number}"] * turn_count for number in range(1, 6)]


def test_single_dialogue_is_split_by_segment_with_a_warning():
    corpus = create_corpus(["a", None, "b", "a", "b"] * 20, dialogue_length=100)
    corpus = assign_splits(corpus, DataSettings())
    splits = [row.split for row in corpus.utterances]
    assert Counter(splits) == {"train": 70, "dev": 10, "test": 20}
    assert all(len(set(splits[start : start + 10])) == 1 for start in range(0, 100, 10))
    assert "too high" in corpus.warnings[0]
