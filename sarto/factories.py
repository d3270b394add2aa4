"""A model factory given from Python, as `sarto.run(model=factory)`."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sarto_core.config import Config
from sarto_core.config.models import CustomModel
from sarto_core.errors import UserError
from sarto_core.user_code import hold, is_held


def model_settings(factory: Callable[..., Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """`settings` with the factory as the model.

    A function that other processes can import is named by its file. One that they cannot (a lambda,
    or anything from a notebook or from the running script) keeps the clients in this process.
    """
    if hasattr(factory, "state_dict") and not isinstance(factory, type):
        raise UserError("model= takes a function that builds the model, as in model=lambda: Net().")
    module, name = inspect.getmodule(factory), getattr(factory, "__qualname__", "")
    file = getattr(module, "__file__", None)
    if module and file and module.__name__ != "__main__" and getattr(module, name, None) is factory:
        place = module.__name__ if module.__package__ else Path(file).absolute()
        return {**settings, "model": "custom", "model.factory": f"{place}:{name}"}
    if settings.get("engine", "local") != "local" or str(settings.get("engine.workers", 1)) != "1":
        raise UserError(
            "Other processes cannot import this model factory. Put it in a module of its own, or "
            "leave the engine's settings out."
        )
    return {**settings, "model": "custom", "model.factory": hold(factory), "engine.workers": 1}


def remember(factory: Callable[..., Any], config: Config) -> None:
    """Give an earlier run's factory back to it."""
    if not isinstance(config.model, CustomModel) or not is_held(config.model.factory):
        raise UserError(
            "This run's configuration says where its model comes from. Leave model= out."
        )
    hold(factory, config.model.factory)
