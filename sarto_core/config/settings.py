"""What a user asks for, from any source, as one flat mapping of dotted keys to values.

Values from a command line stay text until their key's type is known. Hydra's own grammar would
refuse `weight (kg)` and turn the column name `007` into the number 7.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from sarto_core.errors import UserError
from sarto_core.storage import check_format


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    """Parse `KEY=VALUE` arguments. Values stay text, except that `null` and nothing are `None`."""
    settings: dict[str, Any] = {}
    for override in overrides:
        key, equals, value = override.partition("=")
        if not equals or not key.strip("+ "):
            raise UserError(
                f"{override!r} is not KEY=VALUE. Write no space around '=', and put quotes around "
                "a value that holds a space or a '*', as in data.path='sites/*.csv'."
            )
        quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
        if quoted and value[0] not in value[1:-1]:
            settings[key.strip("+ ")] = value[1:-1]
        else:
            settings[key.strip("+ ")] = None if value in ("null", "") else value
    return settings


def flatten(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn `{"train": {"lr": 1}}` into `{"train.lr": 1}`. A group's `name` becomes its choice."""
    settings: dict[str, Any] = {}
    for key, value in values.items():
        if key == "clients" and isinstance(value, Mapping):
            for client, tree in value.items():
                inner = flatten(tree) if isinstance(tree, Mapping) else {"": tree}
                settings |= {f"clients.{client}.{k}": v for k, v in inner.items()}
        elif isinstance(value, Mapping):
            settings |= {key if k == "name" else f"{key}.{k}": v for k, v in value.items()}
        else:
            settings[str(key)] = value
    return settings


def read_settings(
    path: Path, *, stored: bool = False, asked_by: str = "--config"
) -> dict[str, Any]:
    """Read the settings of a YAML file, which may be a run's own `config.yaml`.

    `stored` is for the settings of models that exist, which keep the rules that they were trained
    by.
    """
    content = read_yaml(path, asked_by)
    if "format" in content:
        check_format(content, path)
        content = {key: value for key, value in content.items() if key not in ("format", "out")}
    return flatten(upgraded(content) if stored else content)


def upgraded(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Add to an old stored configuration the settings that say how it read and split its rows."""
    split, data = tree.get("split"), tree.get("data")
    if not (isinstance(split, dict) and isinstance(data, dict)) or "follows" in split:
        return dict(tree)
    reader = {"reader": 1} if data.get("name") == "table" else {}
    return {**tree, "split": split | {"follows": "position"}, "data": data | reader}


def read_yaml(path: Path, asked_by: str) -> dict[str, Any]:
    """Read a user's YAML file of keys and values. `asked_by` is the setting or flag, for messages."""
    try:
        content = yaml.safe_load(path.expanduser().read_bytes())
    except OSError as error:
        raise UserError(f"{asked_by}: cannot read {path} ({error.strerror}).") from error
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise UserError(f"{asked_by}: {path} is not valid YAML: {cause}") from error
    if not isinstance(content, dict | None):
        raise UserError(f"{asked_by}: {path} must hold keys and values, such as `rounds: 10`.")
    return content or {}


def merge(earlier: Mapping[str, Any], later: Mapping[str, Any]) -> dict[str, Any]:
    """Put `later` on top of `earlier`. Where it changes a group's choice, that group's earlier keys go."""
    changed = {key for key in later if key in earlier and earlier[key] != later[key]}
    kept = {key: value for key, value in earlier.items() if key.partition(".")[0] not in changed}
    return kept | dict(later)
