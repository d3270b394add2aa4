"""What the models for tables have in common: the server's half of a fit, and a client's result."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from threadpoolctl import ThreadpoolController

from sarto_core.config import Config
from sarto_core.data.inputs import TableInputs
from sarto_core.data.schema import Schema
from sarto_core.tabular.folds import FoldedRows
from sarto_core.tasks import task_of
from sarto_core.tasks.families import Family

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Problem:
    """What both halves of a fit know beforehand."""

    family: Family
    inputs: TableInputs
    folds: int
    seed: int
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The algorithm's."""
    parts: Sequence[str] = ()
    private: bool = False

    @classmethod
    def of(cls, config: Config, schema: Schema, parts: Sequence[str]) -> Self:
        """Describe a run's problem."""
        assert isinstance(schema.inputs, TableInputs)
        settings = config.algorithm.settings
        family, inputs = family_of(schema), schema.inputs
        if schema.left_out:  # a client that is left out has no rows to grow a forest on
            parts = [part for part in parts if part != "forest"]
        return cls(family, inputs, schema.folds, config.seed, settings, parts, config.private)

    def family_in(self, arrays: Arrays) -> Family:
        """Return the family with the shape that a request or a result has, if any."""
        return self.family.with_shape(float(arrays["shape"])) if "shape" in arrays else self.family

    def setting(self, name: str, auto: Any) -> Any:
        """Return a setting's value, or `auto` where it is left to sarto."""
        value = self.settings.get(name, "auto")
        return auto if value == "auto" else value


class Fitter(ABC):
    """The server's half of a fit. All its attributes but `problem` are arrays or numbers."""

    done = False
    held_out = np.inf
    """The latest mean loss on held-out rows: the log loss, or the squared error."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem

    @abstractmethod
    def request(self, missed: int = 0) -> Arrays:
        """Return what a client needs for its terms, if it has `missed` the latest exchanges."""

    @abstractmethod
    def expected(self) -> Arrays:
        """Return an example of a client's terms."""

    @abstractmethod
    def update(self, sums: Arrays) -> None:
        """Take a step from the sums of the clients' terms, and set `done` at convergence."""

    @abstractmethod
    def result(self) -> Arrays:
        """Return the shared model of each fit."""

    @abstractmethod
    def details(self) -> dict[str, Any]:
        """Return what the data chose, for the results."""

    @abstractmethod
    def warnings(self) -> list[str]:
        """Say where the fit falls short."""

    def uncertainty(self) -> Arrays:
        """Return what a table of coefficients needs beside them, if it can say."""
        return {}

    def state(self) -> Arrays:
        """Return a copy of all that it has learnt."""
        return {name: np.array(value) for name, value in vars(self).items() if name != "problem"}

    def restored(self, state: Arrays) -> Self:
        """Go on from what `state` gave."""
        vars(self).update({name: a.copy() if a.ndim else a.item() for name, a in state.items()})
        return self

    def _note_held_out(self, loss: float, rows: float) -> None:
        if rows:
            self.held_out = float(loss / rows) * (2 if self.problem.family.has_dispersion else 1)


Terms = Callable[[Problem, FoldedRows, Arrays, Arrays], Arrays]
"""A client's half of a fit: from its rows, a request and its memory, which it may change, to terms."""


class Adapted(NamedTuple):
    """A model at one client."""

    weights: Arrays
    """The model that is kept."""
    margins: np.ndarray
    """Each row's, from the fit that held it out."""


def fit_locally(fitter: Fitter, terms: Terms, rows: FoldedRows, most_steps: int) -> Arrays:
    """Run both halves of a fit on one client's rows, and return the result."""
    memory: Arrays = {}
    for _ in range(most_steps):
        fitter.update(terms(fitter.problem, rows, fitter.request(), memory))
        if fitter.done:
            break
    return fitter.result()


def family_of(schema: Schema) -> Family:
    """Return the family of a schema's target. Settings whose task has none are refused earlier."""
    return task_of(schema).family()


def one_thread() -> AbstractContextManager:
    """Keep linear algebra to one thread, so that its sums come out the same on any machine's cores."""
    return _libraries().limit(limits=1, user_api="blas")


_libraries = cache(ThreadpoolController)
