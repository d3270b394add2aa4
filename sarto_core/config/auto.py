"""`algorithm=auto`, and the settings that only networks have."""

from collections.abc import Mapping
from typing import Any

from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.groups import general_default

AUTO, FOR_TABLES = "auto", "stack"
WITHOUT_HISTOGRAMS = "glm"
"""For a table under privacy, or at real sites whose sums are not masked."""
FOR_SAMPLES = "finetune"
"""For images, texts and arrays."""
ABOUT = "The default: stack for a table, and finetune with server momentum for other data"
_DEFENCES = "aggregator", "attack", "privacy", "preset"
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
    "choose_by": ("auto", "loss"),
    "precision": ("fp32",),
    "device": ("auto", "cpu"),
    "server.optimizer": ("auto", "none"),
    "server.lr": ("auto",),
    "server.buffer": (None,),
    "compression": ("none",),
    "algorithm.last_pass": (0, "0"),
}
"""Other values of these settings need a network."""


def for_networks() -> str:
    """Name the algorithm for networks that takes any data and any defence."""
    return general_default("algorithm")["name"]


def automatic_choices() -> tuple[str, ...]:
    """Name all that `algorithm=auto` can choose."""
    return FOR_TABLES, WITHOUT_HISTOGRAMS, FOR_SAMPLES, for_networks()


def reason_for(choice: str, *, is_table: bool) -> str | None:
    """Say why `auto` made a choice. The usual one for samples needs no reason."""
    return {
        FOR_TABLES: "the data is a table",
        WITHOUT_HISTOGRAMS: "trees take no privacy or formula, and at real sites need masks",
        for_networks(): "a setting or the task needs a network"
        if is_table
        else "a setting rules out fine-tuning, as privacy and attacks do",
    }.get(choice)


def for_samples(settings: Mapping[str, Any]) -> str:
    """Name the algorithm for data that is no table.

    Fine-tuning needs a sound shared model. Where noise or attackers may spoil that, each client keeps a
    model of its own from the start.
    """
    known = {f"algorithm.{key}" for key in AlgorithmFile.named(FOR_SAMPLES).defaults}
    asked = any(key.startswith("algorithm.") and key not in known for key in settings)
    defended = any(settings.get(key, "none") not in ("none", "mean") for key in _DEFENCES)
    return for_networks() if asked or defended else FOR_SAMPLES


def optimizer_for_samples(settings: Mapping[str, Any]) -> str:
    """Name the server optimiser that goes with it.

    Momentum amplifies the noise of one or two clients, and late updates are a momentum of their own.
    A pretrained model's few rounds of Adam need none.
    """
    few = str(settings.get("clients_per_round")) in ("1", "2")
    brief = settings.get("model") == "hf" or settings.get("model.lora")
    return "none" if few or brief or settings.get("server.buffer") else "momentum"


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
