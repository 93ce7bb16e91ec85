"""Training and evaluation. Neither needs a media library."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from merc.api.arguments import (
    PathName,
    SettingsLike,
    to_name_list,
    to_optional_path,
    to_params,
    to_path,
)
from merc.config.consistency import (
    resolve_training_params,
    validate_overrides_match_features,
    validate_overrides_match_training,
)
from merc.errors import convert_os_errors
from merc.evaluation.settings import EvaluateSettings
from merc.training.runs import train_models

if TYPE_CHECKING:
    from merc.evaluation.results import Metrics


@convert_os_errors()
def train(
    features: PathName,
    out: PathName,
    *,
    models: str | Sequence[str] | None = None,
    seeds: int | None = None,
    settings: SettingsLike = None,
    copy_encoder: bool = True,
) -> list[Path]:
    """Train each model with each seed, and select its epoch on the dev split.

    Args:
        features: An extract directory, or its `Features`. Its corpus determines the preset.
        out: The runs directory to write.
        models: The names of the models. By default, the setting `models`.
        seeds: The number of seeds. By default, `train.seeds`.
        settings: Overrides such as `{"train.epochs": 5}`, or the path of a params.yaml.
        copy_encoder: Whether to copy a fine-tuned encoder to `out`, which makes it self-contained.

    Returns:
        The bundle directories, `out/MODEL/seed-K`.
    """
    extract_directory = to_path(features, "features")
    runs_directory = to_path(out, "out")
    params = to_params(settings, models=to_name_list(models), train__seeds=seeds)
    params = resolve_training_params(params, extract_directory)
    # Validate the settings of all models before the first one trains.
    configs = [
        params.resolve_training_config(name) for name in dict.fromkeys(params.selection.models)
    ]
    return train_models(extract_directory, runs_directory, configs, params.machine, copy_encoder)


@convert_os_errors()
def evaluate(
    runs: PathName,
    out: PathName,
    *,
    features: PathName | None = None,
    studies: PathName | None = None,
    models: str | Sequence[str] | None = None,
    settings: SettingsLike = None,
) -> "Metrics":
    """Score trained models, and write the report.

    Args:
        runs: A runs directory, one model's directory, or one bundle.
        out: The report directory to write.
        features: The extract directory to score. By default, the one that the models trained on.
        studies: An output directory of `merc study`, whose results the report includes.
        models: The names of the models to score. By default, all in `runs`.
        settings: Overrides, or the path of a params.yaml. They must name the plug-ins that the
            bundles use.

    Returns:
        The contents of metrics.json, as `[model][split][metric]["mean"]`. Accuracy and F1 are in
        percent.
    """
    from merc.evaluation.bundles import find_bundles, find_training_features
    from merc.evaluation.results import ScoringConfig
    from merc.reporting.evaluate import write_evaluation

    params = to_params(settings)
    if models is None and params.overrides.get("models"):
        models = params.selection.models
    scoring = ScoringConfig(
        to_path(runs, "runs"),
        to_name_list(models),
        to_optional_path(features, "features"),
        params.parse_section("evaluate", EvaluateSettings),
        params.data.max_repeated_share,
        params.machine,
        params.model_plug_ins,
    )
    if params.overrides:
        bundles = {}
        for model_bundles in find_bundles(scoring.runs, scoring.models).values():
            bundles.update(model_bundles)
        for path, bundle in bundles.items():
            validate_overrides_match_training(params, path, bundle)
        modalities = {modality for bundle in bundles.values() for modality in bundle.widths}
        extract_directory = scoring.features or find_training_features(bundles)
        validate_overrides_match_features(params, extract_directory, sorted(modalities))
        scoring = replace(scoring, features=extract_directory)
    return write_evaluation(scoring, to_path(out, "out"), to_optional_path(studies, "studies"))
