"""The Hydra config groups under `conf/`: their names, their choices and their composition."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from pathlib import Path
from typing import Any, cast

import yaml

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside this package; a checkout and a Flower bundle have it beside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def group_names() -> list[str]:
    """List the config groups, such as `algorithm` and `data`."""
    return sorted(folder.name for folder in CONF.iterdir() if folder.is_dir())


@cache
def choices(group: str) -> tuple[str, ...]:
    """List the choices of a config group."""
    return tuple(sorted(file.stem for file in (CONF / group).glob("*.yaml")))


def read_choice(group: str, choice: str) -> dict[str, Any]:
    """Return the keys that a choice's file sets within its own group."""
    content = _read(f"{group}/{choice}")
    return content.get(group, content)


def _read(name: str) -> dict[str, Any]:
    return deepcopy(_parsed(name))


@cache
def _parsed(name: str) -> dict[str, Any]:
    return yaml.safe_load((CONF / f"{name}.yaml").read_bytes())


def general_default(key: str) -> Any:
    """Return what `conf/config.yaml` gives a group or a top-level key, before any data set's defaults."""
    content = _read("config")
    for entry in content["defaults"]:
        if isinstance(entry, dict) and key in entry:
            return read_choice(key, entry[key])
    return content[key]


def compose_groups(chosen: Mapping[str, str]) -> dict[str, Any]:
    """Compose the defaults with Hydra, for the given choice of each group."""
    return deepcopy(_composed(tuple(chosen.items())))


@cache
def _composed(chosen: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    from hydra import compose, initialize_config_dir
    from hydra.core.global_hydra import GlobalHydra
    from omegaconf import OmegaConf

    # The caller may be a Hydra application itself, and Hydra allows one at a time.
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(CONF), version_base="1.3"):
            # Quoted, or attack=nan would be a number.
            composed = compose("config", [f"{group}='{name}'" for group, name in chosen])
    finally:
        GlobalHydra.instance().hydra = callers
    return cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
