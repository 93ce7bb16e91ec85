"""Provides a Prefect API for a command: the configured server, or a private one on loopback.

Prefect reads its settings on import, so it must not be imported before `run_as_flow` sets them.
"""

import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import tomllib
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from merc.errors import UserError, log
from merc_flows.command import tune_garbage_collector

PREFECT_CONFIG_PATH = Path("prefect.toml")
LOOPBACK = "127.0.0.1"
DATABASE_FILENAME = "prefect.db"
STARTUP_TIMEOUT_SECONDS = 180
HEALTH_CHECK_TIMEOUT_SECONDS = 3
FLUSH_TIMEOUT_SECONDS = 10
NO_TELEMETRY_ENVIRONMENT = {"DO_NOT_TRACK": "1", "PREFECT_SERVER_ANALYTICS_ENABLED": "false"}


def get_configured_url() -> str | None:
    """Return the API URL from PREFECT_API_URL, or else from prefect.toml, or None."""
    config = {}
    if PREFECT_CONFIG_PATH.is_file():
        config = tomllib.loads(PREFECT_CONFIG_PATH.read_text("utf-8"))
    return os.environ.get("PREFECT_API_URL") or config.get("api", {}).get("url")


def is_api_healthy(url: str) -> bool:
    """Return whether the Prefect API at `url` passes its health check."""
    is_local = urlsplit(url).hostname in (LOOPBACK, "localhost")
    proxies: dict[str, str] | None = {} if is_local else None  # None uses the environment's
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    try:
        with opener.open(f"{url}/health", timeout=HEALTH_CHECK_TIMEOUT_SECONDS) as response:
            return response.read().strip() == b"true"
    except (OSError, ValueError):
        return False


def check_api_authentication(url: str) -> None:
    """Raise UserError if the API at `url` rejects the user's credentials.

    The health check needs none, so this sends a request with Prefect's client, which loads them.
    """
    import httpx
    from prefect import get_client

    try:
        with get_client(sync_client=True) as client:
            client.hello()
    except httpx.HTTPStatusError as error:
        raise UserError(
            f"The Prefect server at {url} rejected the request ({error.response.reason_phrase}). "
            "Set PREFECT_API_AUTH_STRING to its user:password. To run without that server, name a "
            f"free port in PREFECT_API_URL or {PREFECT_CONFIG_PATH}."
        ) from None


def find_free_port() -> int:
    """Return a loopback TCP port that is currently unused."""
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def start_server(port: int, prefect_home: Path, private: bool = False) -> Iterator[str]:
    """Run a Prefect server in a subprocess, and yield its API URL once it is healthy.

    Args:
        port: The loopback port to listen on.
        prefect_home: The directory for the server's database and log.
        private: If true, the server has no UI and no background services, and its database must
            not exist yet.
    """
    url = f"http://{LOOPBACK}:{port}/api"
    os.environ.update(PREFECT_API_URL=url, PREFECT_HOME=str(prefect_home))
    prefect_home.mkdir(parents=True, exist_ok=True)
    database_path = prefect_home / DATABASE_FILENAME
    log_path = prefect_home / "server.log"
    server_settings = {
        "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{database_path}",
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": url.removesuffix("/api"),  # no other origin
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": str(not private),
        "PREFECT_SERVER_UI_ENABLED": str(not private),
    }
    environment = os.environ | server_settings
    if private:  # the password applies only to the user's server
        environment.pop("PREFECT_SERVER_API_AUTH_STRING", None)
    command = [sys.executable, "-m", "merc_flows.server", str(port), str(private)]
    with log_path.open("wb") as log_file:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=log_file,
            stderr=log_file,
            env=environment,
            cwd=prefect_home,
        )
    try:
        import prefect.task_runners  # noqa: F401 - overlaps this slow import with the startup

        deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
        while not is_api_healthy(url):
            if process.poll() is not None or time.monotonic() > deadline:
                last_lines = log_path.read_text(errors="replace").splitlines()[-3:]
                raise UserError(
                    f"Prefect's server did not start on port {port}: {' '.join(last_lines)}"
                )
            time.sleep(0.1)
        yield url
    finally:
        process.communicate()  # the server exits when its standard input closes


def _flush_logs_and_events() -> None:
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    APILogWorker.drain_all(timeout=FLUSH_TIMEOUT_SECONDS)
    EventsWorker.drain_all(timeout=FLUSH_TIMEOUT_SECONDS)


def prepare_environment() -> None:
    """Disable Prefect's telemetry, and exclude the loopback address from any proxy."""
    os.environ.update(NO_TELEMETRY_ENVIRONMENT)
    excluded_hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = f"{excluded_hosts},{LOOPBACK}" if excluded_hosts else LOOPBACK


@dataclass
class _LocalFunction:
    """Holds a function that is omitted from pickles.

    Prefect sends the flow's function to Dask with each task, and it references an entire corpus.
    """

    function: Callable[[], None]

    def __reduce__(self) -> tuple[type, tuple]:
        return object, ()


def run_as_flow(name: str, function: Callable[[], None]) -> None:
    """Run `function` as the flow `name`, on the configured server or on a temporary private one."""
    prepare_environment()
    # A command prints its own progress and errors. Prefect still sends its logs to the server.
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
    with ExitStack() as stack:
        url = get_configured_url()
        if url and is_api_healthy(url):
            os.environ["PREFECT_API_URL"] = url
            check_api_authentication(url)
        else:
            log.info("Starting a private Prefect server")
            prefect_home = stack.enter_context(tempfile.TemporaryDirectory(prefix="merc-prefect-"))
            stack.enter_context(start_server(find_free_port(), Path(prefect_home), private=True))
        stack.callback(_flush_logs_and_events)
        from prefect import flow

        holder = _LocalFunction(function)
        flow(name=name)(lambda: holder.function())()


def _create_tables() -> None:
    """Create the schema from Prefect's ORM models, which is 10 s faster than its migrations."""
    from prefect.server.database import provide_database_interface
    from sqlalchemy import create_engine
    from sqlalchemy.schema import CreateIndex, CreateTable

    engine = create_engine(f"sqlite:///{Path(os.environ['PREFECT_HOME'], DATABASE_FILENAME)}")
    with engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA synchronous = OFF")
        for table in provide_database_interface().Base.metadata.tables.values():
            connection.execute(CreateTable(table))
            for index in table.indexes:  # `create_all` fails, since some are declared twice
                connection.execute(CreateIndex(index, if_not_exists=True))
    engine.dispose()


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent exits, even after SIGKILL
    os._exit(0)


def _serve(port: int, private: bool) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    import uvicorn
    from prefect.server.api.server import create_app

    if private:
        _create_tables()
    app = create_app(ephemeral=private, webserver_only=private, final=True)
    uvicorn.run(app, host=LOOPBACK, port=port, log_level="error")


if __name__ == "__main__":
    tune_garbage_collector()
    _serve(port=int(sys.argv[1]), private=sys.argv[2] == "True")
