"""Trains the trials of studies in parallel. Prefect starts only if a trial is not in the cache."""

from collections import deque
from functools import partial
from pathlib import Path

from tqdm import tqdm

from merc.config.consistency import resolve_training_params
from merc.config.resolved import Params
from merc.config.studies import plan_studies
from merc.errors import UserError, log
from merc.evaluation.leakage_checks import check_feature_leakage
from merc.hardware import MachineSettings
from merc.studies.records import StudyResult
from merc.studies.trials import Trial, TrialSet
from merc_flows.pool import WorkerCrashError, run_in_pool
from merc_flows.processes import choose_worker_count
from merc_flows.server import run_as_flow


def plan_study_trials(extract_directory: Path, params: Params) -> TrialSet:
    """Plan the trials of the studies that `params` selects, on the given features."""
    studies = plan_studies(resolve_training_params(params, extract_directory))
    return TrialSet(extract_directory, studies, params.machine)


def _train_trials(pending: deque[Trial], machine: MachineSettings) -> None:
    requested_count = machine.workers
    if not requested_count and pending[0].runtime.device == "cuda":
        requested_count = 1  # each process would hold a separate CUDA context
    results = run_in_pool(
        pending,
        get_function=lambda trial: trial.__call__,
        get_name=lambda trial: f"train-{trial.training_config.name}",
        worker_count=choose_worker_count(requested_count, len(pending)),
        machine=machine,
    )
    try:
        for _ in tqdm(results, "Studies", total=len(pending), unit=" runs", mininterval=1):
            pass
    except WorkerCrashError:
        raise UserError(
            "A worker died, perhaps for lack of memory. Run again to resume, with fewer `workers`."
        ) from None


def run_studies(trials: TrialSet, params: Params) -> list[StudyResult]:
    """Check for data leakage, train the trials that are not cached, and return all results."""
    if trials.studies:
        for warning in check_feature_leakage(
            trials.features_directory, params.data.max_repeated_share
        ):
            log.warning(warning.format_text(include_examples=True))
    pending = trials.list_pending()
    if pending:
        run_as_flow("run-studies", partial(_train_trials, deque(pending), trials.machine))
    return trials.collect_results()
