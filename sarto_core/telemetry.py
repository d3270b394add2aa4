"""The environment variables that stop Flower, Ray and Hugging Face from reaching the internet."""

import os
from types import MappingProxyType

TELEMETRY_OFF = MappingProxyType(
    {
        "FLWR_TELEMETRY_ENABLED": "0",
        "FLWR_DISABLE_UPDATE_CHECK": "1",
        # Else a SuperLink starts each run by downloading the app's dependencies.
        "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "RAY_USAGE_STATS_ENABLED": "0",
        # Keeps a one-machine Ray on loopback, on Linux too.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
)


def disable_telemetry() -> None:
    """Set each switch that the user has not set, for this process and its children."""
    for name, value in TELEMETRY_OFF.items():
        os.environ.setdefault(name, value)
