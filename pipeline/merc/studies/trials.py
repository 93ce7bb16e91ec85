"""Runs and caches trials. A trial trains one variant with one seed on one fold."""

import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from merc.artifacts.bundle import BUNDLE_METADATA_FILE
from merc.artifacts.features import compute_table_digests, list_folds
from merc.evaluation.metrics import compute_split_confusion
from merc.evaluation.projections import INPUT_PROJECTION_NAME, project_embeddings, project_inputs
from merc.hardware import MachineSettings, Runtime, resolve_runtime
from merc.io.digests import compute_digest, read_checksummed_json, write_checksummed_json
from merc.io.outputs import create_directory_lock
from merc.io.sources import compute_code_identity
from merc.settings import HELD_OUT_SPLITS, Modality
from merc.studies.records import Outcome, StudyResult, Variant
from merc.training.config import TrainingConfig
from merc.training.dataset import Dataset, load_dataset, load_training_data
from merc.training.metrics import compute_classification_metrics
from merc.training.runs import complete_run, compute_run_cache_key

TrialRecords = Sequence[Sequence[dict[str, Any]]]  # cached results, indexed as [fold][seed]


def _compute_confusions(data: Dataset, probabilities: np.ndarray) -> dict[str, list[list[int]]]:
    """Return the confusion matrix of each held-out split that has labels."""
    matrices = {
        split: compute_split_confusion(data, probabilities, split) for split in HELD_OUT_SPLITS
    }
    return {split: matrix.tolist() for split, matrix in matrices.items() if matrix.any()}


@dataclass(frozen=True)
class Trial:
    """One training run of a study. Calling it trains the model and caches its scores."""

    training_config: TrainingConfig
    seed: int
    fold: int | None
    runtime: Runtime  # single-threaded, so that results do not depend on the number of workers
    features_directory: Path
    run_directory: Path
    result_path: Path
    needs_projection: bool

    @property
    def is_complete(self) -> bool:
        record = read_checksummed_json(self.result_path)
        return bool(record) and ("map" in record or not self.needs_projection)

    def __call__(self) -> None:
        with create_directory_lock(self.run_directory):
            if self.is_complete:
                return  # another process finished it while this one waited for the lock
            # A bundle that `merc train` cached is kept. A trial's weights are not.
            had_cached_bundle = (self.run_directory / BUNDLE_METADATA_FILE).exists()
            write_checksummed_json(self.result_path, self._train_and_score())
            if not had_cached_bundle:
                shutil.rmtree(self.run_directory)

    def _train_and_score(self) -> dict[str, Any]:
        """Train the model, and return the record to cache."""
        from merc.training.trained import TrainedModel  # imports torch

        config = self.training_config
        data = load_training_data(
            self.features_directory, config.modalities, config.requires_all_modalities, self.fold
        )
        complete_run(config, data, self.seed, self.runtime, self.run_directory)
        model = TrainedModel(self.run_directory, self.runtime.device, [type(config.model)])
        modalities = list(data.vectors)
        held_out = load_dataset(
            self.features_directory, HELD_OUT_SPLITS, modalities, fold=self.fold
        )
        prediction = model.predict(held_out)
        record: dict[str, Any] = {
            "confusions": _compute_confusions(held_out, prediction.probabilities),
            "diagnostics": model.bundle.best_epoch_metrics,
            "seconds": sum(epoch["seconds"] for epoch in model.bundle.history),
        }
        if prediction.network_probabilities is not None:
            record["network_confusions"] = _compute_confusions(
                held_out, prediction.network_probabilities
            )
        if self.needs_projection:
            projection = project_embeddings(held_out, prediction.embeddings)
            record["map"] = asdict(projection) if projection else None
        return record


def _stack_confusions(records: TrialRecords, split: str, key: str = "confusions") -> np.ndarray:
    """Return the matrices stored under `key`, as (fold_count, seed_count, true, predicted)."""
    return np.array([[record[key][split] for record in fold_records] for fold_records in records])


def _pool_network_confusions(records: TrialRecords, split: str) -> dict[str, list[Any]]:
    """Return the entry of `Outcome.network_confusions` for `split`, summed over folds."""
    if "network_confusions" not in records[0][0]:
        return {}
    return {split: _stack_confusions(records, split, "network_confusions").sum(0).tolist()}


def _compute_mean_f1(matrices: np.ndarray) -> np.ndarray:
    """Return weighted F1 averaged over seeds, for (..., seed_count, true, predicted) matrices."""
    return compute_classification_metrics(matrices)["weighted_f1"].mean(-1)


def _select_candidate(network_confusions: np.ndarray, confusions: np.ndarray) -> int:
    """Return the index of the best network on dev. The score with stacking breaks ties.

    Both arguments are (candidates, seeds, true, predicted). Stacking compensates for a poorly
    trained network, so its score alone would not tell good hyperparameters from bad ones.
    """
    network_f1 = _compute_mean_f1(network_confusions)
    sort_keys = list(zip(network_f1, _compute_mean_f1(confusions), strict=True))
    return sort_keys.index(max(sort_keys))


def _build_dev_outcome(variant: Variant, records: TrialRecords) -> Outcome:
    """Return the outcome of an unselected candidate, which has only dev scores."""
    all_records = [record for fold_records in records for record in fold_records]
    return Outcome(
        model=variant.training_config.name,
        variant=variant.name,
        swept=variant.swept_setting,
        settings=variant.training_config.settings
        | {"modalities": variant.training_config.modalities},
        confusions={"dev": _stack_confusions(records, "dev").sum(0).tolist()},
        diagnostics=[record["diagnostics"] for record in records[0]],
        tried=variant.search_overrides,
        is_kept=False,
        runs=len(all_records),
        seconds=sum(record["seconds"] for record in all_records),
        network_confusions=_pool_network_confusions(records, "dev"),
    )


class TrialSet:
    """The trials of several studies. Variants with equal settings share their trials.

    Args:
        features_directory: The extract directory to train and score on.
        studies: Each study's variants, by the study's name.
        machine: The device and the cache directory.
    """

    def __init__(
        self, features_directory: Path, studies: dict[str, list[Variant]], machine: MachineSettings
    ) -> None:
        self.features_directory = features_directory.resolve()
        self.studies = studies
        self.machine = machine
        self._feature_digests = compute_table_digests(features_directory)
        self._code_identity = compute_code_identity([__name__])
        self._folds = list_folds(features_directory)

        @cache
        def compute_data_identity(
            modalities: tuple[Modality, ...], needs_every_modality: bool, fold: int | None
        ) -> Any:
            data = load_training_data(features_directory, modalities, needs_every_modality, fold)
            return data.identity

        self._compute_data_identity = compute_data_identity

    def list_pending(self) -> list[Trial]:
        """Return the distinct trials that have no cached result."""
        trials = []
        for variants in self.studies.values():
            for variant, fold in product(variants, self._folds):
                trials += self._create_trials(variant, fold)
        trials_by_path = {trial.result_path: trial for trial in trials}
        # Of two trials with equal settings, the one that computes a projection serves both.
        trials_by_path |= {trial.result_path: trial for trial in trials if trial.needs_projection}
        return [trial for trial in trials_by_path.values() if not trial.is_complete]

    def collect_results(self) -> list[StudyResult]:
        """Return each study's result from the cache. No trial may be pending."""
        return [self._collect_study(name, variants) for name, variants in self.studies.items()]

    def _get_cache_path(self, key: Any) -> Path:
        cache_key = compute_digest([key, self._feature_digests, self._code_identity])
        return self.machine.cache / "trials" / f"{cache_key}.json"

    def _create_trials(self, variant: Variant, fold: int | None) -> list[Trial]:
        """Return one trial per seed."""
        config = variant.training_config
        runtime = resolve_runtime(self.machine)
        data_identity = self._compute_data_identity(
            tuple(config.modalities), config.requires_all_modalities, fold
        )
        trials = []
        for seed in range(config.train.seeds):
            run_name = compute_run_cache_key(config, data_identity, seed, runtime)
            trial = Trial(
                config,
                seed,
                fold,
                runtime,
                features_directory=self.features_directory,
                run_directory=self.machine.cache / "runs" / run_name,
                result_path=self._get_cache_path([run_name, fold]),
                needs_projection=variant.needs_projection and seed == 0 and fold == self._folds[0],
            )
            trials.append(trial)
        return trials

    def _read_records(self, variant: Variant) -> TrialRecords:
        return [
            [
                read_checksummed_json(trial.result_path)
                for trial in self._create_trials(variant, fold)
            ]
            for fold in self._folds
        ]

    def _collect_outcomes(self, candidates: Sequence[Variant]) -> list[Outcome]:
        """Return the outcomes of one variant's candidates. Only the best on dev has test scores."""
        candidate_records = [self._read_records(candidate) for candidate in candidates]
        outcomes = [
            _build_dev_outcome(candidate, records)
            for candidate, records in zip(candidates, candidate_records, strict=True)
        ]
        # Both are (candidate_count, fold_count, seed_count, true, predicted).
        dev_confusions = np.stack(
            [_stack_confusions(records, "dev") for records in candidate_records]
        )
        network_confusions = dev_confusions
        if outcomes[0].network_confusions:
            network_confusions = np.stack(
                [
                    _stack_confusions(records, "dev", "network_confusions")
                    for records in candidate_records
                ]
            )

        best_index = _select_candidate(network_confusions.sum(1), dev_confusions.sum(1))
        first_record = candidate_records[best_index][0][0]
        projection = first_record["map"] if candidates[best_index].needs_projection else None
        best_outcome = replace(outcomes[best_index], is_kept=True, map=projection)
        outcomes[best_index] = best_outcome
        if "test" in first_record["confusions"]:
            # One fold's dev rows are another's test rows, so selecting on the pooled dev score
            # would leak test data. Each fold selects its candidate separately.
            selected_records = []
            for fold_index in range(len(self._folds)):
                selected_index = _select_candidate(
                    network_confusions[:, fold_index], dev_confusions[:, fold_index]
                )
                selected_records.append(candidate_records[selected_index][fold_index])
            test_confusions = _stack_confusions(selected_records, "test").sum(0)
            best_outcome.confusions["test"] = test_confusions.tolist()
            network_test_confusions = _pool_network_confusions(selected_records, "test")
            best_outcome.network_confusions.update(network_test_confusions)
        return outcomes

    def _load_input_projection(self, modalities: Sequence[Modality]) -> dict[str, Any] | None:
        """Return the serialized projection of the features, computing it on a cache miss."""
        path = self._get_cache_path([INPUT_PROJECTION_NAME, modalities])
        record = read_checksummed_json(path)
        if not record:
            data = load_dataset(
                self.features_directory, HELD_OUT_SPLITS, modalities, fold=self._folds[0]
            )
            projection = project_inputs(data)
            record = {"map": asdict(projection) if projection else None}
            write_checksummed_json(path, record)
        return record["map"]

    def _collect_study(self, name: str, variants: list[Variant]) -> StudyResult:
        candidate_groups: dict[tuple[str, str], list[Variant]] = {}
        for variant in variants:
            candidate_groups.setdefault((variant.training_config.name, variant.name), []).append(
                variant
            )
        outcomes = []
        for candidates in candidate_groups.values():
            outcomes += self._collect_outcomes(candidates)
        input_projection = None
        if any(variant.needs_projection for variant in variants):
            input_projection = self._load_input_projection(variants[0].training_config.modalities)
        return StudyResult(name, self._feature_digests, outcomes, input_projection)
