"""`algorithm=auto`, and the settings that only networks have."""

from collections.abc import Mapping
from typing import Any

from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.groups import general_default

AUTO, FOR_TABLES = "auto", "stack"
WITHOUT_HISTOGRAMS = "glm"
"""For a table under privacy, or at real sites whose sums are not masked."""
ABOUT = "The default: stack for a table, or glm under privacy; ditto for other data or for networks"
_NETWORK_GROUPS = "model", "train", "clients"
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "aggregator": ("mean",),
    "aggregator.cap": (None,),
    "attack": ("none",),
    "privacy.clip": (None, 1, "1"),
    "privacy.lr": (None, "auto"),
    "privacy.batch_size": (None, "auto"),
    "preset": ("none",),
    "clients_per_round": (None,),
    "choose_by": ("loss",),
    "precision": ("fp32",),
    "device": ("auto", "cpu"),
    "server.optimizer": ("auto", "none"),
    "server.lr": ("auto",),
    "algorithm.last_pass": (0, "0"),
}
"""Other values of these settings need a network."""


def for_networks() -> str:
    """Name the default algorithm for networks."""
    return general_default("algorithm")["name"]


def automatic_choices() -> tuple[str, ...]:
    """Name all that `algorithm=auto` can choose."""
    return FOR_TABLES, WITHOUT_HISTOGRAMS, for_networks()


def network_setting(settings: Mapping[str, Any]) -> str | None:
    """Return the first of some flat settings that only networks have."""
    of_algorithm = {f"algorithm.{key}" for key in AlgorithmFile.named(for_networks()).defaults}
    for key, value in settings.items():
        if key in _NEUTRAL:
            if value not in _NEUTRAL[key]:
                return key
        elif key in of_algorithm or key.partition(".")[0] in _NETWORK_GROUPS:
            return key
    return None
