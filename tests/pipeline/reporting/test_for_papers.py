"""A report with 25 long class names: its page in a browser, its LaTeX and its figures."""

import re
from dataclasses import replace

import pandas as pd
import pytest
from playwright.sync_api import expect

import merc
from merc.artifacts.features import get_features_path
from merc.config.resolved import load_params
from merc.io.tables import read_table, write_table
from tests.support.pages import (
    HALF_LAPTOP_VIEWPORT,
    LAPTOP_VIEWPORT,
    PHONE_VIEWPORT,
    has_horizontal_overflow,
    measure_brightness,
)
from tests.support.reports import compile_tables, read_figure_text, run_command
from tests.support.synthetic_features import write_synthetic_features

pytestmark = pytest.mark.xdist_group("papers")
LABELS = [f"a mild and lasting feeling, of kind {number}" for number in range(21)]
LABELS += ["γ1", "喜び", "<b>Ärger & 50% $_$", "plain"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    def add_private_text_and_a_rare_label(utterances, vectors):
        for index, utterance in enumerate(utterances):
            private_fields = {
                name: f"secret {getattr(utterance, name)}" for name in ("id", "dialogue", "speaker")
            }
            utterances[index] = replace(utterance, text=f"<i>secret {index}", **private_fields)
        # With one training row, the first label is never predicted.
        rare_indices = [
            index
            for index, utterance in enumerate(utterances)
            if (utterance.label, utterance.split) == (LABELS[0], "train")
        ]
        for index in rare_indices[1:]:
            utterances[index] = replace(utterances[index], label=LABELS[1])

    directory = tmp_path_factory.mktemp("papers")
    features = write_synthetic_features(
        directory / "features", [12] * 60, labels=LABELS, edit=add_private_text_and_a_rare_label
    )
    text_path = get_features_path(features, "text")
    table, header = read_table(text_path)
    header["extractor"] = {"model": "/home/ann/bert", "finetune": False}
    write_table(text_path, table, header)
    settings = load_params(["device=cpu", "train.epochs=4", "mlp.width=32"], None)
    models = ["mlp", "late_fusion"]
    merc.train(features, directory / "runs", models=models, seeds=2, settings=settings)
    merc.evaluate(directory / "runs", directory / "report", settings=settings)
    return directory / "report"


def read_mlp_test_rows(report):
    predictions = pd.read_parquet(report / "predictions.parquet")
    return predictions.query("split == 'test' and model == 'mlp'")


def test_report_names_the_best_model_the_encoder_and_unpredicted_labels(report, page):
    scores = pd.read_csv(report / "tables/scores.csv", index_col=0)
    best_model = scores["dev weighted F1"].idxmax()
    page.goto((report / "report.html").as_uri())
    summary = page.locator("#summary").inner_text()
    assert summary.startswith(f"With stacking, {best_model} leads on dev")
    assert f"On test it scores {scores['test weighted F1'][best_model]:.2f}" in summary
    assert scores.text.dropna().tolist() == ["frozen"] * 2
    assert "encoder is bert, frozen." in page.locator("#table-per_class .description").inner_text()
    rows = read_mlp_test_rows(report).dropna(subset="label")
    flags = pd.read_csv(report / "tables/per_class.csv", index_col=0)["never predicted by"]
    flagged_labels = set(flags.index[flags.str.contains("mlp", na=False)])
    predicted_by_every_seed = set.intersection(*rows.groupby("seed").prediction.agg(set))
    assert flagged_labels
    assert flagged_labels == set(rows.label) - predicted_by_every_seed


def test_matrix_cell_lists_its_utterances_with_their_dialogues(report, page):
    rows = read_mlp_test_rows(report)
    error_counts = rows.query("label != prediction").groupby(["label", "prediction"]).size()
    true_label, predicted_label = error_counts.idxmax()
    cell_rows = rows[(rows.label == true_label) & (rows.prediction == predicted_label)]
    page.goto((report / "report.html").as_uri())
    page.locator("#model").select_option("mlp")
    page.locator("#split").focus()
    arrow_keys = ["ArrowDown"] * LABELS.index(true_label)
    arrow_keys += ["ArrowRight"] * LABELS.index(predicted_label)
    for key in ["Tab", *arrow_keys, "Enter"]:
        page.keyboard.press(key)
    expected_percentage = round(100 * len(cell_rows) / (rows.label == true_label).sum())
    expect(page.locator("#matrix [aria-pressed]")).to_have_text(str(expected_percentage))
    texts = page.locator(".target .text").all_text_contents()
    assert sorted(texts) == sorted(set(cell_rows.text))

    entry = page.locator("#utterances li").first
    entry_rows = rows[rows.text == texts[0]]
    pattern = rf"Model:.*?{re.escape(true_label)} (\d+)%"
    percentage = int(re.search(pattern, entry.locator(".target").inner_text())[1])
    assert percentage == pytest.approx(100 * entry_rows[f"p_{true_label}"].mean(), abs=0.6)
    entry.get_by_role("button", name="Whole dialogue").click()
    dialogue = rows[(rows.dialogue == entry_rows.dialogue.iloc[0]) & (rows.seed == 0)]
    assert entry.locator(".text").all_text_contents() == dialogue.text.tolist()


def test_show_text_false_omits_text_and_names_from_the_page(report, tmp_path, params, page):
    merc.evaluate(report.parent / "runs", tmp_path, settings=params("evaluate.show_text=false"))
    assert "secret" in (report / "report.html").read_text()
    assert "secret" not in (tmp_path / "report.html").read_text()
    page.goto((tmp_path / "report.html").as_uri())
    page.locator("#matrix .diagonal", has_text=re.compile(r"\d")).first.click()
    expect(page.locator(".target").first).to_contain_text(re.compile(r"Speaker \d.*Model:"))


def test_page_fits_each_viewport_and_supports_dark_mode(report, page):
    page.goto((report / "report.html").as_uri())
    for viewport in (PHONE_VIEWPORT, HALF_LAPTOP_VIEWPORT, LAPTOP_VIEWPORT):
        page.set_viewport_size(viewport)
        assert not has_horizontal_overflow(page)
    page.locator("#figure-tsne img").scroll_into_view_if_needed()
    assert measure_brightness(page) > 0.8
    page.emulate_media(color_scheme="dark")
    assert measure_brightness(page) < 0.25


@pytest.mark.parametrize("class_options", ["10pt", "12pt", "twocolumn"])
def test_every_table_compiles_and_fits(report, tmp_path, class_options):
    if not run_command("sh", "-c", "kpsewhich c70min.fd || true"):
        pytest.skip("needs LaTeX's CJK package with its Japanese fonts")
    tables = [
        rf"\begin{{CJK}}{{UTF8}}{{min}}\input{{{path}}}\end{{CJK}}"
        for path in report.glob("tables/*.tex")
    ]
    text = compile_tables(tables, tmp_path, "booktabs,graphicx,textalpha,CJKutf8", class_options)
    score = pd.read_csv(report / "tables/scores.csv")["test macro F1"][0]
    for expected in ("γ1", "Ärger & 50% $", f"{score:.2f}"):
        assert expected in text
    assert "U+" not in text


@pytest.mark.parametrize("name", ["confusion_mlp", "tsne"])
def test_figure_shows_every_class_name_without_overlap(report, page, name):
    text = read_figure_text(page, report / f"figures/{name}.svg")
    assert [label for label in LABELS if label not in text] == []
    assert LABELS[20] in run_command("pdftotext", report / f"figures/{name}.pdf", "-")


def test_each_figure_is_written_as_pdf_and_svg(report):
    names = ["confusion_late_fusion", "confusion_mlp", "learning", "tsne"]
    expected = [f"{name}.{suffix}" for name in names for suffix in ("pdf", "svg")]
    assert sorted(file.name for file in (report / "figures").iterdir()) == expected
