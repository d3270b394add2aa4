"""What the server and the clients both need: configuration, messages, data, models and scores."""

from sarto_core.telemetry import disable_telemetry

__version__ = "0.6.0"

# Every other package imports this one before Flower, which reads the switches at import.
disable_telemetry()
