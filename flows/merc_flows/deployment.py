"""The flow that `merc serve` deploys."""

from functools import partial

from prefect import flow

from merc.api.features import extract
from merc.config.resolved import load_params
from merc.config.scopes import validate_overrides_in_scope
from merc.errors import log_to_stdout
from merc_flows.extraction import FLOW_NAME, compute_with_prefect


@flow(name=FLOW_NAME)
def extract_features(out: str = "outputs/deployment", overrides: list[str] | None = None) -> None:
    """Extract the features of the corpus that params.yaml names when the flow runs.

    Args:
        out: The extract directory to write.
        overrides: `key=value` overrides of params.yaml.
    """
    # The tasks run in this flow, so no new one is started.
    compute = partial(compute_with_prefect, run_flow=lambda _name, function: function())
    params = load_params(overrides or [])
    validate_overrides_in_scope(params, "extract")
    with log_to_stdout():
        extract(None, out, settings=params, compute=compute)
