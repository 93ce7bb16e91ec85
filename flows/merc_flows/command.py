"""Process-wide settings for merc's own processes. A program that imports merc never gets them."""

import atexit
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from merc.errors import handle_command_errors

GC_THRESHOLD = 200_000  # net allocations between two collections


def tune_garbage_collector() -> None:
    """Run the cyclic garbage collector less often, and not at exit."""
    # Importing torch, transformers or Prefect creates millions of long-lived objects. At the
    # default threshold, scanning them repeatedly adds about a second to each process.
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(_skip_final_collections)


def _skip_final_collections() -> None:
    """Skip the collections at interpreter shutdown, which take about half a second."""
    if "triton" not in sys.modules:  # without them, Triton prints a long leak report
        gc.freeze()


@contextmanager
def configure_command_process() -> Iterator[None]:
    """Set up garbage collection, logging and error reporting for a command."""
    tune_garbage_collector()
    with handle_command_errors():
        yield
