"""From a user's settings to a checked `Config`."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.auto import (
    AUTO,
    FOR_SAMPLES,
    FOR_TABLES,
    WITHOUT_HISTOGRAMS,
    for_networks,
    for_samples,
    network_setting,
    optimizer_for_samples,
)
from sarto_core.config.compatibility import check_compatibility
from sarto_core.config.data import TableData
from sarto_core.config.error_messages import settings_error, unknown_key
from sarto_core.config.formula import read_formula
from sarto_core.config.groups import choices, compose_groups, group_names
from sarto_core.config.pretrained import with_pretrained_defaults
from sarto_core.config.settings import merge, read_settings, upgraded
from sarto_core.config.types import Config, OneClient
from sarto_core.errors import UserError, suggest
from sarto_core.tasks import all_tasks, has_family

_KEPT_BY_INIT = {
    "model": "its weights would not fit",
    "seed": "rows that it trained on would become test rows",
    "clients": "its weights would not fit",
    "split": "rows that it trained on would become test rows",
}
_OF_AN_ALGORITHM = "split.folds", "server."


def compose(settings: Mapping[str, Any]) -> Config:
    """Build a `Config` from the chosen groups' defaults, with `settings` on top. Raises `UserError`."""
    if settings.get("init"):
        return _continue_from(Path(settings["init"]).expanduser(), settings)
    return _compose(settings)


def _continue_from(earlier_run: Path, settings: Mapping[str, Any]) -> Config:
    """With `init`, the earlier run's settings are the defaults."""
    if not (earlier_run / "federation.json").is_file():
        raise UserError(f"init: {earlier_run} is not a run folder. Name a finished run.")
    inherited = read_settings(earlier_run / "config.yaml", stored=True)
    inherited.pop("onboarding.batches", None)  # all of its clients are there now
    earlier = _compose(inherited)
    automatic = settings.get("algorithm", AUTO if earlier.algorithm.auto else None) == AUTO
    name = earlier.algorithm.name
    if automatic and (AlgorithmFile.named(name).parts or name == FOR_SAMPLES):
        kept: dict[str, Any] = {"data": earlier.data.name, "privacy": earlier.privacy.name}
        if earlier.algorithm.formula:
            kept["algorithm.formula"] = earlier.algorithm.formula
        # A stored run lists the networks' settings too, so only the new ones can say what is meant.
        settings = {**settings, "algorithm": _automatic(kept | dict(settings))}
    if settings.get("algorithm", name) != name:
        inherited = {k: v for k, v in inherited.items() if not k.startswith(_OF_AN_ALGORITHM)}
    config = _compose(merge(inherited, settings))
    # Models that are scored on folds are fitted anew, so their folds may change.
    earlier = with_settings(earlier, {"split.folds": config.split.folds})
    for key, reason in _KEPT_BY_INIT.items():
        if getattr(config, key) != getattr(earlier, key):
            raise UserError(
                f"init: {key} differs from that of {earlier_run}, so {reason}. "
                f"Leave the {key} settings out, and they are taken from that run."
            )
    return config


def _compose(settings: Mapping[str, Any]) -> Config:
    """A key `clients.NAME.model…` or `clients.NAME.data.…` is for that client alone."""
    common: dict[str, Any] = {}
    by_client: dict[str, dict[str, Any]] = {}
    for key, value in settings.items():
        if found := re.fullmatch(r"clients\.(.+)\.(model(?:\.\w+)?|data\.\w+)", key):
            by_client.setdefault(found[1], {})[found[2]] = value
        elif key.startswith("clients."):
            raise UserError(
                f"{key} is not a setting. One client can have: clients.NAME.model, and keys such "
                "as clients.NAME.data.target."
            )
        else:
            common[key] = value
    if common.get("algorithm", AUTO) == AUTO:
        common |= {"algorithm": _automatic(settings), "algorithm.auto": True}
        if common["algorithm"] == FOR_SAMPLES and common.get("server.optimizer", AUTO) == AUTO:
            common["server.optimizer"] = optimizer_for_samples(settings)
    config = _compose_common(common)
    if by_client and not AlgorithmFile.named(config.algorithm.name).own_models:
        raise UserError(
            f"algorithm={config.algorithm.name} shares weights, so all clients need the same model. "
            "Leave the clients.* settings out, or choose algorithm=feddistill or cordial."
        )
    clients, named = {}, {"model": config.model.name} | common
    for name, overrides in by_client.items():
        try:
            clients[name] = _client_overrides(_compose_common(merge(named, overrides)), overrides)
        except UserError as error:
            raise UserError(f"clients.{name}: {error}") from error
    return config.model_copy(update={"clients": clients})


def _automatic(settings: Mapping[str, Any]) -> str:
    if settings.get("data") != "table" or settings.get("model") == "hf":
        return for_samples(settings)
    if network_setting(settings):
        return for_networks()
    task = _stated_task(settings)
    if not has_family(task):
        return for_networks()
    if settings.get("privacy", "none") != "none":
        has_form = task == AUTO or all_tasks()[task].has_private_glm
        return WITHOUT_HISTOGRAMS if has_form else for_networks()
    return WITHOUT_HISTOGRAMS if settings.get("algorithm.formula") else FOR_TABLES


def _stated_task(settings: Mapping[str, Any]) -> str:
    """Wrong settings get their message later, with all the others in view."""
    data = {key.removeprefix("data."): v for key, v in settings.items() if key.startswith("data.")}
    with suppress(ValidationError):
        return TableData.model_validate(data).stated_task
    return AUTO


def chosen_anew(config: Config, name: str) -> Config | None:
    """Return `config` with another algorithm, if `auto` chose its own and no setting needs that."""
    file, other = AlgorithmFile.named(config.algorithm.name), AlgorithmFile.named(name)
    given = {k: v for k, v in config.algorithm.settings.items() if v != file.defaults[k]}
    fits = given.keys() <= other.defaults.keys() and (
        other.parts or config.split.folds in (AUTO, 1)
    )
    if not (config.algorithm.auto and file.parts and fits):
        return None
    section = {"name": other.name, "auto": True, **other.defaults, **given}
    return validated(config.model_dump() | {"algorithm": section}, other)


def _client_overrides(config: Config, overrides: Mapping[str, Any]) -> OneClient:
    keys = [key.removeprefix("data.") for key in overrides if key.startswith("data.")]
    if keys and not (
        AlgorithmFile.named(config.algorithm.name).aligned and config.data.name == "table"
    ):
        raise UserError(
            f"data.{keys[0]} can differ by client only for tables under algorithm=cordial. Set it for all."
        )
    if shared := [key for key in keys if key in ("path", "limit", "client_column")]:
        raise UserError(f"data.{shared[0]} is the same for all clients. Set it once.")
    if keys and getattr(config.data, "client_column", None):
        raise UserError(
            f"data.{keys[0]} needs a file for each client. Leave data.client_column out."
        )
    data = config.data.model_dump(mode="json")
    return OneClient(model=config.model, data={key: data[key] for key in keys})


def _compose_common(settings: Mapping[str, Any]) -> Config:
    groups = group_names()
    chosen = {key: str(value) for key, value in settings.items() if key in groups}
    algorithm = AlgorithmFile.named(chosen.pop("algorithm"))
    for group, name in chosen.items():
        if name not in choices(group):
            raise UserError(f"{group}={name} is not known. {suggest(name, choices(group))}")
    values = {key: value for key, value in settings.items() if key not in groups}
    if "model.name" in values and chosen.get("model") in ("timm", "hf"):
        values["model.backbone"] = values.pop("model.name")  # a section's own `name` is its choice
    if "train.epochs" in values:
        values.setdefault("train.steps", None)  # a data set's default may be in steps
    values = with_pretrained_defaults(chosen.get("model"), values)
    defaults = compose_groups(chosen)
    # A data set may know better values for settings that only some algorithms have.
    suited = defaults["data"].pop("algorithm_defaults", {})
    defaults["algorithm"] = {"name": algorithm.name, "auto": False} | {
        key: suited.get(key, value) for key, value in algorithm.defaults.items()
    }
    for group in groups:
        defaults[group].pop("about", None)
    config = validated(_overlay(defaults, values), algorithm)
    check_compatibility(config, algorithm, defaults)
    if (formula := config.algorithm.formula) and isinstance(config.data, TableData):
        marked = [f.columns[0] for term in read_formula(formula) for f in term if f.is_category]
        if marked and not config.data.declared:
            listed = list(dict.fromkeys([*(config.data.categories or ()), *marked]))
            config = with_settings(config, {"data.categories": listed})
    sizes = [size for size in config.onboarding.batches or () if isinstance(size, int)]
    if len(sizes) == config.batch_count and config.partition.clients:
        return with_settings(
            config, {"partition.clients": values.get("partition.clients", sum(sizes))}
        )
    return config


def from_stored(tree: Mapping[str, Any]) -> Config:
    """Check a configuration that was composed earlier, and comes from a run folder or a message."""
    try:
        return Config.model_validate(upgraded(tree))
    except ValidationError as error:
        raise settings_error(error, tree) from error


def with_settings(config: Config, settings: Mapping[str, Any]) -> Config:
    """Return `config` with some values changed. No group's choice can change."""
    return from_stored(_overlay(config.model_dump(), settings))


def _overlay(defaults: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    tree = {k: dict(v) if isinstance(v, Mapping) else v for k, v in defaults.items()}
    for key, value in values.items():
        head, dot, leaf = key.partition(".")
        section = tree.get(head)
        if not isinstance(section, dict):
            if dot or head not in tree:
                raise unknown_key(key, defaults)
            tree[head] = value
        elif not dot:
            example = next(inner for inner in section if inner != "name")
            raise UserError(f"{key} is a section. Set one of its keys, such as {key}.{example}.")
        elif leaf == "name":
            raise UserError(f"{key} cannot be set. Write {head}={value}.")
        else:
            section[leaf] = value
    return tree


def validated(tree: dict[str, Any], algorithm: AlgorithmFile) -> Config:
    """Check a whole configuration, including the settings that the algorithm's file declares."""
    given = {key: value for key, value in tree["algorithm"].items() if key not in ("name", "auto")}
    try:
        typed = algorithm.settings_type.model_validate(given).model_dump()
    except ValidationError as error:
        raise settings_error(error, tree, within="algorithm") from error
    return from_stored({**tree, "algorithm": tree["algorithm"] | typed})
