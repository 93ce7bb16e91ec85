"""Observes merc's log messages."""

import logging
from contextlib import contextmanager


@contextmanager
def watch_log_messages(callback):
    """Call `callback` with each message that merc logs. Its exceptions propagate into merc."""
    logger = logging.getLogger("merc")
    handler = logging.Handler()
    handler.emit = lambda record: callback(record.getMessage())
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
