"""Copies of a dialogue are a leak however many there are. Scripts and set phrases are not."""

from dataclasses import replace

import numpy as np
import pytest

import merc
from merc.errors import UserError
from merc.leakage.near_duplicates import MIN_COPY_OVERLAP, group_near_duplicates
from tests.support.extraction import write_manifest
from tests.support.synthetic_features import write_synthetic_features

LABELS = ["joy", "anger", "neutral"]
GREETING = "Thank you for calling our customer service department this morning."
FAREWELL = "Is there anything else that we could possibly help with today?"


def create_sentence(*seed):
    rng = np.random.default_rng(seed)
    return " ".join("".join(rng.choice(list("etaoinshr"), 5)) for _ in range(8))


@pytest.fixture
def audit(params, tmp_path):
    def audit_rows(rows):
        root = write_manifest(tmp_path / "m.csv", rows)
        extraction = params(f"data.root={root}", "data.modalities=[text]").extraction
        extraction.audit()
        return {row.split for row in extraction.corpus.utterances}

    return audit_rows


@pytest.mark.parametrize("copy_count", [2, 5, 12])
@pytest.mark.parametrize("turn_count", [1, 6])
@pytest.mark.parametrize("disagreement", [0, 0.4])
def test_one_copy_per_annotator_is_rejected(audit, copy_count, turn_count, disagreement):
    rng = np.random.default_rng(0)
    rows = []
    for dialogue in range(15):
        labels = rng.choice(LABELS, turn_count)
        for annotator in range(copy_count):
            for turn, label in enumerate(labels):
                rows.append(
                    {
                        "dialogue": f"d{dialogue}_{annotator}",
                        "text": create_sentence(dialogue, turn),
                        "label": rng.choice(LABELS) if rng.random() < disagreement else label,
                    }
                )
    with pytest.raises(UserError, match="utterances have the clips or words of another"):
        audit(rows)


def test_script_read_in_every_emotion_is_accepted(audit):
    rows = [
        {"dialogue": f"{line}_{actor}_{label}", "text": create_sentence(line), "label": label}
        for line in range(2)
        for actor in range(10)
        for label in LABELS
    ]
    assert audit(rows) == {"train", "dev", "test"}


def test_set_phrases_are_accepted(audit):
    rows = []
    for call_index in range(30):
        turns = [
            (GREETING, "neutral"),
            (create_sentence(call_index), LABELS[call_index % 3]),
            (FAREWELL, "joy"),
        ]
        rows += [{"dialogue": call_index, "text": text, "label": label} for text, label in turns]
        rows.append(
            {
                "dialogue": f"{call_index}b",
                "text": GREETING,
                "label": "joy",
                "media": f"{call_index}.wav",
            }
        )
    assert audit(rows) == {"train", "dev", "test"}


def test_copies_with_vectors_alone_are_rejected_at_evaluation(tmp_path, params):
    def copy_dialogues(utterances, vectors):
        for index, row in enumerate(utterances):
            original = index % 12  # three dialogues of four turns, each in every split
            utterances[index] = replace(row, text=None, label=utterances[original].label)
            for modality_vectors in vectors.values():
                modality_vectors[index] = modality_vectors[original]

    features = write_synthetic_features(tmp_path, [4] * 30, missing_rate=0, edit=copy_dialogues)
    merc.train(features, tmp_path / "runs", models="late_fusion", seeds=1, settings=params())
    with pytest.raises(UserError, match="test utterances repeat what the model was trained"):
        merc.evaluate(tmp_path / "runs", tmp_path / "report", settings=params())


@pytest.mark.parametrize("seed", range(20))
def test_near_duplicate_groups_equal_those_of_a_pairwise_search(seed):
    rng = np.random.default_rng(seed)
    fingerprint_sets = [
        set(rng.choice(9, rng.integers(9), replace=False).tolist()) for _ in range(40)
    ]
    expected = []
    for index, values in enumerate(fingerprint_sets):
        for group in expected:
            leader = fingerprint_sets[group[0]]
            if len(values & leader) > MIN_COPY_OVERLAP * max(len(values), len(leader)):
                group.append(index)
                break
        else:
            expected.append([index])
    assert group_near_duplicates(fingerprint_sets) == expected
