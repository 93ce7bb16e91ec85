"""Tests `merc extract` with killed processes, crashing workers and concurrent runs."""

import importlib.util
import os
import re
import shutil
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pandas as pd
import psutil
import pytest
import torch
from distributed import Client

import merc
from merc.hardware import count_cpu_cores
from merc_flows.processes import choose_worker_count
from merc_flows.server import find_free_port, is_api_healthy
from tests.support.commands import run_process, start_process, wait_until
from tests.support.extraction import assert_same_features, write_manifest
from tests.support.media import write_talking_clip

pytestmark = pytest.mark.xdist_group("faults")
CLIP_COUNT = 60
THREADS_PER_WORKER = max(1, count_cpu_cores() // choose_worker_count(None, CLIP_COUNT))

# Simulates decoder crashes in worker processes: once for 20.mp4, and always for 7.mp4.
CRASH_HOOK = """
import os, sys
if "--multiprocessing-fork" in sys.orig_argv:
    import av
    real_open = av.open
    def crashing_open(name, *arguments, **options):
        once = os.environ["CRASHED_ONCE"]
        if str(name).endswith("/20.mp4") and not os.path.exists(once):
            os.mkdir(once)
            os.abort()
        if str(name).endswith("/7.mp4"):
            os.abort()
        return real_open(name, *arguments, **options)
    av.open = crashing_open
"""


@pytest.fixture(scope="module")
def corpus(tmp_path_factory, tiny_roberta):
    """Return a function that builds the extract command, and the expected extract directory."""
    directory = tmp_path_factory.mktemp("faults")
    rows = [
        {"id": n, "text": f"Line {n}", "media": write_talking_clip(directory / f"{n}.mp4", n, 0.4)}
        for n in range(CLIP_COUNT)
    ]
    manifest = write_manifest(directory / "manifest.csv", rows)

    def list_settings(base_directory):
        return [
            f"text.model={tiny_roberta}",
            "face.detector=cascade",
            f"cache_dir={base_directory / 'cache'}",
        ]

    def build_command(output_directory, *extra_arguments):
        return [
            "merc",
            "extract",
            manifest,
            "--out",
            output_directory,
            *(f"--set={setting}" for setting in list_settings(output_directory.parent)),
            *extra_arguments,
        ]

    # In this process, which has torch already, and with a worker's thread count.
    thread_count = torch.get_num_threads()
    torch.set_num_threads(THREADS_PER_WORKER)
    try:
        merc.extract(manifest, directory / "expected", settings=list_settings(directory))
    finally:
        torch.set_num_threads(thread_count)
    return build_command, directory / "expected"


def test_killed_run_leaves_no_process_and_resumes_to_same_features(corpus, tmp_path, prefect_env):
    build_command, expected_directory = corpus
    process = start_process(
        *build_command(tmp_path / "out")
    )  # with a private server, which must die too

    def count_shards():
        return len(list((tmp_path / "cache/features").glob("*/*.parquet")))

    wait_until(lambda: count_shards() >= 4 or process.poll() is not None)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    assert process.wait() < 0
    wait_until(
        lambda: not any(child.is_running() and child.status() != "zombie" for child in children), 20
    )
    assert not list((tmp_path / "out").glob("*.parquet"))
    cached_count = sum(
        len(pd.read_parquet(shard)) for shard in (tmp_path / "cache/features").glob("*/*.parquet")
    )
    output = run_process(*build_command(tmp_path / "out"), env=prefect_env)
    assert set(re.findall(r"\| \d+/(\d+) ", output)) == {str(3 * CLIP_COUNT - cached_count)}
    assert_same_features(tmp_path / "out", expected_directory)


def test_only_file_that_crashes_twice_is_masked_and_not_cached(corpus, tmp_path, prefect_env):
    build_command, expected_directory = corpus
    (tmp_path / "sitecustomize.py").write_text(CRASH_HOOK)
    crash_env = prefect_env | {"PYTHONPATH": str(tmp_path), "CRASHED_ONCE": str(tmp_path / "once")}
    audio_command = build_command(tmp_path / "out", "--modalities", "audio")
    assert "1  crashed" in run_process(*audio_command, env=crash_env)
    table = pd.read_parquet(tmp_path / "out/audio.parquet")
    expected = pd.read_parquet(expected_directory / "audio.parquet")
    assert (tmp_path / "once").exists()
    assert table.query("status != 'ok'").status.to_dict() == {7: "crashed"}
    assert table.vector.drop(7).map(tuple).equals(expected.vector.drop(7).map(tuple))
    run_process(*audio_command, env=prefect_env)
    assert set(pd.read_parquet(tmp_path / "out/audio.parquet").status) == {"ok"}


def test_worker_startup_crash_is_an_error(corpus, tmp_path, prefect_env):
    (tmp_path / "sitecustomize.py").write_text(
        'import os, sys\nif "--multiprocessing-fork" in sys.orig_argv: os.abort()'
    )
    output = run_process(
        *corpus[0](tmp_path / "out", "--modalities", "audio"),
        env=prefect_env | {"PYTHONPATH": str(tmp_path)},
        expected_exit_code=1,
    )
    assert "Workers keep dying" in output
    assert "Traceback" not in output
    assert not list((tmp_path / "out").iterdir())


def test_audio_extraction_works_under_non_ascii_install_path(corpus, tmp_path, prefect_env):
    build_command, expected_directory = corpus
    package = Path(importlib.util.find_spec("opensmile").origin).parent
    shutil.copytree(package, tmp_path / "José/opensmile")
    path_env = {"PYTHONPATH": str(tmp_path / "José")}
    run_process(
        *build_command(tmp_path / "out", "--modalities", "audio"), env=prefect_env | path_env
    )
    assert (tmp_path / "out/audio.parquet").read_bytes() == (
        expected_directory / "audio.parquet"
    ).read_bytes()


def test_password_protected_prefect_server_requires_auth_string(corpus, tmp_path):
    command = corpus[0](tmp_path / "out", "--modalities", "audio")
    port = find_free_port()
    client_env = {"PREFECT_API_URL": f"http://127.0.0.1:{port}/api", "DO_NOT_TRACK": "1"}
    server_env = {"PREFECT_SERVER_API_AUTH_STRING": "lab:word", "PREFECT_HOME": str(tmp_path)}
    # A private server creates its schema directly, which saves ten seconds of migrations.
    serve_command = ["python", "-m", "merc_flows.server", port, True]
    startup_env = {
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    }
    server = start_process(
        *serve_command, env=client_env | server_env | startup_env, stdin=PIPE, stdout=DEVNULL
    )
    try:
        wait_until(lambda: is_api_healthy(client_env["PREFECT_API_URL"]))
        output = run_process(*command, env=client_env, expected_exit_code=1)
        assert "Set PREFECT_API_AUTH_STRING" in output.splitlines()[-1]
        assert "Traceback" not in output
        output = run_process(*command, env=client_env | {"PREFECT_API_AUTH_STRING": "lab:word"})
        assert f"{CLIP_COUNT} of {CLIP_COUNT} utterances have a vector" in output
        assert "private" not in output
    finally:
        server.communicate(timeout=60)  # the server exits when its standard input closes


def test_concurrent_runs_share_one_cache(corpus, tmp_path, prefect_env):
    build_command, expected_directory = corpus
    processes = [
        start_process(*build_command(tmp_path / name, "--modalities", "audio"), env=prefect_env)
        for name in "ab"
    ]
    outputs = [process.communicate(timeout=300)[0] for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    for name in "ab":
        assert (tmp_path / name / "audio.parquet").read_bytes() == (
            expected_directory / "audio.parquet"
        ).read_bytes()


def test_dask_cluster_gives_local_features_after_losing_a_worker(corpus, tmp_path, prefect_env):
    build_command, expected_directory = corpus
    port = find_free_port()
    address = f"tcp://127.0.0.1:{port}"
    log = tmp_path / "scheduler.log"
    loopback_options = [
        "--dashboard-address",
        "127.0.0.1:0",
        "--no-dashboard",
        "--host",
        "127.0.0.1",
    ]
    worker_env = {"OMP_NUM_THREADS": str(THREADS_PER_WORKER)}
    with log.open("w") as file:
        cluster = [
            start_process("dask", "scheduler", "--port", port, *loopback_options, stdout=file)
        ]
        for _ in range(2):
            worker = ["dask", "worker", address, "--nthreads", 1, "--no-nanny", *loopback_options]
            cluster.append(start_process(*worker, env=worker_env, stdout=DEVNULL))
    try:
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, 120)
            process = start_process(
                *build_command(tmp_path / "out", f"--set=cluster={address}"), env=prefect_env
            )
            wait_until(
                lambda: any((tmp_path / "cache/features").glob("*/*.parquet")) or process.poll()
            )
            wait_until(lambda: any(client.processing().values()) or process.poll() is not None)
            tasks_by_worker = client.processing()
            busiest_worker = max(tasks_by_worker, key=lambda name: len(tasks_by_worker[name]))
            assert tasks_by_worker[busiest_worker], process.communicate()[0]
            worker_pid = client.run(os.getpid, workers=[busiest_worker])[busiest_worker]
            psutil.Process(worker_pid).kill()
            output = process.communicate(timeout=300)[0]
            assert (process.returncode, len(client.nthreads())) == (0, 1), output
    finally:
        for cluster_process in cluster:
            cluster_process.kill()
            cluster_process.wait()
    assert_same_features(tmp_path / "out", expected_directory)
