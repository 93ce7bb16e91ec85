"""Runs the trials of `merc study` in a process pool, for a GPU machine without Prefect.

python -m benchmarks.bare_studies FEATURES OUT WORKERS [KEY=VALUE ...]
"""

import multiprocessing
import operator
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from merc.config.resolved import load_params
from merc.config.studies import plan_studies
from merc.reporting.study_tables import build_study_table
from merc.studies.records import write_studies
from merc.studies.trials import TrialSet


def main() -> None:
    features_directory, output_directory = map(Path, sys.argv[1:3])
    worker_count = int(sys.argv[3])
    params = load_params(sys.argv[4:]).apply_feature_presets(features_directory)
    trials = TrialSet(features_directory, plan_studies(params), params.machine)
    with ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(operator.call, trials.list_pending()))
    studies = trials.collect_results()
    write_studies(output_directory, studies)
    for study in studies:
        print(build_study_table(study).to_markdown(notice=None))


if __name__ == "__main__":
    main()
