"""The server half of each algorithm, as a Flower `Strategy`."""

import sarto_core  # noqa: F401  (switches off Flower's telemetry before Flower is imported)
