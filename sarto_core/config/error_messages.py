"""The messages for wrong settings, which name the key as the user typed it, and the fix."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from sarto_core.config.groups import choices, group_names, read_choice
from sarto_core.errors import UserError, did_you_mean, suggest


def settings_error(error: ValidationError, tree: Mapping[str, Any], within: str = "") -> UserError:
    """Return the error to raise for settings that failed validation.

    `tree` is the whole configuration, and `within` the section of it that was validated.
    """
    problems = [
        (_key(((within,) if within else ()) + problem["loc"], tree), problem)
        for problem in error.errors()
    ]
    # A misspelt key often explains a missing one, so it goes first.
    key, first = min(problems, key=lambda pair: pair[1]["type"] != "extra_forbidden")
    if first["type"] == "extra_forbidden":
        return unknown_key(key, tree)
    if first["type"] == "value_error":
        return UserError(str(first["ctx"]["error"]))
    if first["type"] == "missing" or first["input"] is None:
        return UserError(f"{key} needs a value. Give it as {key}=VALUE.")
    same_key = [problem for other, problem in problems if other == key]
    value = first["input"]
    wanted = " or ".join(dict.fromkeys(_wanted(problem["msg"]) for problem in same_key))
    words = [
        word
        for problem in same_key
        if problem["type"] == "literal_error"
        for word in re.findall(r"'([^']*)'", problem["ctx"]["expected"])
    ]
    hint = did_you_mean(str(value), words)
    return UserError(f"{key}={value} is not allowed: it should be {wanted}. {hint}".rstrip())


def unknown_key(key: str, tree: Mapping[str, Any]) -> UserError:
    """Return the error for a key that is not a setting, with the key that was probably meant."""
    section, _, leaf = key.rpartition(".")
    if section in group_names():
        chosen = tree[section]["name"]
        if owners := [name for name in choices(section) if leaf in read_choice(section, name)]:
            return UserError(
                f"{key} is not a setting of {section}={chosen}. "
                f"Leave it out, or choose {section}={' or '.join(owners)}."
            )
    keys = list(tree) + [
        f"{name}.{inner}"
        for name, value in tree.items()
        if isinstance(value, Mapping)
        for inner in value
        if inner != "name"
    ]
    keys = [known for known in keys if known != key]
    # "lr" and "model.lr" both mean "train.lr", or "server.lr".
    same_leaf = [known for known in keys if known.rpartition(".")[2] == leaf]
    hint = f"Did you mean {' or '.join(same_leaf)}?" if same_leaf else suggest(key, keys)
    return UserError(f"{key} is not a setting. {hint}")


def _key(location: tuple[int | str, ...], tree: Mapping[str, Any]) -> str:
    """The dotted key, without the names that pydantic gives to the members of a union."""
    head, *rest = map(str, location or [""])
    section = tree.get(head)
    if not isinstance(section, Mapping):
        return head
    if len(rest) > 1 and rest[0] == section.get("name"):
        rest = rest[1:]
    return ".".join([head, *rest[:1]])


def _wanted(message: str) -> str:
    return re.sub(r"^\w+ should (be )?|, (unable to|got a) .*$", "", message).replace(
        "have at least", "a list of at least"
    )
