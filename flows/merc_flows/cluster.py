"""Runs tasks on Dask: on a local cluster, or on the workers of an existing scheduler."""

import logging
import os
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import merc
from merc.errors import UserError, log
from merc.hardware import MachineSettings
from merc.io.atomic import write_text
from merc.io.digests import compute_digest, compute_file_digest
from merc_flows.processes import TaskFunction, build_thread_environment
from merc_flows.server import LOOPBACK, is_api_healthy

CONNECT_TIMEOUT_SECONDS = 20
# The threads of a worker process share loaded networks and torch's random state.
_task_lock = threading.Lock()


@cache
def _hash_installation() -> str:
    """Hash merc's source files and the versions of the libraries that compute features.

    Cache keys identify the submitting process's code, so every worker must have the same code.
    """
    from importlib.metadata import version

    source_paths = sorted(Path(merc.__file__).parent.rglob("*.py"))
    libraries = ("torch", "transformers", "av", "opensmile", "opencv-python-headless")
    return compute_digest(
        [list(map(compute_file_digest, source_paths)), list(map(version, libraries))]
    )


def _check_worker(marker_path: Path, expected_hash: str, api_url: str | None) -> None:
    """Raise UserError unless this worker has the same code, the shared cache and Prefect's API."""
    if _hash_installation() != expected_hash:
        raise UserError("A Dask worker has another version of merc or its libraries. Restart it.")
    if not marker_path.exists():
        raise UserError(
            f"A Dask worker cannot see {marker_path.parent}. Put cache_dir on shared storage."
        )
    if api_url and not is_api_healthy(api_url):
        raise UserError(
            f"A Dask worker cannot reach Prefect at {api_url}. Set PREFECT_API_URL to a server "
            "that every node can reach."
        )


def _run_on_worker(marker_path: Path, expected_hash: str, function: TaskFunction) -> Any:
    _check_worker(marker_path, expected_hash, None)  # it may have joined after the first check
    with _task_lock:
        return function()


class DaskPool:
    """Runs Prefect tasks on Dask workers.

    Args:
        runner: A started `DaskTaskRunner`.
        marker_path: A file in the cache directory, which every worker must be able to see.
    """

    def __init__(self, runner: Any, marker_path: Path) -> None:
        self.runner = runner
        self._marker_path = marker_path

    def count_workers(self) -> int:
        return max(1, len(self.runner.client.nthreads()))

    def wrap(self, function: TaskFunction) -> TaskFunction:
        return partial(_run_on_worker, self._marker_path, _hash_installation(), function)

    def has_worker_crashed(self, future: Any) -> bool:
        from distributed import KilledWorker

        return isinstance(future.wrapped_future.exception(), KilledWorker)


def _create_task_runner(cluster: str | None, worker_count: int) -> Any:
    """Create a `DaskTaskRunner` for `cluster`, which is "local" or a scheduler's address."""
    try:
        from prefect_dask import DaskTaskRunner
    except ImportError:
        raise UserError(f"cluster={cluster} needs Dask. Run: pip install prefect-dask") from None
    if cluster != "local":
        return DaskTaskRunner(address=cluster, client_kwargs={"timeout": CONNECT_TIMEOUT_SECONDS})
    import dask

    nanny_config = {"pre-spawn-environ": build_thread_environment(worker_count)}
    dask.config.update(dask.config.config, {"distributed": {"nanny": nanny_config}})
    cluster_options = {
        "n_workers": worker_count,
        "threads_per_worker": 1,
        "memory_limit": 0,
        "host": LOOPBACK,
        "dashboard_address": f"{LOOPBACK}:0",
        "scheduler_kwargs": {"dashboard": False},
        "silence_logs": logging.CRITICAL,
    }
    return DaskTaskRunner(cluster_kwargs=cluster_options)


@contextmanager
def open_dask_pool(machine: MachineSettings, worker_count: int) -> Iterator[DaskPool]:
    """Connect to `machine.cluster` and check its workers. `worker_count` applies to a local one."""
    runner = _create_task_runner(machine.cluster, worker_count)
    marker_path = machine.cache / "cluster" / uuid.uuid4().hex
    with ExitStack() as stack:
        stack.enter_context(runner)
        try:
            client = runner.client
        except (OSError, ValueError) as error:
            raise UserError(
                f"cluster: no Dask scheduler answers at {machine.cluster} ({error})."
            ) from None
        write_text(marker_path, "")
        stack.callback(marker_path.unlink, missing_ok=True)
        if not client.nthreads():
            log.info(f"Waiting for a worker to join {machine.cluster}")
            client.wait_for_workers(1)
        api_url = os.environ.get("PREFECT_API_URL")
        try:
            client.run(_check_worker, marker_path, _hash_installation(), api_url)
        except ImportError as error:
            raise UserError(
                f"A Dask worker cannot import merc or one of its dependencies ({error})."
            ) from None
        yield DaskPool(runner, marker_path)
