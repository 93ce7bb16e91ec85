"""Runs Prefect tasks in worker processes, and detects worker crashes."""

import queue
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from merc.hardware import MachineSettings
from merc_flows.cluster import DaskPool, open_dask_pool
from merc_flows.processes import TaskFunction, open_process_pool


class WorkerCrashError[Item](Exception):
    """A worker crashed, which ends the pool. Any of `running_items` may have caused the crash."""

    def __init__(self, running_items: list[Item]) -> None:
        self.running_items = running_items


class _LocalPool:
    """Runs each Prefect task in a thread of this process, which waits for a worker process."""

    def __init__(self, runner: Any, executor: ProcessPoolExecutor, worker_count: int) -> None:
        self.runner = runner
        self._executor = executor
        self._worker_count = worker_count

    def count_workers(self) -> int:
        return self._worker_count

    def wrap(self, function: TaskFunction) -> TaskFunction:
        return lambda: self._executor.submit(function).result()

    def has_worker_crashed(self, future: Any) -> bool:
        return isinstance(future.result(raise_on_failure=False), BrokenProcessPool)


def _call_function(function: TaskFunction) -> Any:
    return function()


@contextmanager
def _open_pool(
    worker_count: int, machine: MachineSettings | None
) -> Iterator[DaskPool | _LocalPool]:
    from prefect.task_runners import ThreadPoolTaskRunner

    if machine and machine.cluster:
        with open_dask_pool(machine, worker_count) as pool:
            yield pool
    else:
        with (
            ThreadPoolTaskRunner[Any](worker_count + 1) as runner,
            open_process_pool(worker_count) as executor,
        ):
            yield _LocalPool(runner, executor, worker_count)


def run_in_pool[Item](
    pending: deque[Item],
    get_function: Callable[[Item], TaskFunction],
    get_name: Callable[[Item], str],
    worker_count: int,
    machine: MachineSettings | None = None,
) -> Iterator[tuple[Item, Any]]:
    """Run one Prefect task per item, and yield (item, result) pairs in order of completion.

    Args:
        pending: The queue of items, which is consumed. The caller may append to it between results.
        get_function: Returns the picklable function that a worker runs for an item.
        get_name: Returns the task name that Prefect shows for an item.
        worker_count: The number of local worker processes.
        machine: If its `cluster` is set, the tasks run on that Dask cluster.

    Raises:
        WorkerCrashError: If a worker crashes. Items that were not submitted remain in `pending`.
    """
    from prefect import task
    from prefect.cache_policies import NO_CACHE

    base_task = task(cache_policy=NO_CACHE, persist_result=False)(_call_function)
    completed: queue.Queue[tuple[Item, Any]] = queue.Queue()
    running: dict[Any, Item] = {}
    with _open_pool(worker_count, machine) as pool:
        while pending or running:
            # One extra task keeps the workers busy. More would only add retries after a crash.
            while pending and len(running) <= pool.count_workers():
                item = pending.popleft()
                named_task = base_task.with_options(name=get_name(item))
                future = pool.runner.submit(named_task, {"function": pool.wrap(get_function(item))})
                running[future] = item
                future.wrapped_future.add_done_callback(
                    lambda _, entry=(item, future): completed.put(entry)
                )
            item, future = completed.get()
            if pool.has_worker_crashed(future):
                raise WorkerCrashError(list(running.values()))
            del running[future]
            yield item, future.result()
