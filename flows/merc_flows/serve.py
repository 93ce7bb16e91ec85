"""`merc serve`: a Prefect server on loopback, and the deployment `extract-features/local`."""

import asyncio
import os
from contextlib import ExitStack
from urllib.parse import urlsplit

from merc.config.resolved import load_params
from merc.config.scopes import validate_overrides_in_scope
from merc.errors import UserError, log
from merc_flows import server
from merc_flows.server import LOOPBACK, PREFECT_CONFIG_PATH


def serve(overrides: list[str]) -> None:
    """Serve the deployment until interrupted, and start a Prefect server if none is running."""
    params = load_params(overrides)
    url = server.get_configured_url()
    validate_overrides_in_scope(params, "serve")
    if url is None:
        raise UserError(
            f"There is no {PREFECT_CONFIG_PATH} in the working directory. Run this in the "
            "checkout, or in a workspace from `merc init`."
        )
    server.prepare_environment()
    os.environ["PREFECT_API_URL"] = url
    with ExitStack() as stack:
        if not server.is_api_healthy(url):
            address = urlsplit(url)
            if address.hostname not in (LOOPBACK, "localhost") or not address.port:
                raise UserError(
                    f"Nothing answers at {url}, and merc starts servers only on a port of "
                    f"{LOOPBACK}."
                )
            log.info(f"Starting Prefect at {url.removesuffix('/api')}")
            prefect_home = params.machine.cache / "prefect" / str(address.port)
            stack.enter_context(server.start_server(address.port, prefect_home))
        server.check_api_authentication(url)
        from prefect.runner import Runner
        from prefect.types.entrypoint import EntrypointType

        from merc_flows.deployment import extract_features

        runner = Runner(name="merc", limit=1, query_seconds=1)  # a single run uses all cores
        runner.add_flow(
            extract_features,
            name="local",
            parameters={"overrides": overrides},
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        log.info(
            "Ready. In this directory, run: prefect deployment run extract-features/local --watch"
        )
        asyncio.run(runner.start())
