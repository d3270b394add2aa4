"""Opens the data that a configuration names. For the client side and the front door only."""

from sarto_core.config import Config
from sarto_core.data.benchmarks.source import BenchmarkSource
from sarto_core.data.rows import Source


def open_source(config: Config) -> Source:
    return BenchmarkSource(config)
