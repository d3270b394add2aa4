"""The log of a command that runs for weeks."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def logging_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("sarto"), logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
