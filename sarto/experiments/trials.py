"""Expands a sweep into cells, and says what each swept key means for the table."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from sarto.experiments.sweeps import MOST_CELLS, Grid, Sweep
from sarto_core.config import Config, compose, with_settings
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.auto import AUTO, network_setting
from sarto_core.config.groups import choices, group_names, read_choice
from sarto_core.errors import UserError

_NAMES_A_METHOD = ("algorithm", "aggregator", "server")
_OF_A_SCENARIO = ("attack", "privacy", "clients_per_round")
_TUNED = ("algorithm.", "aggregator.", "train.", "server.")


@dataclass(frozen=True)
class Cell:
    """One run. Cells that differ only in `setting` compete, on validation rows, for one row."""

    scenario: str
    method: str
    setting: str
    config: Config

    def __str__(self) -> str:
        parts = self.scenario, self.method, self.setting, f"seed={self.config.seed}"
        return ", ".join(filter(None, parts))


def expand(sweep: Sweep, tune: Collection[str], show: Collection[str]) -> list[Cell]:
    """List a sweep's cells, and check each one's configuration before any of them runs."""
    grids = {
        (scenario, method): sweep.common | setting | grid | sweep.given
        for scenario, setting in sweep.scenarios.items()
        for method, grid in sweep.methods.items()
    }
    if (count := sum(math.prod(map(len, grid.values())) for grid in grids.values())) > MOST_CELLS:
        raise UserError(
            f"This sweep has {count:,} cells, and the limit is {MOST_CELLS:,}. Divide it."
        )
    if idle := {*tune, *show} - {key for grid in grids.values() for key in grid}:
        raise UserError(f"{min(idle)} is to be tuned or shown, but is not swept. Give it values.")
    cells: dict[tuple[str, str, str], Cell] = {}
    used: set[str] = set()
    for (scenario, method), grid in grids.items():
        for settings in _combinations(grid, sweep.methods[method].keys()):
            used |= settings.keys()
            config = compose(settings)
            swept = {k: v for k, v in settings.items() if len(grid[k]) > 1 and k != "seed"}
            cell = _place(config, swept, scenario, method, tune, show)
            if cell.setting and not config.split.val:
                raise UserError(
                    f"{cell.setting} would be picked on validation rows, and split.val=0 leaves none. "
                    "Raise split.val, or give each value a row with --show KEY."
                )
            cells.setdefault((cell.scenario, cell.method, config.model_dump_json()), cell)
    for grid in grids.values():
        if grid.keys() - used:  # no cell takes some key: have that refused in the usual words
            compose({key: values[0] for key, values in grid.items()})
    return _on_the_same_rows(list(cells.values()))


def _on_the_same_rows(cells: list[Cell]) -> list[Cell]:
    """A network is tested on one split, so the models for tables beside it are too."""
    if all(AlgorithmFile.named(cell.config.algorithm.name).parts for cell in cells):
        return cells
    return [
        replace(cell, config=with_settings(cell.config, {"split.folds": 1}))
        if AlgorithmFile.named(cell.config.algorithm.name).parts
        else cell
        for cell in cells
    ]


def _combinations(grid: Grid, method_keys: Collection[str]) -> Iterator[dict[str, Any]]:
    """Each without the keys that are there for other cells, as `algorithm.lam` is beside FedAvg."""
    for values in product(*grid.values()):
        settings = dict(zip(grid, values, strict=True))
        yield {
            key: value
            for key, value in settings.items()
            if key in method_keys or _applies(key, settings)
        }


def _applies(key: str, settings: Mapping[str, Any]) -> bool:
    group, _, leaf = key.partition(".")
    name = str(settings.get("algorithm", AUTO))
    algorithm = None if name == AUTO else AlgorithmFile.named(name)
    if algorithm and algorithm.parts and network_setting({key: settings[key]}):
        return group in _OF_A_SCENARIO  # these would change the problem, and so are refused
    if group == "server":
        optimizes = settings.get("server.optimizer") not in (AUTO, "none")
        return (algorithm is None or algorithm.averages) and (leaf != "lr" or optimizes)
    if algorithm and group == "aggregator" and group in algorithm.refuses:
        return False
    if not leaf or group not in settings or group not in group_names():
        return True
    if algorithm and group == "algorithm":
        return leaf in algorithm.defaults
    return settings[group] not in choices(group) or leaf in read_choice(group, settings[group])


def _place(
    config: Config,
    swept: Mapping[str, Any],
    scenario: str,
    method: str,
    tune: Collection[str],
    show: Collection[str],
) -> Cell:
    name = AUTO if swept.get("algorithm") == AUTO else Path(config.algorithm.name).stem
    scenarios, methods, settings = [scenario], [method or name], []
    for key, value in swept.items():
        if key in tune or (key.startswith(_TUNED) and key not in show):
            settings.append(f"{key}={value}")
        elif key == "algorithm":
            methods.append(Path(value).stem if method else "")
        elif key.startswith(_NAMES_A_METHOD):
            methods.append(f"{key}={value}")
        else:
            scenarios.append(f"{key}={value}")
    labels = (" ".join(filter(None, parts)) for parts in (scenarios, methods, settings))
    return Cell(next(labels), next(labels), next(labels), config)
