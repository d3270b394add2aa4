"""What is predicted: one module for each kind of target. A module put here is found by itself."""

import math
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from sarto_core.tasks.base import Metric, Target, Task

USER_METRICS = {
    "custom_score": Metric("custom score", "your own function", lowest=-math.inf, has_units=True),
    "custom_error": Metric("custom error", "your own function; lower is better", True, -math.inf),
}
"""What the results call a `metric` that is a user's function."""


@cache
def all_tasks() -> dict[str, type[Task]]:
    """Return the tasks by the names that `data.task` takes."""
    modules = [import_module(f"{__name__}.{found.name}") for found in iter_modules(__path__)]
    return {
        value.name: value
        for module in modules
        for value in vars(module).values()
        if isinstance(value, type) and issubclass(value, Task) and value is not Task
    }


@cache
def all_metrics() -> dict[str, Metric]:
    """Return the metrics of every task, by name."""
    of_tasks = {name: m for task in all_tasks().values() for name, m in task.METRICS.items()}
    return of_tasks | USER_METRICS


def task_of(target: Target) -> Task:
    """Return the task of a schema."""
    return all_tasks()[target.task](target)


def task_for(name: str, *, classes: bool) -> type[Task]:
    """Return the task that `data.task` names or, for `auto`, the usual one for such a target."""
    usual = "classification" if classes else "regression"
    return all_tasks()[usual if name == "auto" else name]


def takes_classes(name: str) -> bool:
    """Tell whether `data.task` says that the target's cells are classes. `auto` does not."""
    return name != "auto" and all_tasks()[name].has_classes


def takes_numbers(name: str) -> bool:
    """Tell whether `data.task` says that the target's cells are numbers. `auto` does not."""
    return name != "auto" and not all_tasks()[name].has_classes


def has_family(name: str) -> bool:
    """Tell whether `glm` and `trees` can fit the task that `data.task` names."""
    return name not in all_tasks() or all_tasks()[name].family is not Task.family


def goodness(metric: str, value: float | None) -> float:
    """Sign a score so that more is better. An undefined score is the worst."""
    if value is None:
        return -math.inf
    return -value if all_metrics()[metric].is_error else value
