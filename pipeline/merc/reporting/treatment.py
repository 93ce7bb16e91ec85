"""Describes which of merc's own additions, such as stacking, are behind each model's scores."""

import json
from typing import Any

from merc.evaluation.results import EvaluationResults, SeedResult
from merc.training.trained import is_selected_after_stacking

# The keys of the `train` section that change how a network is trained.
TRAIN_KEYS = ("average_weights", "text_swap", "modality_dropout")


def _get_treatment(run: SeedResult) -> dict[str, Any]:
    """Return the settings of merc's additions that apply to the model, by their display names."""
    settings = run.bundle.settings
    treatment = {}
    if run.network_probabilities is not None:
        treatment["stacking"] = run.is_stacked
        treatment |= {key: settings["train"][key] for key in TRAIN_KEYS if key in settings["train"]}
    if "class_weights" in settings["model"]:
        treatment["class_weights"] = settings["model"]["class_weights"]
    return treatment


def describe_treatment_differences(results: EvaluationResults) -> list[str]:
    """Return a table cell per model, with its value of each setting on which the models differ."""
    treatments = [_get_treatment(runs[0]) for runs in results.runs.values()]
    cells = []
    for treatment in treatments:
        differences = []
        for key, value in treatment.items():
            if any(other.get(key, value) != value for other in treatments):
                formatted_value = json.dumps(value).strip('"')
                differences.append(f"{key}={formatted_value}")
        cells.append(", ".join(differences))
    return cells


def describe_stacking(results: EvaluationResults) -> str:
    """Return a phrase such as "with stacking", which qualifies the scores in `results`."""
    stacked_models = results.stacked_models
    if not stacked_models:
        return "without stacking"
    if len(stacked_models) == len(results.remove_stacking().runs):
        return "with stacking"
    return f"with stacking for {' and '.join(stacked_models)} only"


def describe_epoch_selection(results: EvaluationResults) -> str:
    """Return a sentence on the models whose epoch was selected after stacking, if there are any."""
    models = [
        model for model, runs in results.runs.items() if is_selected_after_stacking(runs[0].bundle)
    ]
    if not models:
        return ""
    return (
        f"For {' and '.join(models)}, merc 0.4.0 recorded each epoch's dev score with stacking, "
        "and selected the epoch on it."
    )
