"""Ablations, sweeps and hyperparameter searches, from their settings to their tables."""

from itertools import product
from operator import itemgetter

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from merc.artifacts.features import compute_table_digests
from merc.config.studies import plan_studies
from merc.errors import UserError
from merc.reporting.study_directory import StudyDirectory
from merc.reporting.study_tables import build_study_table
from merc.studies.records import Outcome, StudyResult, read_studies, write_studies
from merc_flows.studies import plan_study_trials
from tests.support.logs import watch_log_messages
from tests.support.synthetic_features import write_synthetic_features


def test_each_distinct_built_in_variant_trains_once(tmp_path, params):
    features = write_synthetic_features(tmp_path / "features", [4, 6, 5, 6, 6])
    trials = plan_study_trials(
        features, params("run_studies=all", "train.seeds=1", "train.epochs=1")
    )
    configs = [
        variant.training_config for variants in trials.studies.values() for variant in variants
    ]
    distinct_configs = {
        (config.name, str(config.settings), str(config.modalities)) for config in configs
    }
    pending_trials = trials.list_pending()
    assert len(pending_trials) == len(distinct_configs) < len(configs)
    for trial in pending_trials:
        trial()
    assert not trials.list_pending()
    assert not list((tmp_path / "cache/runs").rglob("*.safetensors"))

    write_studies(tmp_path / "serialized", trials.collect_results())
    studies = read_studies(tmp_path / "serialized")
    for study in studies:
        if not study.outcomes[-1].swept:
            losses = [
                itemgetter("loss", "dev_log_loss")(outcome.diagnostics[0])
                for outcome in study.outcomes
                if outcome.is_kept
            ]
            assert len(set(losses)) == len(losses), study.name

    directory = tmp_path / "out"
    StudyDirectory(directory, features, list(trials.studies)).write(studies)
    assert len(list((directory / "tables").iterdir())) == 3 * len(studies)
    assert (directory / "report.html").read_text().count("<img") == 3
    ablation = next(study for study in studies if study.name == "dmhg_leds_ablation")
    projected_variants = [outcome.variant[:2] for outcome in ablation.outcomes if outcome.map]
    assert projected_variants == ["A1", "A2", "A3", "A4"]
    assert ablation.map_of_inputs["target"] == ablation.outcomes[0].map["target"]
    ablation_table = (directory / "tables/study_dmhg_leds_ablation.md").read_text()
    assert "| A4 MLP (graph_rate_share=" in ablation_table


def test_study_directory_rejects_results_without_an_output_manifest(features, tmp_path):
    write_studies(tmp_path, [StudyResult("mine", compute_table_digests(features), [])])
    with pytest.raises(UserError, match=r"studies\.json"):
        StudyDirectory(tmp_path, features, ["mine"])


def test_grid_search_reports_a_test_score_only_for_the_best_on_dev(features, tmp_path, params):
    grid = "{mlp.learning_rate: [0.00001, 0.003], match.width: [8], train.epochs: [1, 2]}"
    study = f"studies.mine={{models: [mlp, match], grid: {grid}}}"
    trials = plan_study_trials(features, params(study, "run_studies=[mine]", "train.seeds=1"))
    for trial in trials.list_pending():
        trial()
    messages = []
    with watch_log_messages(messages.append):
        StudyDirectory(tmp_path, features, ["mine"]).write(trials.collect_results())
    table = pd.read_csv(tmp_path / "tables/study_mine.csv")
    assert table.model.tolist() == ["mlp"] * 4 + ["match"] * 2
    best_indices = table.groupby("model", sort=False)["dev network weighted F1"].idxmax()
    assert table.dropna(subset="test weighted F1").index.tolist() == best_indices.tolist()
    # Two models, each with and without stacking.
    assert (tmp_path / "studies.json").read_text().count('"test"') == 2 * 2
    assert "for mlp, keep mlp.learning_rate=0.003 train.epochs=2" in messages[-1]
    assert "Search budget: 6 candidates in 6 runs" in messages[-1]


def test_random_search_is_seeded_and_covers_its_ranges(params):
    def sample_models(*overrides):
        space = "{match.learning_rate: {low: 0.00001, high: 0.1, log: true}, match.width: [8, 16]}"
        depth = "studies.mine.random.match.hypergraph_layers={low: 1, high: 3}"
        study = f"studies.mine={{models: [match], random: {space}, trials: 60}}"
        variants = plan_studies(params(study, *overrides, "run_studies=[mine]", depth))["mine"]
        return [variant.training_config.model for variant in variants]

    models = sample_models()
    assert len(set(models)) == 60
    assert sample_models("studies.mine.trials=5") == models[:5]
    assert sample_models("studies.mine.seed=1")[:5] != models[:5]
    sizes = {(model.width, model.hypergraph_layers) for model in models}
    assert sizes == set(product([8, 16], [1, 2, 3]))
    exponents = np.log10([model.learning_rate for model in models])
    assert stats.kstest(exponents, stats.uniform(-5, 4).cdf).pvalue > 0.05


def test_as_published_variant_disables_mercs_additions(params):
    studies = plan_studies(params("data.corpus=meld", "run_studies=[dmhg_leds_repairs]"))
    configs = [
        variant.training_config
        for variant in studies["dmhg_leds_repairs"]
        if variant.name == "as published"
    ]
    additions = {
        (config.model.graph_rate_share, config.train.average_weights) for config in configs
    }
    assert additions == {(1, False)}


def test_variant_table_compares_with_the_first_row_and_corrects_p_values():
    def build_outcome(name, f1_by_seed, **model_settings):
        matrices = [[[f1, 100 - f1], [100 - f1, f1]] for f1 in f1_by_seed]
        settings = {"model": {"width": 8, "gate": "none"} | model_settings}
        return Outcome("match", name, None, settings, {"dev": matrices, "test": matrices}, [])

    reference_f1 = [80, 82, 81]
    narrow_f1 = [70, 73, 70]
    outcomes = [
        build_outcome("reference", reference_f1),
        build_outcome("narrow", narrow_f1, width=4),
        build_outcome("another model's setting", reference_f1),
        build_outcome("unused setting", reference_f1, gate="entropy"),
    ]
    rows = build_study_table(StudyResult("s", {}, outcomes)).rows
    p_value = 2 * stats.ttest_ind(narrow_f1, reference_f1, equal_var=False).pvalue
    assert rows[0][2:] == [*["81.00 ± 1.00", "", ""] * 2, "the reference"]
    assert rows[1][2:] == [*["71.00 ± 1.73", "-10.00", f"{p_value:.3f}"] * 2, "width: 8 → 4"]
    assert rows[2][-3:] == ["", "", "nothing for this model"]
    assert rows[3][-3:] == ["", "", "gate: none → entropy (no effect on this model)"]


def test_sweep_has_a_reference_and_tests_only_the_affected_model(features, tmp_path, params):
    study = "studies.mine={models: [mlp, late_fusion], sweep: [{set: [mlp.width], to: [8, 16]}]}"
    settings = params(
        study, "run_studies=[mine]", "train.seeds=2", "train.epochs=1", "mlp.width=16"
    )
    trials = plan_study_trials(features, settings)
    assert len(trials.list_pending()) == 3 * 2
    for trial in trials.list_pending():
        trial()
    StudyDirectory(tmp_path, features, ["mine"]).write(trials.collect_results())
    table = pd.read_csv(tmp_path / "tables/study_mine.csv")
    unchanged = "nothing for this model"
    mlp_changes = ["the reference", "width: 16 → 8", unchanged]
    late_fusion_changes = ["the reference", unchanged, unchanged]
    assert table["what changed"].tolist() == mlp_changes + late_fusion_changes
    assert table["dev p"].dropna().index.tolist() == [1]
    scores = table["dev weighted F1"]
    assert table["dev Δ"][1] == pytest.approx(scores[1] - scores[0], abs=1e-3)
    assert "late_fusion" not in (tmp_path / "figures/study_mine.svg").read_text()


@pytest.mark.parametrize(("study", "message"), [
    ("{models: [mlp], variants: {a: [text.model=x]}}", "variant 'a'.*cannot vary"),
    ("{models: [mlp], variants: {a: [mlp.depth=3]}}", "unknown key 'mlp.depth'"),
    ("{models: [mlp], sweep: [{set: [mlp.dropout], to: [0.1, 7]}]}", "mlp.dropout is 7"),
    ("{models: [mlp]}", "one of variants, sweep, grid and random"),
    ("{models: [mlp], grid: {mlp.width: [8, 7]}}", "mlp.width is 7"),
    ("{models: [mlp], grid: {match.width: [8]}}", "match.width, which is of none of its models"),
    ("{models: [mlp], random: {mlp.dropout: {low: 0, high: 0.5, log: true}}}", "with log above 0"),
    ("{models: [mlp], variants: {a: []}, tsne: [b]}", "tsne names 'b'"),
    ("{models: [gcn], variants: {a: []}}", "Unknown model 'gcn'"),
])  # fmt: skip
def test_plan_studies_rejects_invalid_settings(params, study, message):
    with pytest.raises(UserError, match=message):
        plan_studies(params(f"studies.mine={study}", "run_studies=[mine]"))


def test_study_overrides_apply_to_all_its_variants(params):
    def list_stacking_flags(*overrides):
        settings = params("run_studies=[match_ablation, match_sensitivity]", *overrides)
        return [
            {variant.training_config.model.mix for variant in variants}
            for variants in plan_studies(settings).values()
        ]

    assert list_stacking_flags() == [{False}, {False}]
    assert list_stacking_flags("studies.match_ablation.set=[]") == [{True}, {False}]
