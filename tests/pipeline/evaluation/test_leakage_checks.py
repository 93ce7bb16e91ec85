"""Data leakage checks: rows from a model's or an encoder's training data are not scored."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

from merc.errors import UserError
from merc.io.tables import read_table, write_table
from tests.support.commands import call_cli, read_directory_files
from tests.support.extraction import write_extract_directory, write_manifest
from tests.support.synthetic_features import (
    NOTICE,
    remove_manifests_and_fingerprints,
    write_synthetic_features,
)

FAST_OPTIONS = ["--model=mlp", "--seeds=1", "--set=device=cpu", "--set=train.epochs=1"]
SWAPPED_SPLITS = {"train": "test", "test": "train", "dev": "dev"}
FEATURE_DIM = 40
FEATURE_DIMS = dict.fromkeys(["text", "audio", "face"], FEATURE_DIM)


def generate_sentence(seed):
    rng = np.random.default_rng(seed)
    return " ".join("".join(rng.choice(list("etaoinshr"), 5)) for _ in range(8))


def write_noise_features(directory, transform=lambda utterance: utterance, seed=1):
    """Write random texts and vectors, which are independent of the labels."""

    def randomize(utterances, vectors):
        for index, utterance in enumerate(utterances):
            utterances[index] = transform(replace(utterance, text=generate_sentence([seed, index])))
        rng = np.random.default_rng(seed)
        for modality_vectors in vectors.values():
            modality_vectors[:] = rng.normal(size=(len(modality_vectors), FEATURE_DIM))

    return write_synthetic_features(directory, edit=randomize)


def swap_train_and_test(utterance):
    return replace(utterance, split=SWAPPED_SPLITS[utterance.split])


def swap_and_anonymize(utterance):
    return replace(
        swap_train_and_test(utterance),
        id=f"x{utterance.id}",
        dialogue=f"x{utterance.dialogue}",
        speaker="X",
        text=None,
    )


def swap_dev_and_test(utterance):
    split = {"train": "train", "dev": "test", "test": "dev"}[utterance.split]
    return replace(utterance, split=split)


def move_one_dialogue_to_test(utterance):
    return replace(utterance, split="test") if utterance.dialogue == "d1" else utterance


@pytest.fixture
def evaluate_on(tmp_path):
    """Train a model, and return a function that evaluates it and returns the command's output."""
    runs_directory = tmp_path / "runs"
    features = write_noise_features(tmp_path / "features")
    call_cli("train", features, "--out", runs_directory, *FAST_OPTIONS)

    def evaluate(features_directory, *options):
        arguments = ["--features", features_directory, "--out", tmp_path / "report", *options]
        return call_cli("evaluate", runs_directory, *arguments)

    return evaluate


@pytest.mark.parametrize(
    "transform",
    [swap_train_and_test, swap_and_anonymize, swap_dev_and_test, move_one_dialogue_to_test],
)
def test_evaluate_rejects_test_rows_from_train_or_dev(evaluate_on, tmp_path, transform):
    with pytest.raises(UserError, match="test utterances repeat what the model was trained"):
        evaluate_on(write_noise_features(tmp_path / "other", transform))
    assert not (tmp_path / "report/metrics.json").exists()


def test_evaluate_detects_leakage_from_text_alone(evaluate_on, tmp_path):
    def copy_training_texts(utterances, vectors):
        for index, utterance in enumerate(utterances):
            text = f"{generate_sentence([1, index]).upper()}!"
            utterances[index] = replace(swap_and_anonymize(utterance), text=text)

    features = write_synthetic_features(
        tmp_path / "other", feature_dims=FEATURE_DIMS, edit=copy_training_texts
    )
    with pytest.raises(UserError, match="repeat what the model"):
        evaluate_on(features)


def test_evaluate_accepts_another_corpus_with_the_same_ids(evaluate_on, tmp_path):
    features = write_noise_features(tmp_path / "other", swap_train_and_test, seed=2)
    assert "repeat" not in evaluate_on(features)
    assert (tmp_path / "report/metrics.json").exists()


def test_report_names_the_training_corpus(evaluate_on, tmp_path):
    training_corpus = r"Trained on the corpus demo \(\d+ utterances in 40 dialogues\)"
    output = evaluate_on(tmp_path / "features")
    assert re.search(f"{training_corpus}, and scored on its held-out", output)
    other_features = write_noise_features(tmp_path / "other", seed=2)
    table, header = read_table(other_features / "manifest.parquet")
    header |= {"corpus": "meld", "task": "emotion", "notice": None}
    write_table(other_features / "manifest.parquet", table, header)
    evaluate_on(other_features)
    for name in ("report.html", "tables/scores.md"):
        text = (tmp_path / "report" / name).read_text()
        assert re.search(f"{training_corpus}, and scored on .* meld, emotion", text)
        assert NOTICE in text


def test_bundle_stores_fingerprints_but_no_training_text(evaluate_on, tmp_path):
    files = read_directory_files(tmp_path / "runs")
    assert len(files["mlp/seed-0/seen.safetensors"]) > 1000
    stored_bytes = b"".join(files.values())
    prefixes = [generate_sentence([1, index])[:11].encode() for index in range(100)]
    assert [prefix for prefix in prefixes if prefix in stored_bytes] == []


def test_bundle_without_fingerprints_uses_its_extract_directory_or_warns(evaluate_on, tmp_path):
    remove_manifests_and_fingerprints(tmp_path / "runs")
    other_features = write_noise_features(tmp_path / "other", swap_train_and_test)
    with pytest.raises(UserError, match="repeat what the model"):
        evaluate_on(other_features)
    shutil.rmtree(tmp_path / "features")
    expected = "does not remember its training rows. It was not checked for data leakage"
    assert expected in evaluate_on(other_features)
    assert expected in (tmp_path / "report/report.html").read_text()


def test_evaluate_rejects_a_missing_modality_unless_allowed(evaluate_on, tmp_path):
    def remove_audio_and_face(utterances, vectors):
        for modality in ("audio", "face"):
            vectors[modality] = [None] * len(utterances)

    features = write_synthetic_features(
        tmp_path / "other", feature_dims=FEATURE_DIMS, edit=remove_audio_and_face
    )
    message = "mlp uses audio and face features, but the dev split"
    with pytest.raises(UserError, match=f"{message} of .* has none"):
        evaluate_on(features)
    evaluate_on(features, "--set=evaluate.allow_missing_modalities=true")
    assert message in (tmp_path / "report/report.html").read_text()


@pytest.fixture
def extract_corpus(params, tiny_roberta, tmp_path):
    """Return a function that extracts text features for one two-turn dialogue per given split."""

    def extract(name, splits, *overrides):
        rows = [
            {
                "dialogue": f"{name}{dialogue_index}",
                "text": generate_sentence([dialogue_index, turn_index]),
                "label": label,
                "split": split,
            }
            for dialogue_index, split in enumerate(splits)
            for turn_index, label in enumerate("ab")
        ]
        manifest = write_manifest(tmp_path / f"{name}.csv", rows)
        settings = params(f"data.root={manifest}", f"text.model={tiny_roberta}", *overrides)
        return write_extract_directory(settings, tmp_path / name)

    return extract


def test_evaluate_and_study_reject_an_encoders_training_rows(extract_corpus, tmp_path):
    splits = ["train", "train", "dev", "test", "test"]
    encoder = extract_corpus("first", splits, "text.finetune=true", "finetune.epochs=1")
    extract_corpus("second", [SWAPPED_SPLITS[split] for split in splits], f"text.encoder={encoder}")
    call_cli("train", tmp_path / "second", "--out", tmp_path / "runs", *FAST_OPTIONS)
    for command in (["evaluate", tmp_path / "runs"], ["study", tmp_path / "second"]):
        with pytest.raises(UserError, match="4 of 4 test utterances repeat what the encoder"):
            call_cli(*command, "--out", tmp_path / "report")
    output = call_cli(
        "evaluate",
        remove_manifests_and_fingerprints(tmp_path) / "runs",
        "--out",
        tmp_path / "report",
    )
    assert re.search(r"The encoder \w+ is from merc 0\.3\.0", output)


def test_report_names_a_local_model_without_its_path(extract_corpus, tiny_roberta, tmp_path):
    extract_corpus("features", ["train", "dev", "test"])
    call_cli("train", tmp_path / "features", "--out", tmp_path / "runs", *FAST_OPTIONS)
    call_cli("evaluate", tmp_path / "runs", "--out", tmp_path / "report")
    files = read_directory_files(tmp_path / "report")
    assert tiny_roberta.name.encode() in files["report.html"]
    assert [name for name, content in files.items() if bytes(tmp_path.parent) in content] == []
    assert list(json.loads(files["metrics.json"])) == ["mlp"]
