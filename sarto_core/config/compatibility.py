"""Refuses settings that would be ignored, or that an algorithm cannot take."""

from collections.abc import Mapping
from typing import Any

from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.auto import for_networks, network_setting
from sarto_core.config.data import DigitViews, LinearViews, TableData
from sarto_core.config.groups import compose_groups, general_default
from sarto_core.config.secure import for_slow_links, needs_single_updates
from sarto_core.config.settings import flatten
from sarto_core.config.types import Config
from sarto_core.errors import UserError
from sarto_core.tasks import all_tasks, has_family


def check_compatibility(
    config: Config, algorithm: AlgorithmFile, defaults: Mapping[str, Any]
) -> None:
    """Raise `UserError` for settings that contradict each other or the algorithm's file."""
    if config.train.steps and config.train.epochs != defaults["train"]["epochs"]:
        raise UserError("train.epochs and train.steps both set a round's work. Give only one.")
    check_task(config, algorithm)
    check_parts(config, algorithm)
    if config.train.loss and not algorithm.trains_networks:
        raise UserError(f"train.loss is for networks. Choose algorithm={for_networks()}.")
    if config.server.optimizes and not algorithm.averages:
        raise UserError(
            f"server.optimizer is for methods that average models, and algorithm={algorithm.name} "
            "does not. Leave it out."
        )
    if setting := for_slow_links(config):
        _check_slow_links(config, algorithm, setting)
    if config.secure is True and (setting := needs_single_updates(config)):
        raise UserError(
            f"secure=true shows the server only sums, and {setting} needs each client's update by "
            "itself. Leave one of the two out."
        )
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
            "`private: true`, which says that all it sends has noise."
            + " For a table, choose algorithm=glm."
            * bool(algorithm.parts)
        )
    if config.privacy.shared_by:
        check_shared_noise(config, algorithm)


def _check_slow_links(config: Config, algorithm: AlgorithmFile, setting: str) -> None:
    if not (algorithm.averages and algorithm.summed):
        raise UserError(
            f"{setting} is for methods whose rounds are one sum of model updates, and those of "
            f"algorithm={algorithm.name} are not. Leave it out, or choose fedavg, finetune or ditto."
        )
    if config.engine.name == "deployment" and config.secure == "auto":
        raise UserError(
            f"{setting} does not work under masks, so the server would see each client's update. "
            "Leave it out, or add secure=false, which each site must then approve."
        )
    against = {
        f"attack={config.attack.name}": getattr(config.attack, "sees_honest_updates", False),
        "privacy.shared_by": config.privacy.shared_by,
        f"aggregator={config.aggregator.name}": config.server.buffer
        and config.aggregator.name != "mean",
        "onboarding.batches": config.server.buffer and config.onboarding.batches,
    }
    if other := next((key for key, is_set in against.items() if is_set), None):
        raise UserError(f"{setting} does not work with {other}. Leave one of the two out.")


def check_task(config: Config, algorithm: AlgorithmFile) -> None:
    """Refuse a task that privacy, or the algorithm, has no form for."""
    name = getattr(config.data, "stated_task", getattr(config.data, "task", "auto"))
    if name == "auto":
        return
    task = all_tasks()[name]
    if config.private and not task.rowwise:
        raise UserError(
            f"data.task={name} compares rows with each other, so privacy=dp_sgd cannot bound what "
            "one of them adds. Leave privacy out, or predict the event by a fixed time as a class."
        )
    if config.private and algorithm.parts and not task.has_private_glm:
        raise UserError(
            f"algorithm={algorithm.name} has no private form for data.task={name}. "
            f"Choose algorithm={for_networks()}."
        )
    if algorithm.aligned and not (task.has_classes or task.is_scaled):
        raise UserError(f"algorithm={algorithm.name} cannot fit data.task={name}. Choose another.")


def check_shared_noise(config: Config, algorithm: AlgorithmFile) -> None:
    """The clients' noise adds up to one Gaussian only if each takes one plain step, at one scale."""
    train, privacy = config.train, config.privacy.model_dump()
    against = {
        f"algorithm={algorithm.name}": not algorithm.shares_noise,
        "secure=false": config.secure is False,
        f"aggregator={config.aggregator.name}": config.aggregator.name != "mean",
        "aggregator.cap": getattr(config.aggregator, "cap", None),
        "train.optimizer=adam": train.optimizer != "sgd",
        "train.momentum": train.momentum,
        "privacy.batch_size": privacy["batch_size"] not in (None, "auto"),
    }
    if setting := next((key for key, is_set in against.items() if is_set), None):
        raise UserError(
            "privacy.shared_by needs masked sums of one plain step on all rows, and "
            f"{setting} is against that. Leave one of the two out."
        )


def check_parts(config: Config, algorithm: AlgorithmFile) -> None:
    """Refuse folds for a network, and for the models for tables whatever only a network has."""
    name, folds, data = f"algorithm={algorithm.name}", config.split.folds, config.data
    if folds not in ("auto", 1):
        if not algorithm.parts:
            raise UserError(
                f"split.folds={folds} is for tables under algorithm=glm, trees or stack, and "
                f"{name} trains on one split. Leave it out."
            )
        if other := "privacy" if config.private else fixed_split(config):
            raise UserError(
                f"split.folds={folds} holds every row out in turn, and {other} asks for one split. "
                "Leave one of the two out."
            )
    if not algorithm.parts:
        return
    if config.private and config.algorithm.settings.get("penalty", "auto") != "auto":
        raise UserError("Under privacy the noise sets algorithm.penalty. Leave it out.")
    if config.private and config.algorithm.formula:
        raise UserError(
            "algorithm.formula needs statistics that have no noise. Leave it or privacy out."
        )
    instead = f"choose algorithm={for_networks()}"
    if not isinstance(data, TableData):
        raise UserError(f"{name} is for data=table. For data={data.name}, {instead}.")
    if not has_family(task := data.stated_task):
        raise UserError(f"{name} cannot fit data.task={task}. For that, {instead}.")
    usual = flatten(compose_groups({"data": data.name}))
    changed = {k: v for k, v in flatten(config.model_dump()).items() if v != usual.get(k)}
    if key := network_setting(changed):
        raise UserError(
            f"{key} is a setting of networks, and {name} has none. Leave it out, or {instead}."
        )


def fixed_split(config: Config) -> str | None:
    """Name a setting that says which rows are held out, so that folds cannot."""
    usual = general_default("split")
    asked = {
        f"split.{key}": getattr(config.split, key) != usual[key] for key in ("by", "val", "test")
    }
    asked["partition=file"] = config.partition.name == "file"
    asked["data.key"] = bool(getattr(config.data, "key", None))
    return next((key for key, is_set in asked.items() if is_set), None)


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
