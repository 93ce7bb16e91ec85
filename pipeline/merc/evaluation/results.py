"""Scores every bundle in a runs directory on the dev and test splits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

from merc.artifacts.bundle import EPOCHS_DIRECTORY, Bundle
from merc.artifacts.features import list_folds
from merc.corpora.data_warning import DataWarning
from merc.errors import UserError, log
from merc.evaluation.bundles import (
    BundlesByFold,
    find_bundles,
    find_training_features,
    group_by_seed,
)
from merc.evaluation.leakage_checks import check_bundle_leakage
from merc.evaluation.metrics import compute_sample_std, compute_split_confusion
from merc.evaluation.projections import (
    INPUT_PROJECTION_NAME,
    Projection,
    project_embeddings,
    project_inputs,
)
from merc.evaluation.settings import EvaluateSettings
from merc.hardware import MachineSettings, resolve_runtime
from merc.settings import HELD_OUT_SPLITS, MODALITIES, Split
from merc.training.dataset import Dataset, load_dataset
from merc.training.metrics import compute_classification_metrics
from merc.training.trained import ModelClasses, TrainedModel

# The content of metrics.json, indexed as [model][split][metric]["mean" or "std"].
Metrics = dict[str, dict[Split, dict[str, dict[str, float | None]]]]
DatasetsByFold = dict[int | None, Dataset]


@dataclass(frozen=True)
class ScoringConfig:
    """The inputs and settings of an evaluation."""

    runs: Path  # a runs directory, one model's directory, or one bundle
    models: Sequence[str] | None  # None selects all models
    features: Path | None  # None selects the extract directory that the bundles record
    settings: EvaluateSettings
    max_overlap_fraction: float  # of a held-out split with the training data
    machine: MachineSettings
    plug_ins: ModelClasses


@dataclass(frozen=True)
class SeedResult:
    """The held-out predictions of one model and seed, pooled over folds."""

    bundles: list[Bundle]  # one per fold
    probabilities: np.ndarray  # (row_count, class_count)
    best_test_confusion: np.ndarray | None  # of the epoch that is best on test, without stacking
    network_probabilities: np.ndarray | None = None  # without stacking; None without a network
    is_stacked: bool = False  # whether stacking follows a network

    @property
    def bundle(self) -> Bundle:
        """The first fold's bundle."""
        return self.bundles[0]


@dataclass(frozen=True)
class EvaluationResults:
    """The held-out predictions of all models and seeds."""

    features_directory: Path
    fold_count: int | None  # None without cross-validation
    data: Dataset  # the held-out rows of all folds, without feature vectors
    runs: dict[str, list[SeedResult]]  # by model, in seed order
    projections: dict[str, Projection]  # of the inputs, and of each model's first seed
    warnings: list[DataWarning]

    @property
    def splits(self) -> list[Split]:
        """The held-out splits that have labelled rows."""
        return [
            split
            for split in HELD_OUT_SPLITS
            if (self.data.target[self.data.split == split] >= 0).any()
        ]

    @property
    def reported_split(self) -> Split:
        """The split of the single-split tables and figures: test if it has labels, or else dev."""
        return self.splits[-1]

    @property
    def stacked_models(self) -> list[str]:
        return [model for model, runs in self.runs.items() if runs[0].is_stacked]

    def remove_stacking(self) -> "EvaluationResults":
        """Return the results of each network alone. Models without a network are omitted."""
        network_runs: dict[str, list[SeedResult]] = {}
        for model, runs in self.runs.items():
            for run in runs:
                if run.network_probabilities is not None:
                    unstacked = replace(
                        run, probabilities=run.network_probabilities, is_stacked=False
                    )
                    network_runs.setdefault(model, []).append(unstacked)
        return replace(self, runs=network_runs)

    def compute_confusions(self, model: str, split: Split) -> np.ndarray:
        """Return each seed's confusion matrix, as (seed_count, true, predicted)."""
        runs = self.runs[model]
        return np.stack(
            [compute_split_confusion(self.data, run.probabilities, split) for run in runs]
        )

    def compute_f1(self, model: str, split: Split) -> np.ndarray:
        """Return each seed's weighted F1, in percent."""
        return compute_classification_metrics(self.compute_confusions(model, split))["weighted_f1"]

    def compute_network_f1(self, model: str, split: Split) -> np.ndarray | None:
        """Return each seed's weighted F1 without stacking, or None if `model` has no network."""
        networks = self.remove_stacking()
        return networks.compute_f1(model, split) if model in networks.runs else None

    def compute_log_loss(self, model: str, split: Split) -> np.ndarray:
        """Return each seed's mean negative log probability of the true label, in nats."""
        indices = np.flatnonzero((self.data.split == split) & (self.data.target >= 0))
        target = self.data.target[indices]
        probabilities = np.stack([run.probabilities[indices, target] for run in self.runs[model]])
        return -np.log(probabilities.astype(float).clip(np.finfo(np.float32).tiny)).mean(1)

    def find_unpredicted_labels(self, model: str) -> dict[str, int]:
        """Return the reported split's labels that some seed never predicts, with the seed count."""
        matrices = self.compute_confusions(model, self.reported_split)
        has_support = matrices[0].sum(1) > 0
        seed_counts = (matrices.sum(1) == 0).sum(0) * has_support
        counts_by_label = zip(self.data.labels, seed_counts, strict=True)
        return {label: int(count) for label, count in counts_by_label if count}

    def compute_metrics(self) -> Metrics:
        """Return the mean and standard deviation over seeds of every metric."""
        metrics: Metrics = {model: {} for model in self.runs}
        for model, split in product(self.runs, self.splits):
            values_by_metric = compute_classification_metrics(
                self.compute_confusions(model, split)
            ) | {
                "network_weighted_f1": self.compute_network_f1(model, split),
                "log_loss": self.compute_log_loss(model, split),
            }
            metrics[model][split] = {
                metric: _summarize_seeds(values) for metric, values in values_by_metric.items()
            }
        return metrics


def _summarize_seeds(values: np.ndarray | None) -> dict[str, float | None]:
    if values is None:
        return {"mean": None, "std": None}
    std = round(compute_sample_std(values), 4) if len(values) > 1 else None
    return {"mean": round(values.mean(), 4), "std": std}


def _select_inputs(
    bundle: Bundle, data: Dataset, bundle_directory: Path, features_directory: Path
) -> Dataset:
    """Return `data` with only the modalities of `bundle`, after checking labels and extractors."""
    if bundle.labels != data.labels:
        raise UserError(
            f"{bundle_directory} has the labels {bundle.labels}, but other bundles have "
            f"{data.labels}."
        )
    for modality in bundle.widths:
        extractor_metadata = data.extractors[modality]
        if data.vectors[modality].present.any() and not bundle.uses_extractor(
            modality, extractor_metadata
        ):
            raise UserError(
                f"{bundle_directory} was trained on {modality} features from "
                f"{bundle.extractors[modality]}, but those in {features_directory} are from "
                f"{extractor_metadata}. Extract with the same settings."
            )
    return replace(data, vectors={modality: data.vectors[modality] for modality in bundle.widths})


def _pool_folds(held_out: DatasetsByFold) -> Dataset:
    """Concatenate the scored rows of all folds, adding a `fold` column with cross-validation."""
    tables = []
    for fold, data in held_out.items():
        table = data.table.take(data.original_row_indices)
        if fold:
            table = table.append_column("fold", pa.repeat(fold, len(table)))
        tables.append(table)
    return Dataset(pa.concat_tables(tables), data.labels, {})


def _validate_model(
    model_name: str,
    bundles_by_fold: BundlesByFold,
    held_out: DatasetsByFold,
    results: EvaluationResults,
    config: ScoringConfig,
) -> list[DataWarning]:
    """Check one seed's bundles for data leakage and missing modalities, and return warnings."""
    features_directory = results.features_directory
    warnings = []
    fold_inputs = []
    for fold, (directory, bundle) in bundles_by_fold.items():
        inputs = _select_inputs(bundle, held_out[fold], directory, features_directory)
        fold_inputs.append(inputs)
        warnings += check_bundle_leakage(
            directory, bundle, inputs, features_directory, fold, config.max_overlap_fraction
        )
    for split in results.splits:
        present_modalities = set()
        for inputs in fold_inputs:
            for modality, vectors in inputs.vectors.items():
                if vectors.present[inputs.split == split].any():
                    present_modalities.add(modality)
        missing = [modality for modality in bundle.widths if modality not in present_modalities]
        if not missing:
            continue
        message = f"{model_name} uses {' and '.join(missing)} features, but the {split} split"
        if not config.settings.allow_missing_modalities:
            raise UserError(
                f"{message} of {features_directory} has none. Extract them, or set "
                "evaluate.allow_missing_modalities=true to score the model without them."
            )
        warnings.append(DataWarning(f"{message} has none"))
    return warnings


def _compute_best_test_confusion(model: TrainedModel, data: Dataset) -> np.ndarray:
    """Return the test confusion matrix of the epoch with the best test F1, without stacking."""
    if not (model.directory / EPOCHS_DIRECTORY).is_dir():
        raise UserError(
            f"evaluate.show_epoch_chosen_on_test is true, but {model.directory} stores only its "
            "best epoch. Train with train.keep_epochs=true."
        )
    matrices = []
    for record in model.bundle.history:
        model.load_epoch_weights(int(record["epoch"]))
        prediction = model.predict(data)
        probabilities = prediction.network_probabilities
        if probabilities is None:
            probabilities = prediction.probabilities
        matrices.append(compute_split_confusion(data, probabilities, "test"))
    return matrices[compute_classification_metrics(np.stack(matrices))["weighted_f1"].argmax()]


def _score_seed(
    model_name: str,
    bundles_by_fold: BundlesByFold,
    held_out: DatasetsByFold,
    results: EvaluationResults,
    config: ScoringConfig,
) -> SeedResult:
    """Predict each fold's held-out rows. A model's first seed adds to `results.projections`."""
    device = resolve_runtime(config.machine).device
    probabilities = []
    network_probabilities = []
    best_test_confusions = []
    for fold_index, (fold, data) in enumerate(held_out.items()):
        directory, bundle = bundles_by_fold[fold]
        model = TrainedModel(directory, device, config.plug_ins)
        inputs = _select_inputs(bundle, data, directory, results.features_directory)
        prediction = model.predict(inputs)
        probabilities.append(prediction.probabilities[data.original_row_indices])
        if prediction.network_probabilities is not None:
            network_probabilities.append(
                prediction.network_probabilities[data.original_row_indices]
            )
        if fold_index == 0 and not results.runs[model_name]:
            projection = project_embeddings(data, prediction.embeddings)
            if projection:
                results.projections[model_name] = projection
        if config.settings.show_epoch_chosen_on_test and "test" in results.splits:
            best_test_confusions.append(_compute_best_test_confusion(model, inputs))
    return SeedResult(
        bundles=[bundle for _, bundle in bundles_by_fold.values()],
        probabilities=np.concatenate(probabilities),
        best_test_confusion=np.sum(best_test_confusions, 0) if best_test_confusions else None,
        network_probabilities=(
            np.concatenate(network_probabilities) if network_probabilities else None
        ),
        is_stacked=bundle.settings["model"].get("mix", False),
    )


def score_runs(config: ScoringConfig) -> EvaluationResults:
    """Validate the bundles that `config` selects, and predict the held-out rows with each.

    Raises:
        UserError: If the features do not match the bundles, or overlap their training data.
    """
    bundles_by_model = find_bundles(config.runs, config.models)
    all_bundles: dict[Path, Bundle] = {}
    for bundles in bundles_by_model.values():
        all_bundles |= bundles
    features_directory = config.features or find_training_features(all_bundles)
    labels = next(iter(all_bundles.values())).labels
    seeds_by_model = {
        model_name: group_by_seed(bundles, features_directory)
        for model_name, bundles in bundles_by_model.items()
    }
    folds = list_folds(features_directory)
    held_out = {
        fold: load_dataset(features_directory, HELD_OUT_SPLITS, MODALITIES, labels, fold)
        for fold in folds
    }
    results = EvaluationResults(
        features_directory=features_directory,
        fold_count=folds[-1],
        data=_pool_folds(held_out),
        runs={model_name: [] for model_name in bundles_by_model},
        projections={},
        warnings=[],
    )
    if not results.splits:
        raise UserError(f"{features_directory} has no labelled utterance in the dev or test split.")

    for model_name, seeds in seeds_by_model.items():
        # All seeds of a model have the same training rows, so checking one is enough.
        for warning in _validate_model(model_name, seeds[0], held_out, results, config):
            if warning not in results.warnings:
                results.warnings.append(warning)

    first_fold_data = held_out[folds[0]]
    used_vectors = {
        modality: vectors
        for modality, vectors in first_fold_data.vectors.items()
        if any(modality in bundle.widths for bundle in all_bundles.values())
    }
    input_projection = project_inputs(replace(first_fold_data, vectors=used_vectors))
    if input_projection:
        results.projections[INPUT_PROJECTION_NAME] = input_projection

    for model_name, seeds in seeds_by_model.items():
        log.info(f"Scoring {model_name}, {len(seeds)} seeds")
        for bundles_by_fold in seeds:
            seed_result = _score_seed(model_name, bundles_by_fold, held_out, results, config)
            results.runs[model_name].append(seed_result)
    return results
