"""Each network's score without stacking, in metrics.json, the tables and the summary."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from sklearn.metrics import f1_score

import merc
from merc.config.resolved import BUILT_IN_PARAMS, load_params
from merc.models.baselines.mlp.network import Mlp
from merc.plugins import BUILT_IN_COMPONENTS
from merc.reporting.study_directory import StudyDirectory
from merc_flows.studies import plan_study_trials
from tests.support.logs import watch_log_messages
from tests.support.synthetic_features import write_synthetic_features

SPLITS = ("dev", "test")


class PlugIn(merc.ModelSettings):
    network = "merc.models.baselines.mlp.network:Mlp"


def read_table(directory, name):
    return pd.read_csv(directory / f"tables/{name}.csv", index_col=0)


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    """One network with and without stacking, and with all-zero weights, in one report."""
    directory = tmp_path_factory.mktemp("experiment")
    widths = {"text": 6, "audio": 4, "face": 3}
    features = write_synthetic_features(directory / "features", [8] * 60, feature_dims=widths)
    settings = load_params(
        [
            "device=cpu",
            "train={seeds: 2, epochs: 6, keep_epochs: true}",
            "mlp={mix: true, learning_rate: 0.01}",
            "unstacked={model: mlp, mix: false, learning_rate: 0.01}",
            "evaluate.show_epoch_chosen_on_test=true",
        ],
        None,
    )
    runs = directory / "runs"
    merc.train(features, runs, models=["mlp", "unstacked", "late_fusion"], settings=settings)
    for path in shutil.copytree(runs / "mlp", runs / "zeros").glob("*/weights.safetensors"):
        weights = load_file(path)
        zeros = {
            name: torch.zeros_like(tensor)
            for name, tensor in weights.items()
            if name.startswith("network.")
        }
        save_file(weights | zeros, path)
    messages = []
    with watch_log_messages(messages.append):
        merc.evaluate(runs, directory / "report", settings=settings)
    (directory / "terminal.txt").write_text("\n".join(messages))
    return directory


@pytest.fixture
def metrics(experiment):
    return json.loads((experiment / "report/metrics.json").read_text())


@pytest.mark.parametrize("split", SPLITS)
def test_network_score_equals_the_score_of_the_same_run_without_stacking(
    experiment, metrics, split
):
    expected = metrics["unstacked"][split]["weighted_f1"]
    assert metrics["mlp"][split]["weighted_f1"] != expected
    assert metrics["mlp"][split].get("network_weighted_f1") == expected
    assert metrics["unstacked"][split]["network_weighted_f1"] == expected
    assert metrics["late_fusion"][split]["network_weighted_f1"] == {"mean": None, "std": None}
    column = read_table(experiment / "report", "scores")[f"{split} network weighted F1"]
    assert column["mlp"] == pytest.approx(expected["mean"], abs=1e-3)
    assert pd.isna(column["late_fusion"])
    assert f"{split} network weighted F1" in (experiment / "terminal.txt").read_text()


def test_stacking_changes_neither_the_selected_epoch_nor_the_network_weights(experiment):
    for seed in ("seed-0", "seed-1"):
        stacked = load_file(experiment / f"runs/mlp/{seed}/weights.safetensors")
        unstacked = load_file(experiment / f"runs/unstacked/{seed}/weights.safetensors")
        assert all(stacked[f"network.{name}"].equal(value) for name, value in unstacked.items())
    test_selected = read_table(experiment / "report", "epoch_chosen_on_test")
    assert test_selected.loc["mlp"].equals(test_selected.loc["unstacked"])


def test_all_zero_network_has_the_score_of_a_constant_prediction(experiment, metrics):
    rows = merc.load_features(experiment / "features").table()
    labels = rows.query("split == 'test'").label.dropna()
    expected = 100 * f1_score(labels, ["calm"] * len(labels), average="weighted")
    scores = metrics["zeros"]["test"]
    assert scores["weighted_f1"]["mean"] > expected + 20
    assert scores.get("network_weighted_f1") == pytest.approx(
        {"mean": expected, "std": 0}, abs=1e-3
    )


def test_networks_are_compared_apart_from_stacked_models(experiment, metrics):
    report = experiment / "report"
    for name, prefix in {"comparisons": "", "network_comparisons": "network_"}.items():
        for first, row in read_table(report, name).iterrows():
            means = [
                metrics[model]["test"][f"{prefix}weighted_f1"]["mean"]
                for model in (first, row.second)
            ]
            assert row["Δ"] == pytest.approx(means[0] - means[1], abs=1e-3)
    assert set(read_table(report, "network_intervals").index) == {"mlp", "unstacked", "zeros"}
    terminal = (experiment / "terminal.txt").read_text()
    assert "With stacking for mlp and zeros only, " in terminal
    network_f1 = metrics["mlp"]["dev"]["network_weighted_f1"]["mean"]
    assert (
        "Without stacking, the network mlp shares the lead on dev, with a weighted F1 of "
        f"{network_f1:.2f}"
    ) in terminal


def test_main_table_marks_unequal_treatment(experiment):
    cells = read_table(experiment / "report", "scores").get("unequal treatment", pd.Series())
    assert cells.dropna().to_dict() == {
        "mlp": "stacking=true",
        "zeros": "stacking=true",
        "unstacked": "stacking=false",
    }


def test_evaluation_runs_each_network_once(experiment, tmp_path, monkeypatch):
    row_counts = []
    forward = Mlp.forward

    def count_rows(network, batch):
        row_counts.append(len(batch.dialogue))
        return forward(network, batch)

    monkeypatch.setattr(Mlp, "forward", count_rows)
    merc.evaluate(experiment / "runs/mlp/seed-0", tmp_path)
    assert sum(row_counts) == len(pd.read_parquet(tmp_path / "predictions.parquet"))
    assert "unequal treatment" not in read_table(tmp_path, "scores")


def test_macro_f1_averages_over_the_labelled_classes_of_each_split(tmp_path, params):
    def remove_class_from_test(utterances, vectors):
        for index, utterance in enumerate(utterances):
            if (utterance.split, utterance.label) == ("test", "glad"):
                utterances[index] = replace(utterance, label="calm")

    features = write_synthetic_features(tmp_path / "features", edit=remove_class_from_test)
    merc.train(features, tmp_path / "runs", models="late_fusion", seeds=1, settings=params())
    metrics = merc.evaluate(tmp_path / "runs", tmp_path / "report")["late_fusion"]["test"]
    rows = pd.read_parquet(tmp_path / "report/predictions.parquet").query("split == 'test'")
    rows = rows.dropna(subset="label")
    assert "glad" in set(rows.prediction)
    expected = f1_score(rows.label, rows.prediction, labels=["calm", "cross"], average="macro")
    assert metrics["macro_f1"]["mean"] == pytest.approx(100 * expected, abs=1e-3)


def test_study_tables_show_an_ablation_that_stacking_hides(features, tmp_path, params):
    variants = "{default: [], untrained: [mlp.learning_rate=1e-9], unstacked: [mlp.mix=false]}"
    settings = params(
        "train={seeds: 1, epochs: 3}",
        "mlp={mix: true, learning_rate: 0.003}",
        f"studies.ablation={{models: [mlp], variants: {variants}}}",
        "studies.search={models: [mlp], grid: {mlp.learning_rate: [0.000001, 0.003]}}",
        "run_studies=[ablation, search]",
    )
    trials = plan_study_trials(features, settings)
    for trial in trials.list_pending():
        trial()
    messages = []
    with watch_log_messages(messages.append):
        StudyDirectory(tmp_path, features, ["ablation", "search"]).write(trials.collect_results())
    ablation = read_table(tmp_path, "study_ablation").set_index("variant")
    search = read_table(tmp_path, "study_search").query("choice == 'kept'")
    for split in SPLITS:
        assert f"{split} network weighted F1" in ablation
        expected = ablation.loc["unstacked", f"{split} weighted F1"]
        assert ablation.loc["default", f"{split} network weighted F1"] == expected
        assert search.loc["mlp", f"{split} network weighted F1"] == expected
        assert ablation.loc["untrained", f"{split} network Δ"] < -30
        assert ablation.loc["untrained", f"{split} Δ"] > -15
    assert "Stacking is off for: mlp, unstacked." in messages[-1]
    assert "(best dev network weighted F1)" in messages[-1]


@pytest.mark.parametrize("corpus", BUILT_IN_PARAMS["presets"])
def test_preset_gives_every_model_the_same_additions(params, corpus):
    settings = params(f"data.corpus={corpus}", f"mine.model={__name__}:PlugIn")
    models = {
        name: settings.resolve_training_config(name).model
        for name in [*BUILT_IN_COMPONENTS["model"], "mine"]
    }
    assert {model.mix for name, model in models.items() if name != "late_fusion"} == {True}
    assert not models["match"].text_skip
    if corpus == "iemocap":  # the baselines' authors balance its classes
        models = {
            name: models[name] for name in ("dmhg_leds", "match", "mlp", "late_fusion", "mine")
        }
    assert len({model.class_weights for model in models.values()}) == 1


def test_model_class_weights_override_the_presets(params):
    settings = params("data.corpus=meld", "mlp.class_weights=none")
    settings = replace(settings, encoder_preset="meld_base")
    assert settings.resolve_training_config("mlp").model.class_weights == "none"
    assert settings.resolve_training_config("m3net").model.class_weights == 0.3
