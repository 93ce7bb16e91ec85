"""Cross-validation, from a manifest to the report."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix, f1_score

import merc
from merc.artifacts.bundle import Bundle
from merc.errors import UserError
from merc.io.digests import read_checksummed_json
from merc.training.dataset import load_dataset
from merc.training.trained import TrainedModel
from merc_flows.studies import plan_study_trials
from tests.support.extraction import write_manifest
from tests.support.synthetic_features import LABELS, write_synthetic_features

FAST_OVERRIDES = ("train.seeds=1", "train.epochs=2", "models=[dmhg_leds]")


@pytest.fixture
def extract_corpus(tmp_path, params):
    """Return a function that extracts 12 dialogues, each with three of six speakers, in 3 folds."""

    def extract(name, *overrides, corrupted_ids=(), modalities=("audio",)):
        rng = np.random.default_rng(0)
        directory = tmp_path / name
        rows = []
        for index in range(72):
            text = "".join(rng.choice(list("abcdefgh   "), 30))
            label = ["up", "down"][rng.integers(2)]
            rows.append(
                {
                    "id": f"u{index}",
                    "dialogue": index // 6,
                    "speaker": f"s{(index // 6 + index % 3) % 6}",
                    "text": text[::-1] if f"u{index}" in corrupted_ids else text,
                    "label": label if index else "",
                }
            )
        manifest = write_manifest(directory / "manifest.csv", rows)
        vectors = pd.DataFrame(rng.normal(size=(72, 4)), [row["id"] for row in rows])
        vectors[0] += [2 * (row["label"] == "up") for row in rows]
        vectors.loc[list(corrupted_ids)] *= -3
        vector_path = directory / "voice.csv"
        vectors.to_csv(vector_path)
        settings = params(
            "data={folds: 3, split_by: speaker}",
            f"audio={{extractor: table, table: {vector_path}}}",
            *overrides,
        )
        return merc.extract(
            manifest, directory / "features", modalities=modalities, settings=settings
        )

    return extract


def list_test_ids(features, fold):
    table = features.table()
    return set(table.id[table.folds.str[fold - 1] == "test"])


def test_report_pools_the_test_predictions_of_all_folds(extract_corpus, tmp_path, params):
    features = extract_corpus("a")
    settings = params(*FAST_OVERRIDES, "train.seeds=2")
    bundle_directories = merc.train(features, tmp_path / "runs", settings=settings)
    metrics = merc.evaluate(tmp_path / "runs", tmp_path / "report")["dmhg_leds"]["test"]
    predictions = pd.read_csv(tmp_path / "report/predictions.csv")
    test_rows = predictions.query("split == 'test'").dropna(subset="label")
    rows_by_seed = [rows for _, rows in test_rows.groupby("seed")]
    labelled_ids = sorted(f"u{index}" for index in range(1, 72))
    assert [sorted(rows.id) for rows in rows_by_seed] == [labelled_ids] * 2
    f1 = [100 * f1_score(rows.label, rows.prediction, average="weighted") for rows in rows_by_seed]
    assert metrics["weighted_f1"]["mean"] == pytest.approx(np.mean(f1), abs=1e-3)
    assert (test_rows.groupby("speaker").fold.nunique() == 1).all()

    merc.train(
        features, tmp_path / "unstacked", settings=settings.merge_values(["train.mix=false"])
    )
    unstacked = merc.evaluate(tmp_path / "unstacked", tmp_path / "unstacked_report")
    assert metrics["network_weighted_f1"] == unstacked["dmhg_leds"]["test"]["weighted_f1"]

    # A test row is predicted in its full dialogue, with the other speakers' turns as context.
    copied_features = merc.extract(features, tmp_path / "copy")
    dialogues = load_dataset(copied_features.folder, ["test"], ["audio"], fold=2)
    assert set(dialogues.table["dialogue"].value_counts().field(1).to_pylist()) == {6}
    model = TrainedModel(tmp_path / "runs/dmhg_leds/seed-0-fold-2", "cpu")
    probabilities = model.predict_probabilities(dialogues)
    expected = dict(zip(dialogues.table["id"].to_pylist(), probabilities[:, 1], strict=True))
    fold_rows = rows_by_seed[0].query("fold == 2")
    np.testing.assert_allclose(fold_rows.p_up, fold_rows.id.map(expected), atol=1e-5)

    shutil.rmtree(bundle_directories[-1])
    with pytest.raises(UserError, match=r"cover folds 1, 2, but .* requires folds 1 to 3"):
        merc.evaluate(tmp_path / "runs", tmp_path / "report")


def test_dev_matrix_counts_each_folds_prediction_of_an_utterance(tmp_path, params, page):
    source = write_synthetic_features(tmp_path / "source", [12] * 6)
    settings = params("data.folds=4", "train.epochs=1")
    features = merc.extract(source, tmp_path / "features", settings=settings)
    merc.train(features, tmp_path / "runs", models="mlp", seeds=1, settings=settings)
    merc.evaluate(tmp_path / "runs", tmp_path / "report", settings=settings)
    rows = pd.read_parquet(tmp_path / "report/predictions.parquet").query("split == 'dev'")
    rows = rows.dropna(subset="label")
    assert rows.id.duplicated().any()
    counts = confusion_matrix(rows.label, rows.prediction, labels=LABELS)
    page.goto((tmp_path / "report/report.html").as_uri())
    page.locator("#split").select_option("dev")
    for button, count in zip(page.locator("#matrix button").all(), counts.flat, strict=True):
        button.click()
        assert f": {count} utterance" in page.locator("#cell h3").inner_text()
    expected = rows[(rows.label == LABELS[-1]) & (rows.prediction == LABELS[-1])]
    listed = re.findall(r"\((\w+)\), fold (\d)", page.locator("#utterances").inner_text())
    assert sorted(listed) == sorted(zip(expected.id, expected.fold.astype(str), strict=True))


def test_test_rows_do_not_leak_into_a_folds_scaling_weights_or_encoder(
    extract_corpus, tmp_path, params, tiny_roberta
):
    overrides = (
        f"text={{model: {tiny_roberta}, finetune: true}}",
        "finetune={epochs: 1, form: utterance}",
    )
    modalities = ["text", "audio"]
    original = extract_corpus("a", *overrides, modalities=modalities)
    test_ids = list_test_ids(original, fold=2)
    corrupted = extract_corpus("b", *overrides, corrupted_ids=test_ids, modalities=modalities)
    settings = params(*FAST_OVERRIDES)
    original_bundles = merc.train(original, tmp_path / "a/runs", settings=settings)
    corrupted_bundles = merc.train(corrupted, tmp_path / "b/runs", settings=settings)
    for name in ("scaling.safetensors", "weights.safetensors"):
        is_equal_by_fold = [
            (first / name).read_bytes() == (second / name).read_bytes()
            for first, second in zip(original_bundles, corrupted_bundles, strict=True)
        ]
        assert is_equal_by_fold == [False, True, False]
    encoders = {Bundle.read(path).extractors["text"]["encoder"] for path in original_bundles}
    assert len(encoders) == 3
    merc.evaluate(tmp_path / "a/runs", tmp_path / "report")
    with pytest.raises(
        UserError, match="learned its training labels, which these folds would test"
    ):
        merc.extract(original, tmp_path / "c", settings=params("data.folds=2"))


def test_evaluate_rejects_folds_that_overlap_the_training_folds(extract_corpus, tmp_path, params):
    merc.train(extract_corpus("a"), tmp_path / "runs", settings=params(*FAST_OVERRIDES))
    other_folds = extract_corpus("b", "data.split_by=dialogue")
    with pytest.raises(UserError, match="repeat what the model was trained or selected on"):
        merc.evaluate(tmp_path / "runs", tmp_path / "report", features=other_folds)


def test_extract_assigns_folds_to_an_existing_extract_directory(extract_corpus, tmp_path, params):
    without_folds = extract_corpus("a", "data.folds=null")
    assert without_folds.table().groupby("speaker").split.nunique().max() == 1
    with pytest.raises(UserError, match=r"merc extract .* --set data.folds=4"):
        merc.train(without_folds, tmp_path / "runs", settings=params("data.folds=4"))
    settings = params("data={folds: 4, drop_unlabelled: true}")
    with_folds = merc.extract(without_folds, tmp_path / "b", settings=settings)
    np.testing.assert_array_equal(
        np.stack(without_folds.table().audio_vector[-71:]),
        np.stack(with_folds.table().audio_vector[-71:]),
    )
    batches = [batch for fold in (1, 2, 3, 4) for batch in with_folds.batches("test", fold=fold)]
    assert sum(len(batch.y) for batch in batches) == 71


def test_search_selects_hyperparameters_separately_for_each_fold(extract_corpus, params):
    def get_dev_scores(record):
        diagnostics = record["diagnostics"]
        return diagnostics["dev_weighted_f1"], diagnostics["stacked_dev_weighted_f1"]

    features = extract_corpus("a")
    learning_rates = [0.002, 0.003, 0.005, 0.01, 0.03]
    study = f"studies.s={{models: [mlp], grid: {{mlp.learning_rate: {learning_rates}}}}}"
    trials = plan_study_trials(features.folder, params(*FAST_OVERRIDES, study, "run_studies=[s]"))
    records_by_fold = {}
    for trial in trials.list_pending():
        trial()
        records_by_fold.setdefault(trial.fold, []).append(read_checksummed_json(trial.result_path))
    best_indices = set()
    test_confusions = []
    for records in records_by_fold.values():
        best_record = max(records, key=get_dev_scores)
        best_indices.add(records.index(best_record))
        test_confusions.append(best_record["confusions"]["test"])
    assert len(best_indices) > 1
    (selected,) = (outcome for outcome in trials.collect_results()[0].outcomes if outcome.is_kept)
    assert selected.confusions["test"] == [np.sum(test_confusions, 0).tolist()]
