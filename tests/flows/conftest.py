import os
import zipfile
from contextlib import ExitStack
from unittest import mock

import pytest

from merc_flows.server import find_free_port, prepare_environment, start_server
from tests.support.commands import run_process
from tests.support.media import REPOSITORY_ROOT


@pytest.fixture(scope="session")
def prefect_env(tmp_path_factory):
    """Start one Prefect server for the session, and yield the variables that select it."""
    prefect_home = tmp_path_factory.mktemp("server")
    with ExitStack() as stack:
        with mock.patch.dict(os.environ):
            prepare_environment()
            url = stack.enter_context(start_server(find_free_port(), prefect_home, private=True))
        yield {"PREFECT_API_URL": url}


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Build and unpack the wheel, and return the directory to put on PYTHONPATH."""
    directory = tmp_path_factory.mktemp("wheel")
    run_process(
        "python",
        "-m",
        "hatchling",
        "build",
        "-t",
        "wheel",
        "-d",
        directory / "dist",
        cwd=REPOSITORY_ROOT,
    )
    zipfile.ZipFile(next((directory / "dist").iterdir())).extractall(directory / "site")
    return directory / "site"
