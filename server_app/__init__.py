"""The ServerApp: agrees the schema, drives the rounds and writes the run folder."""

import sarto_core  # noqa: F401  (switches off Flower's telemetry before Flower is imported)
