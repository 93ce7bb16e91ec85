"""The report's metrics, tables and page, and the checks that precede an evaluation."""

import dataclasses
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import accuracy_score, f1_score

import merc
from merc.config.resolved import load_params
from merc.errors import UserError
from merc.reporting.table import Table, format_interval, format_mean_std, format_p_value
from tests.support.commands import read_directory_files
from tests.support.synthetic_features import NOTICE, write_synthetic_features

LABELS = ["<img src=x onerror=alert(1)>", "=SUM(A1)", "$50% | more_"]
FORMULA_TEXT = '=HYPERLINK("x")'
OVERRIDES = [
    "device=cpu",
    "train.epochs=3",
    "train.keep_epochs=true",
    "evaluate.show_epoch_chosen_on_test=true",
]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The report directory of dmhg_leds with three seeds and mlp with four."""

    def insert_formula(utterances, vectors):
        utterances[-1] = dataclasses.replace(utterances[-1], text=FORMULA_TEXT)

    directory = tmp_path_factory.mktemp("report")
    settings = load_params(OVERRIDES, None)
    widths = {"text": 8, "audio": 4, "face": 3}  # a weak signal, so that the seeds' scores differ
    features = write_synthetic_features(
        directory / "features", labels=LABELS, feature_dims=widths, edit=insert_formula
    )
    for model, seed_count in (("dmhg_leds", 3), ("mlp", 4)):
        merc.train(features, directory / "runs", models=model, seeds=seed_count, settings=settings)
    merc.evaluate(directory / "runs", directory / "report", settings=settings)
    return directory / "report"


def compute_f1_by_seed(rows, average="weighted"):
    f1 = [
        f1_score(seed_rows.label, seed_rows.prediction, average=average)
        for _, seed_rows in rows.dropna(subset="label").groupby("seed")
    ]
    return 100 * np.array(f1)


def test_metrics_equal_scikit_learn_on_the_predictions(report):
    metrics = json.loads((report / "metrics.json").read_text())
    predictions = pd.read_parquet(report / "predictions.parquet")
    assert {model: list(splits) for model, splits in metrics.items()} == {
        "dmhg_leds": ["dev", "test"],
        "mlp": ["dev", "test"],
    }
    probabilities = predictions[[f"p_{label}" for label in LABELS]]
    assert (probabilities.idxmax(axis=1) == "p_" + predictions.prediction).all()
    assert probabilities.sum(axis=1).tolist() == pytest.approx([1] * len(predictions), abs=1e-5)
    assert predictions.label.isna().any()
    for (model, split), rows in predictions.dropna(subset="label").groupby(["model", "split"]):
        accuracy = [
            100 * accuracy_score(seed_rows.label, seed_rows.prediction)
            for _, seed_rows in rows.groupby("seed")
        ]
        values_by_metric = {
            "accuracy": np.array(accuracy),
            "weighted_f1": compute_f1_by_seed(rows, "weighted"),
            "macro_f1": compute_f1_by_seed(rows, "macro"),
        }
        for metric, values in values_by_metric.items():
            expected = {"mean": values.mean(), "std": values.std(ddof=1)}
            assert metrics[model][split][metric] == pytest.approx(expected, abs=1e-3)


def test_formulas_are_escaped_in_csv_and_unchanged_in_parquet(report):
    assert pd.read_csv(report / "predictions.csv").text.iloc[-1] == f"'{FORMULA_TEXT}"
    assert pd.read_parquet(report / "predictions.parquet").text.iloc[-1] == FORMULA_TEXT
    per_class = pd.read_csv(report / "tables/per_class.csv")
    assert per_class.label[1] == "'=SUM(A1)"
    assert set(per_class.notice) == {NOTICE}


def test_table_escapes_markup_and_writes_one_csv_column_per_number():
    first_row = [
        "$5 | <b> 50% & \\",
        format_mean_std(np.array([-1.5, -1, -0.5])),
        format_interval(-1, 2.5),
        format_p_value(2e-7),
    ]
    second_row = [
        "-x",
        format_mean_std(np.array([3.0])),
        format_interval(np.nan, np.nan),
        format_p_value(np.nan),
    ]
    table = Table("t", "Title", "Method.", ["a_b", "Δ", "95%", "p"], [first_row, second_row])
    assert table.to_csv(None).splitlines() == [
        "a_b,Δ,Δ std,95% low,95% high,p",
        "$5 | <b> 50% & \\,-1,0.5,-1,2.5,2e-07",
        "'-x,3,,,,",
    ]
    assert re.sub(" +", " ", table.to_markdown(None)).splitlines()[2] == (
        r"| \$5 \| \<b\> 50% \& \\ | -1.00 ± 0.50 | (-1.00, 2.50) | \<0.001 |"
    )


def test_comparison_uses_all_seeds_of_both_models(report):
    test_rows = pd.read_parquet(report / "predictions.parquet").query("split == 'test'")
    first, second = (compute_f1_by_seed(rows) for _, rows in test_rows.groupby("model"))
    assert (len(first), len(second)) == (3, 4)
    comparison = pd.read_csv(report / "tables/comparisons.csv").iloc[0]
    assert comparison["Δ"] == pytest.approx(first.mean() - second.mean(), rel=1e-4)
    expected_p_value = stats.ttest_ind(first, second, equal_var=False).pvalue
    assert comparison.p == pytest.approx(expected_p_value, rel=1e-4)


def test_shift_table_matches_the_predictions(report):
    rows = pd.read_parquet(report / "predictions.parquet")
    rows = rows.query("split == 'test' and model == 'mlp'")
    previous_labels = rows.groupby(["seed", "dialogue", "speaker"]).label.shift()
    has_both_labels = previous_labels.notna() & rows.label.notna()
    masks = {
        "shift": has_both_labels & (previous_labels != rows.label),
        "stay": has_both_labels & (previous_labels == rows.label),
    }
    actual = pd.read_csv(report / "tables/shifts.csv", index_col=0).loc["mlp"]
    for transition, mask in masks.items():
        assert actual[f"{transition} turns"] == mask.sum() / 4 > 0
        expected = compute_f1_by_seed(rows[mask]).mean()
        assert actual[f"{transition} weighted F1"] == pytest.approx(expected, abs=1e-3)


def test_score_selected_on_test_is_at_least_the_score_selected_on_dev(report):
    table = pd.read_csv(report / "tables/epoch_chosen_on_test.csv", index_col=0)
    metrics = json.loads((report / "metrics.json").read_text())
    assert (table.overstatement >= 0).all()
    expected = metrics["mlp"]["test"]["network_weighted_f1"]["mean"]
    assert table.loc["mlp", "epoch chosen on dev"] == pytest.approx(expected, abs=1e-3)


def test_page_renders_without_external_requests(report, page):
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto((report / "report.html").as_uri())
    assert [url for url in urls if not url.startswith("data:")] == [page.url]
    assert page.locator(".notice").inner_text() == NOTICE
    assert page.locator("#table-per_class tbody td:first-child").all_inner_texts() == LABELS
    image_widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert [width > 300 for width in image_widths] == [True, True]
    assert page.locator("#table-epoch_chosen_on_test h2").inner_text().startswith("Not a result")
    page.get_by_role("link", name="Provenance and settings").click()
    page.get_by_text("Settings of mlp").click()
    assert '"learning_rate": 0.001' in page.locator("details[open]").inner_text()


@pytest.fixture
def evaluate_mlp(features, tmp_path, params):
    """Train two seeds of mlp on a copy of `features`, and return a function that evaluates them."""
    shutil.copytree(features, tmp_path / "features")
    settings = params("train.epochs=1")
    merc.train(tmp_path / "features", tmp_path / "runs", models=["mlp"], seeds=2, settings=settings)

    def evaluate(*overrides, **options):
        settings = params(*overrides)
        return merc.evaluate(tmp_path / "runs", tmp_path / "report", settings=settings, **options)

    return evaluate


def test_evaluate_rejects_seeds_with_different_settings(evaluate_mlp, tmp_path, params):
    settings = params("train.epochs=2")
    merc.train(tmp_path / "features", tmp_path / "runs", models=["mlp"], seeds=1, settings=settings)
    with pytest.raises(UserError, match="not seeds of one model"):
        evaluate_mlp()


def test_evaluate_rejects_overwritten_features_unless_passed_explicitly(evaluate_mlp, tmp_path):
    def remove_faces(utterances, vectors):
        vectors["face"] = [None] * len(utterances)

    write_synthetic_features(tmp_path / "features", edit=remove_faces)
    with pytest.raises(UserError, match="has changed since training"):
        evaluate_mlp()
    evaluate_mlp("evaluate.allow_missing_modalities=true", features=tmp_path / "features")
    assert "face,no_media" in (tmp_path / "report/tables/coverage.csv").read_text()


def test_evaluate_rejects_features_from_another_extractor(evaluate_mlp, tmp_path):
    shutil.copy(tmp_path / "features/audio.parquet", tmp_path / "features/text.parquet")
    with pytest.raises(UserError, match="Extract with the same settings"):
        evaluate_mlp(features=tmp_path / "features")


def test_evaluate_deletes_stale_tables_and_plots(evaluate_mlp, report, tmp_path):
    shutil.copytree(report, tmp_path / "report")
    evaluate_mlp()
    assert not list((tmp_path / "report/tables").glob("comparisons.*"))
    assert [path.stem for path in (tmp_path / "report/plots").rglob("*.json")] == ["mlp", "mlp"]


def test_evaluate_rejects_a_report_directory_without_an_output_manifest(report, tmp_path):
    directory = shutil.copytree(report, tmp_path / "report")
    (directory / ".merc-evaluate.json").unlink()
    original_files = read_directory_files(directory)
    with pytest.raises(UserError, match=r"report\.html"):
        merc.evaluate(report.parent / "runs", directory)
    assert read_directory_files(directory) == original_files


def test_one_seed_has_no_std_and_one_dialogue_has_no_interval(tmp_path, params):
    features = write_synthetic_features(tmp_path / "features", [9] * 5)
    settings = params("train.epochs=1")
    merc.train(
        features, tmp_path / "runs", models=["mlp", "late_fusion"], seeds=1, settings=settings
    )
    metrics = merc.evaluate(tmp_path / "runs", tmp_path / "report", settings=settings)
    assert metrics["mlp"]["test"]["weighted_f1"]["std"] is None
    comparisons = pd.read_csv(tmp_path / "report/tables/comparisons.csv")
    assert comparisons[["95% interval low", "95% interval high", "p"]].isna().all(axis=None)
    assert "cannot be tested" in (tmp_path / "report/report.html").read_text()


def test_show_epoch_chosen_on_test_requires_keep_epochs(evaluate_mlp):
    with pytest.raises(UserError, match=r"train\.keep_epochs=true"):
        evaluate_mlp("evaluate.show_epoch_chosen_on_test=true")
