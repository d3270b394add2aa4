"""What the server and the clients both need: configuration, messages, data, models and scores."""

from sarto_core.switches import switch_off_calls_home

__version__ = "0.1.0"

# Every other package imports this one before Flower, which reads the switches at import.
switch_off_calls_home()
