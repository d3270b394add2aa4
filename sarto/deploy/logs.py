"""The log of a command that runs for weeks."""

import logging
from contextlib import AbstractContextManager

from sarto_core.logs import logging_to


def logging_to_stderr() -> AbstractContextManager[None]:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    return logging_to(handler)
