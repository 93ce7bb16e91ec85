"""Runs extraction jobs in this process: a thread pool decodes, and the calling thread embeds.

The decoding libraries release the GIL. This needs neither Prefect nor a `__main__` guard in the
caller's script, and the networks stay loaded for the next call.
"""

from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from merc.extraction.job import Job, create_extraction_progress_bar, iter_task_rounds
from merc.features.extractor import Shard
from merc.hardware import MachineSettings, count_cpu_cores, release_freed_memory


def run_jobs_in_process(jobs: Sequence[Job], machine: MachineSettings) -> None:
    """Compute the pending requests of `jobs`, and add the results to the cache."""
    for tasks in iter_task_rounds(jobs):
        _run_tasks(tasks, machine)
        release_freed_memory()


def _run_tasks(tasks: list[tuple[Job, Shard]], machine: MachineSettings) -> None:
    pool = ThreadPoolExecutor(min(machine.workers or count_cpu_cores(), count_cpu_cores()))
    pending_tasks = iter(tasks)
    submitted: deque[tuple[Job, Future]] = deque()

    def submit_tasks(count: int) -> None:
        for job, shard in islice(pending_tasks, count):
            submitted.append((job, pool.submit(job.worker.gather, shard)))

    prefetch_count = min(job.extractor.prefetch_shard_count for job, _ in tasks)
    submit_tasks(max(count_cpu_cores(), prefetch_count))
    import torch  # after the first submissions, so that decoding overlaps this slow import

    thread_count = torch.get_num_threads()
    progress = create_extraction_progress_bar(sum(len(shard) for _, shard in tasks))
    try:
        while submitted:
            job, future = submitted.popleft()
            gathered = future.result()
            submit_tasks(1)
            is_decoding = not all(queued_future.done() for _, queued_future in submitted)
            torch.set_num_threads(max(1, thread_count // 2) if is_decoding else thread_count)
            # Constructing a network draws random weights, which must not advance the caller's RNG.
            with torch.random.fork_rng([]):
                job.failures |= job.worker.embed_and_cache(gathered)
            progress.update(len(gathered))
    finally:
        progress.close()
        torch.set_num_threads(thread_count)
        pool.shutdown(cancel_futures=True)
