"""Reads a sweep from Hydra's syntax, from Python values, or from a comparison file."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sarto_core.config import flatten, parse_overrides
from sarto_core.config.groups import choices, group_names
from sarto_core.config.settings import read_yaml
from sarto_core.errors import UserError

Grid = dict[str, list[Any]]
"""The values that each key takes."""
MOST_CELLS = 10_000


@dataclass(frozen=True)
class Sweep:
    """A cell's grid is `common`, then a scenario's, then a method's, then `given` on top."""

    given: Grid
    common: Grid = field(default_factory=dict)
    scenarios: dict[str, Grid] = field(default_factory=lambda: {"": {}})
    methods: dict[str, Grid] = field(default_factory=lambda: {"": {}})
    show: list[str] = field(default_factory=list)
    against: str | None = None


def read_sweep(overrides: Iterable[str], values: Mapping[str, Any], file: Path | None) -> Sweep:
    """Read a sweep from its three possible sources. The command line goes on top of the file."""
    given = dict(map(_parse, overrides)) | _grid(values, "the arguments")
    if file is None:
        return Sweep(given)
    content = read_yaml(file, "--config")
    show, against = content.pop("show", []), content.pop("against", None)
    scenarios, methods = (_named_grids(content, key, file) for key in ("scenarios", "methods"))
    shown = [show] if isinstance(show, str) else list(show or [])
    common = _grid(content, str(file), file.parent)
    return Sweep(given, common, scenarios, methods, shown, against and str(against))


def _named_grids(content: dict[str, Any], key: str, file: Path) -> dict[str, Grid]:
    named = content.pop(key, None) or {"": {}}
    if not isinstance(named, dict) or not all(isinstance(grid, dict) for grid in named.values()):
        raise UserError(
            f"{file}: {key} must map names to settings, as in `Ditto: {{algorithm: ditto}}`."
        )
    return {str(name): _grid(grid, f"{file}, {name}", file.parent) for name, grid in named.items()}


def _grid(values: Mapping[str, Any], origin: str, folder: Path = Path()) -> Grid:
    """Every list is a sweep, so a setting that is itself a list is written inside one."""
    grid = {
        key: list(value) if isinstance(value, list | tuple | range) else [value]
        for key, value in flatten(values).items()
    }
    if empty := [key for key, options in grid.items() if not options]:
        raise UserError(f"{origin}: {empty[0]} is an empty list. Give at least one value.")
    if "algorithm" in grid:  # a method's own file may lie beside the comparison's
        beside = [(name, folder / str(name)) for name in grid["algorithm"]]
        grid["algorithm"] = [str(path) if path.is_file() else name for name, path in beside]
    return grid


def _parse(override: str) -> tuple[str, list[Any]]:
    (key,) = parse_overrides([override])
    text = override.partition("=")[2]
    if re.fullmatch(r"(range|choice|glob|sort)\(.*\)", text):
        return key, _hydra_function(key, text)
    return key, [parse_overrides([f"{key}={item.strip()}"])[key] for item in _split(text)]


def _split(text: str) -> list[str]:
    """At commas outside brackets and quotes. Items stay text, as the values of `sarto run` do."""
    items, depth = [""], 0
    for token in re.findall(r"""'[^']*'|"[^"]*"|.""", text, re.DOTALL):
        depth += (token in "[(") - (token in "])")
        if token == "," and depth <= 0:
            items.append("")
        else:
            items[-1] += token
    return items


def _hydra_function(key: str, text: str) -> list[Any]:
    from itertools import islice

    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.core.override_parser.types import Glob
    from hydra.errors import HydraException

    try:
        override = OverridesParser.create().parse_override(f"key={text}")
        if isinstance(pattern := override.value(), Glob):
            values: list[Any] = pattern.filter(choices(key) if key in group_names() else [])
        else:
            values = list(islice(override.sweep_iterator(), MOST_CELLS + 1))
    except HydraException as error:
        raise UserError(
            f"{key}={text}: {str(error).splitlines()[0]}. Try range(0,3) or a,b,c."
        ) from error
    if not values:
        raise UserError(f"{key}={text} gives no values. Give at least one.")
    return [getattr(value, "text", value) for value in values]
