"""Sends the `sarto` logger somewhere for a while."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager


@contextmanager
def logging_to(handler: logging.Handler, level: int = logging.INFO) -> Iterator[None]:
    logger = logging.getLogger("sarto")
    before = logger.level
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        with closing(handler):
            yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before)


def logging_to_stderr() -> AbstractContextManager[None]:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    return logging_to(handler)
