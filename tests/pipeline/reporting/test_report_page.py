"""A report with similar long class names, a long notice and a class without test rows."""

import json
import re
from dataclasses import replace

import pandas as pd
import pytest
from playwright.sync_api import expect
from sklearn.metrics import f1_score

import merc
from merc.config.resolved import load_params
from tests.support import synthetic_features
from tests.support.pages import HALF_LAPTOP_VIEWPORT, LAPTOP_VIEWPORT, PHONE_VIEWPORT
from tests.support.reports import read_figure_text

pytestmark = pytest.mark.xdist_group("report_page")
LONG_LABELS = [
    f"the customer is frustrated about {topic} and asks to speak to a manager"
    for topic in ("billing", "delivery", "the product")
]
LABELS = [*LONG_LABELS, "calm", "absent"]
NOTICE = "These features are synthetic, and their scores say nothing about real emotions. " * 3
MODELS = ["mlp", "late_fusion"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    def remove_class_from_test(utterances, vectors):
        for index, utterance in enumerate(utterances):
            if (utterance.split, utterance.label) == ("test", "absent"):
                utterances[index] = replace(utterance, label="calm")

    directory = tmp_path_factory.mktemp("report_page")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthetic_features, "NOTICE", NOTICE)
        features = synthetic_features.write_synthetic_features(
            directory / "features",
            [12] * 50,
            labels=LABELS,
            feature_dims={
                "text": 8,
                "audio": 4,
                "face": 3,
            },  # a weak signal, so that the models differ
            edit=remove_class_from_test,
        )
    settings = load_params(["device=cpu", "train.epochs=2", "mlp.width=16"], None)
    merc.train(features, directory / "runs", models=MODELS, seeds=1, settings=settings)
    merc.evaluate(directory / "runs", directory / "report", settings=settings)
    return directory / "report"


def read_predictions(report, model, split):
    rows = pd.read_parquet(report / "predictions.parquet").dropna(subset="label")
    return rows[(rows.model == model) & (rows.split == split)]


def test_matrix_matches_the_selectors_after_back(report, page):
    page.goto((report / "report.html").as_uri())
    other_model = next(name for name in MODELS if name != page.locator("#model").input_value())
    page.locator("#model").select_option(other_model)
    page.locator("#split").select_option("dev")
    page.goto((report / "figures/learning.svg").as_uri())
    page.go_back()
    page.wait_for_timeout(200)  # the browser restores form values asynchronously
    model, split = (page.locator(name).input_value() for name in ("#model", "#split"))
    rows = read_predictions(report, model, split)
    expected = [100 * (rows[rows.label == name].prediction == name).mean() for name in LABELS[:4]]
    cells = page.locator("#matrix .diagonal").all_inner_texts()[:4]
    diagonal = [text.replace("·", "0") for text in cells]
    assert list(map(int, diagonal)) == pytest.approx(expected, abs=0.5)
    assert (model, split) == (other_model, "dev")


def test_class_without_test_rows_has_no_f1(report, page):
    table = pd.read_csv(report / "tables/per_class.csv", index_col=0)
    metrics = json.loads((report / "metrics.json").read_text())
    assert table.loc["absent", MODELS].isna().all()
    for model in MODELS:
        rows = read_predictions(report, model, "test")
        assert "absent" in set(rows.prediction)
        expected = 100 * f1_score(rows.label, rows.prediction, labels=LABELS[:4], average=None)
        assert table[model].dropna().tolist() == pytest.approx(expected, abs=1e-3)
        macro_f1 = metrics[model]["test"]["macro_f1"]["mean"]
        assert macro_f1 == pytest.approx(expected.mean(), abs=1e-3)
    for suffix in ("md", "tex"):
        source = (report / f"tables/per_class.{suffix}").read_text()
        assert re.search(r"absent\W+0\W+n/a\W+n/a", source)
    assert (report / "figures/confusion_mlp.svg").read_text().count(">n/a<") == len(LABELS)
    page.goto((report / "report.html").as_uri())
    cells = page.locator("#table-per_class tbody tr").last.locator("td").all_inner_texts()
    assert cells[:4] == ["absent", "0", "n/a", "n/a"]
    assert page.locator("#matrix button").last.get_attribute("aria-label").endswith("n/a")


def test_latex_marks_the_best_scores_and_no_other_number(report):
    def read_bold_numbers(name):
        source = (report / f"tables/{name}.tex").read_text()
        return sorted(map(float, re.findall(r"\\textbf\{([\d.]+)", source)))

    def select_best(scores, best_scores):
        return sorted(scores[scores == best_scores].stack().dropna())

    loss = pd.read_csv(report / "tables/log_loss.csv")[["dev", "test"]]
    expected = select_best(loss.round(3), loss.round(3).min())
    assert read_bold_numbers("log_loss") == pytest.approx(expected, abs=1.1e-3)
    f1 = pd.read_csv(report / "tables/per_class.csv")[MODELS].T
    assert read_bold_numbers("per_class") == pytest.approx(select_best(f1, f1.max()), abs=0.006)
    scores = pd.read_csv(report / "tables/scores.csv").filter(regex="(accuracy|F1)$")
    scores = scores.loc[:, scores.count() > 1]
    expected = select_best(scores, scores.max())
    assert read_bold_numbers("scores") == pytest.approx(expected, abs=0.006)
    assert read_bold_numbers("cost") == read_bold_numbers("comparisons") == []


@pytest.mark.parametrize("name", ["confusion_mlp", "tsne"])
def test_figure_shows_long_class_names_in_full(report, page, name):
    text = read_figure_text(page, report / f"figures/{name}.svg")
    assert [label for label in LABELS if label not in text] == []


def test_notice_covers_no_heading(report, page):
    page.goto((report / "report.html").as_uri())
    for viewport in (PHONE_VIEWPORT, HALF_LAPTOP_VIEWPORT):
        page.set_viewport_size(viewport)
        page.get_by_role("link", name="Log loss").click()
        notice = page.locator(".notice").bounding_box()
        heading = page.locator("#table-log_loss h2").bounding_box()
        assert heading["y"] >= max(0, notice["y"] + notice["height"])


def test_utterance_list_opens_in_the_viewport(report, page):
    for viewport in (PHONE_VIEWPORT, HALF_LAPTOP_VIEWPORT, LAPTOP_VIEWPORT):
        page.set_viewport_size(viewport)
        page.goto((report / "report.html").as_uri())
        page.locator("#matrix").evaluate("node => node.scrollIntoView({block: 'end'})")
        page.locator("#matrix .diagonal").first.click()
        expect(page.locator("#cell h3")).to_be_in_viewport(ratio=0.99)
        expect(page.locator(".target .text").first).to_be_in_viewport(ratio=0.99)


def test_utterance_list_opens_at_its_first_entry(report, page):
    page.goto((report / "report.html").as_uri())
    page.locator("#matrix .diagonal").nth(0).click()
    assert page.locator("#utterances").evaluate("node => (node.scrollTop = 300, node.scrollTop)")
    page.locator("#matrix .diagonal").nth(1).click()
    assert page.locator("#utterances").evaluate("node => node.scrollTop") == 0


def test_probabilities_are_rounded_once(report, page):
    rows = read_predictions(report, "mlp", "test").set_index("id")
    page.goto((report / "report.html").as_uri())
    page.locator("#model").select_option("mlp")
    entries = page.locator("#matrix button").evaluate_all(
        """buttons => buttons.flatMap(button => {
            button.click();
            return [...document.querySelectorAll("#utterances li")].map(entry => [
                entry.firstChild.textContent, entry.querySelector(".target .minor").textContent,
            ]);
        })"""
    )
    assert len(entries) > 50
    for location, description in entries:
        row = rows.loc[re.search(r"\((\w+)\)", location)[1]]
        for label, percentage in re.findall(r"(?:Model:|,) ([a-z ]+) (\d+)%", description):
            assert int(percentage) == pytest.approx(100 * row[f"p_{label}"], abs=0.5001)
