"""The LaTeX table and the figure of a sweep over named values."""

import json
import re

import pytest

from merc.artifacts.features import compute_table_digests
from merc.reporting.study_directory import StudyDirectory
from merc.studies.records import Outcome, StudyResult
from tests.support.reports import compile_tables, read_figure_text

SWEEPS = {
    "dmhg_leds.transform": ["chebyshev_kan", "transformer_ffn", "fourier_kan", "mlp"],
    "train.modalities": [["text", "audio"], ["text", "face"], ["text", "audio", "face"]],
    "dmhg_leds.similarity_threshold": [0.1, 0.2, 0.3, 0.4],
}


def build_outcome(model, variant, swept, f1):
    matrices = [[[count, 100 - count], [100 - count, count]] for count in (f1 - 1, f1 + 1)]
    settings = {"model": {"mix": False}}
    if swept:
        key, value = swept
        settings["model"][key] = value
    return Outcome(model, variant, swept, settings, {"dev": matrices, "test": matrices}, [])


def write_study(directory, features, outcomes):
    study = StudyResult("my_sweep", compute_table_digests(features), outcomes)
    StudyDirectory(directory, features, [study.name]).write([study])
    return directory


@pytest.fixture(scope="module")
def study_directory(tmp_path_factory, features):
    outcomes = [build_outcome("dmhg_leds", "unchanged", None, 60)]
    for key, values in SWEEPS.items():
        for value in map(json.dumps, values):
            f1 = 80 if value == '"mlp"' else 60 + len(outcomes)
            outcomes.append(build_outcome("dmhg_leds", f"{key} = {value}", (key, value), f1))
    return write_study(tmp_path_factory.mktemp("sweep"), features, outcomes)


def test_twelve_row_sweep_is_one_labelled_table_with_whole_words(study_directory, tmp_path):
    source = (study_directory / "tables/study_my_sweep.tex").read_text()
    assert len(re.findall(r"\\begin\{table", source)) == 1
    assert all(rule in source for rule in (r"\toprule", r"\midrule", r"\bottomrule"))
    reference = r"See Table~\ref{tab:study_my_sweep}."
    text = compile_tables([reference, source], tmp_path, passes=2)
    assert "See Table 1." in text
    # OT1 fonts draw an underscore as a rule, which is not in the PDF's text.
    assert len(re.findall(r"dmhg.?leds\.similarity.?threshold", text)) == 4
    assert re.findall(r"\\textbf\{([\d.]+)", source) == ["80.00", "80.00"]


def test_best_score_is_bold_for_each_model(features, tmp_path):
    scores = [("mlp", "a", 50), ("mlp", "b", 55), ("match", "a", 70), ("match", "b", 65)]
    outcomes = [build_outcome(model, variant, None, f1) for model, variant, f1 in scores]
    source = (write_study(tmp_path, features, outcomes) / "tables/study_my_sweep.tex").read_text()
    assert re.findall(r"\\textbf\{([\d.]+)", source) == ["55.00", "55.00", "70.00", "70.00"]


def test_sweep_figure_shows_named_values_without_overlap(study_directory, page):
    text = read_figure_text(page, study_directory / "figures/study_my_sweep.svg")
    for expected in (*SWEEPS["dmhg_leds.transform"], "[text, audio, face]", "0.4"):
        assert expected in text
