"""Computes the shards of extraction jobs as Prefect tasks, and recovers from worker crashes."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from merc.artifacts.features import Feature, Status
from merc.errors import UserError, log
from merc.extraction.job import Job, Worker, create_extraction_progress_bar, iter_task_rounds
from merc.features.extractor import Request, Shard, group_requests_by_file
from merc.hardware import MachineSettings
from merc_flows.pool import WorkerCrashError, run_in_pool
from merc_flows.processes import TaskFunction, choose_worker_count
from merc_flows.server import run_as_flow

FLOW_NAME = "extract-features"


@dataclass(frozen=True)
class ShardTask:
    """One shard of an extraction job."""

    job: Job
    shard: Shard

    def get_name(self) -> str:
        return f"extract-{self.job.modality}"

    def list_pending_requests(self) -> Shard:
        """Return the requests of the shard that have neither a cached result nor a failure."""
        pending = set(self.job.list_pending_requests())
        return [request for request in self.shard if request in pending]

    def get_decode_function(self) -> TaskFunction:
        """Return a function that decodes the shard's inputs, without running the network."""
        return partial(Worker.gather, self.job.worker, self.shard)

    def get_worker_function(self) -> TaskFunction:
        """Return the function that a worker process runs for the shard.

        With a GPU, workers only decode, so that only the parent process has a CUDA context.
        """
        worker = self.job.worker
        if worker.runtime.device == "cuda":
            return self.get_decode_function()
        return partial(worker.extract, self.shard)


# A task with the results, by request, that the parent process still has to finish.
TaskResult = tuple[ShardTask, dict[Request, Any]]


def _retry_file_by_file(interrupted_tasks: list[ShardTask]) -> Iterator[TaskResult]:
    """Decode one file at a time, and mark a file as crashed if it kills its worker twice."""
    log.warning("A worker died. Retrying its files one by one.")
    file_tasks = deque(
        ShardTask(task.job, file_requests)
        for task in interrupted_tasks
        for file_requests in group_requests_by_file(task.list_pending_requests())
    )
    crashed_once: list[ShardTask] = []
    while file_tasks:
        # An empty shard runs first, to detect a worker that crashes regardless of the file.
        pending = deque([ShardTask(file_tasks[0].job, [])])
        try:
            for task, inputs in run_in_pool(
                pending, ShardTask.get_decode_function, ShardTask.get_name, worker_count=1
            ):
                yield task, inputs
                if file_tasks:
                    pending.append(file_tasks.popleft())
        except WorkerCrashError as error:
            (task,) = error.running_items
            if not task.shard or not task.shard[0].path:
                raise UserError(
                    "Workers keep dying, whatever the file. Free some memory, or lower `workers`."
                ) from None
            if task in crashed_once:
                failure = Feature(Status.CRASHED, "decoding this file killed a worker twice")
                yield task, dict.fromkeys(task.shard, failure)
            else:
                crashed_once.append(task)
                file_tasks.appendleft(task)


def _run_tasks(pending: deque[ShardTask], machine: MachineSettings) -> Iterator[TaskResult]:
    """Yield the result of each task, and start a new pool after each crash."""
    while pending:
        try:
            worker_count = choose_worker_count(machine.workers, len(pending))
            yield from run_in_pool(
                pending, ShardTask.get_worker_function, ShardTask.get_name, worker_count, machine
            )
        except WorkerCrashError as error:
            yield from _retry_file_by_file(error.running_items)


def _run_passes(passes: Iterable[list[tuple[Job, Shard]]], machine: MachineSettings) -> None:
    """Compute the shards of each pass, and finish it before the next pass is planned."""
    for job_shards in passes:
        pending = deque(ShardTask(job, shard) for job, shard in job_shards)
        with create_extraction_progress_bar(sum(len(task.shard) for task in pending)) as progress:
            for task, partial_results in _run_tasks(pending, machine):
                task.job.failures |= task.job.worker.embed_and_cache(partial_results)
                progress.update(len(task.shard))


def compute_with_prefect(
    jobs: Sequence[Job],
    machine: MachineSettings,
    run_flow: Callable[[str, TaskFunction], None] = run_as_flow,
) -> None:
    """Fill the feature cache, and record failures in each job.

    Prefect is not started if everything is cached.

    Args:
        jobs: The extraction jobs.
        machine: Determines the worker count and the cluster.
        run_flow: Takes a flow's name and a function, and runs the function in that flow.
    """
    passes = iter_task_rounds(jobs)
    first_pass = next(passes, None)
    if first_pass:
        run_flow(FLOW_NAME, partial(_run_passes, chain([first_pass], passes), machine))
