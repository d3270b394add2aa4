"""Refuses settings that would be ignored, or that an algorithm cannot take."""

from collections.abc import Mapping
from typing import Any

from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.data import DigitViews, LinearViews, TableData
from sarto_core.config.groups import general_default
from sarto_core.config.types import Config
from sarto_core.errors import UserError


def check_compatibility(
    config: Config, algorithm: AlgorithmFile, defaults: Mapping[str, Any]
) -> None:
    """Raise `UserError` for settings that contradict each other or the algorithm's file."""
    if config.train.steps and config.train.epochs != defaults["train"]["epochs"]:
        raise UserError("train.epochs and train.steps both set a round's work. Give only one.")
    settings = config.algorithm.settings
    for key, needs in algorithm.only_when.items():
        for other, value in needs.items():
            if settings[key] != defaults["algorithm"][key] and settings[other] != value:
                raise UserError(
                    f"algorithm.{key} has an effect only with algorithm.{other}={value}. "
                    "Leave one of the two out."
                )
    for key, reason in algorithm.refuses.items():
        _require_default(config, key, reason)
    if algorithm.aligned and not isinstance(config.data, LinearViews | DigitViews | TableData):
        raise UserError(
            f"algorithm={algorithm.name} is for clients that see the same rows, and those of "
            f"data={config.data.name} have different ones. Choose data=table with data.key, or "
            "data=cordial_linear, pairwise10 or common_cause."
        )
    if config.private and not algorithm.private:
        raise UserError(
            f"algorithm={algorithm.name} does not work with privacy=dp_sgd: its file does not declare "
            "`private: true`, which says that all it sends comes from passes with `leaves=True`."
        )


def _require_default(config: Config, key: str, reason: str) -> None:
    """`key` is a group or one of its settings. A data set's own defaults do not count."""
    group, _, leaf = key.partition(".")
    default, used = general_default(group), config.model_dump()[group]
    if not isinstance(used, dict):  # a key of no group
        default, used = {group: default}, {group: used}
    if leaf and used.get(leaf) != default.get(leaf):
        wanted = str(default.get(leaf)).lower().replace("none", "null")
        raise UserError(
            f"algorithm={config.algorithm.name} needs {key}={wanted}: {reason}. Set that."
        )
    if not leaf and any(value != default.get(name) for name, value in used.items()):
        raise UserError(
            f"algorithm={config.algorithm.name} takes no {group} setting: {reason}. Leave it out."
        )
