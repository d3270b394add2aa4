"""The settings that name a Hugging Face model, and the defaults that suit training one."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sarto_core import hub
from sarto_core.config.types import Config

_ADAM = {"train.optimizer": "adam", "train.batch_size": 32, "train.steps": None}
_RATES = {"lora": 2e-3, "freeze": 1e-2, "whole": 5e-5}
_ROUNDS = 5


def with_pretrained_defaults(model: str | None, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a user's settings with absolute folders, and rates that a pretrained model can take."""
    values = dict(values)
    for key in ["data.embed", *["model.backbone"] * (model == "hf")]:
        if name := values.get(key):
            if (folder := Path(name).expanduser()).is_dir():
                values[key] = str(folder.absolute())
            elif key == "data.embed" and "/" not in str(name):  # as sentence-transformers has it
                values[key] = f"sentence-transformers/{name}"
    if model != "hf" and not values.get("model.lora"):
        return values
    frozen = str(values.get("model.freeze")).lower() == "true"
    trained = "lora" if values.get("model.lora") else "freeze" if frozen else "whole"
    suited: dict[str, Any] = {"rounds": _ROUNDS} if model == "hf" and not frozen else {}
    if values.get("train.optimizer", "adam") == "adam" and not values.get("train.momentum"):
        suited |= _ADAM | {"train.lr": _RATES[trained]}
    return suited | values


def with_hub_models(config: Config, change: Callable[[str], str]) -> Config:
    """Return `config` with `change` applied to the name of each Hugging Face model in it."""
    changes: dict[str, Any] = {}
    if embed := getattr(config.data, "embed", None):
        changes["data"] = config.data.model_copy(update={"embed": change(embed)})
    if config.model.name == "hf":
        changes["model"] = config.model.model_copy(
            update={"backbone": change(config.model.backbone)}
        )
    return config.model_copy(update=changes) if changes else config


def pinned(config: Config) -> Config:
    """Return `config` with each model at one commit, so that a resume or a site gets the same weights."""
    return with_hub_models(config, hub.pinned)
