"""merc's logger, and errors that are reported to the user without a traceback."""

import errno
import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("merc")

RESOURCE_EXHAUSTION_ERRNOS = (
    errno.ENOSPC,
    errno.EDQUOT,
    errno.EFBIG,
    errno.EMFILE,
    errno.ENFILE,
    errno.ENOMEM,
)
SIGINT_EXIT_CODE = 130


class UserError(Exception):
    """An error that the user can fix. The message names the file, the cause and the fix."""


def is_resource_exhaustion(error: BaseException) -> bool:
    """Return whether `error` reports exhausted memory, disk space or file descriptors.

    Such an error is unrelated to the file being read, and must not become that file's status.
    """
    if isinstance(error, MemoryError):
        return True
    return getattr(error, "errno", None) in RESOURCE_EXHAUSTION_ERRNOS


def is_progress_disabled() -> bool:
    """Return whether progress bars are disabled, which they are unless INFO messages are logged."""
    return not log.isEnabledFor(logging.INFO)


@contextmanager
def log_to_stdout() -> Iterator[None]:
    """Print INFO messages during a command. A program that imports merc configures its own."""
    handler = logging.StreamHandler(sys.stdout)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False  # Prefect adds a handler to the root logger
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        log.propagate = True


@contextmanager
def convert_os_errors() -> Iterator[None]:
    """Convert an OSError to a UserError that names the file."""
    try:
        yield
    except OSError as error:
        prefix = f"{error.filename}: " if error.filename else ""
        raise UserError(
            f"{prefix}{error.strerror or error}. Finished work is kept; fix this and run again."
        ) from error


@contextmanager
def handle_command_errors() -> Iterator[None]:
    """Log to stdout, and exit without a traceback on a UserError, an OSError or Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # labels may not be encodable
    try:
        with convert_os_errors(), log_to_stdout():
            yield
    except UserError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(SIGINT_EXIT_CODE)
