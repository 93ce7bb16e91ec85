"""A pool of local worker processes. The workers never import Prefect."""

import multiprocessing
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

import psutil

from merc.hardware import count_cpu_cores
from merc_flows.command import tune_garbage_collector

WORKER_MEMORY_BYTES = 2 * 2**30
THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)

TaskFunction = Callable[[], Any]


def choose_worker_count(requested_count: int | None, task_count: int) -> int:
    """Return `requested_count`, or as many workers as fit in memory if it is None.

    The result is at least 1, and exceeds neither the core count nor `task_count`.
    """
    memory_limited_count = psutil.virtual_memory().available // WORKER_MEMORY_BYTES
    return max(1, min(requested_count or memory_limited_count, count_cpu_cores(), task_count))


def build_thread_environment(worker_count: int) -> dict[str, str]:
    """Return environment variables that divide the cores evenly among the workers."""
    thread_count = max(1, count_cpu_cores() // worker_count)
    return dict.fromkeys(THREAD_COUNT_VARIABLES, str(thread_count))


def _exit_with_parent() -> None:
    """Wait for the parent process to end, and then terminate this one."""
    parent = multiprocessing.parent_process()
    if parent:
        parent.join()
        os._exit(1)


def _initialize_worker(environment: dict[str, str]) -> None:
    os.environ.update(environment)
    tune_garbage_collector()
    threading.Thread(target=_exit_with_parent, daemon=True).start()


@contextmanager
def open_process_pool(worker_count: int) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool of spawned processes. On exit, tasks that have not started are cancelled."""
    executor = ProcessPoolExecutor(
        max_workers=worker_count,
        mp_context=multiprocessing.get_context("spawn"),
        initializer=_initialize_worker,
        initargs=(build_thread_environment(worker_count),),
    )
    try:
        yield executor
    finally:
        executor.shutdown(cancel_futures=True)
