"""The ClientApp: message handlers, the training loop and each client's durable state."""

import sarto_core  # noqa: F401  (switches off Flower's telemetry before Flower is imported)
