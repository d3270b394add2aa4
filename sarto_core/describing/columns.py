"""A client's half of a description: its terms of each sum, and its own figures."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sarto_core.config.tables import CategoryFeature, Feature
from sarto_core.describing.differences import LEVELS, difference
from sarto_core.describing.grids import count_events, count_on, survival_curve
from sarto_core.describing.messages import FIGURES, QUARTILES, Answer, Limits, Question, Tabulated
from sarto_core.describing.suppression import is_safe, states_of, without

if TYPE_CHECKING:
    from sarto_core.data.schema import Schema
    from sarto_core.data.tables.cells.columns import Column

Terms = dict[str, np.ndarray]
_FEW_VALUES = 3


def categories_of(feature: Feature) -> list[str] | None:
    """Return a column's categories, or `None` if it holds numbers or dates."""
    if isinstance(feature, CategoryFeature):
        return feature.categories
    return ["no", "yes"] if feature.type == "boolean" else None


def read_values(
    columns: "Sequence[Column]", wanted: Mapping[str, Feature], schema: "Schema | None"
) -> dict[str, np.ndarray]:
    """Return each column as numbers, with NaN for none. A category that is not listed comes last."""
    from sarto_core.data.merging.targets import class_numbers
    from sarto_core.data.normalisation import MISSING, column_key, find_labels
    from sarto_core.data.tables.cells.columns import is_filled

    held, values = {column_key(column.name): column for column in columns}, {}
    for name, feature in wanted.items():
        if (column := held.get(column_key(name))) is None or feature.type == "text":
            values[name] = np.full(len(columns[0].rows), np.nan)
        elif isinstance(feature, CategoryFeature):
            labels, codes = column.labels
            if column is columns[0] and schema and schema.classes:
                found = class_numbers(labels, schema)
            else:
                found = find_labels(
                    labels, feature.categories, feature.aliases, exact=feature.exact
                )
            unlisted = np.where(is_filled(column.without(MISSING)), feature.width, np.nan)
            places = np.array(found, dtype=int)[codes]
            values[name] = np.where((places >= 0) & is_filled(column), places, unlisted)
        else:
            values[name] = column.floats(feature.type)
    return values


@dataclass(frozen=True)
class Described:
    """One client's rows, as a question sees them. With no rows, its terms are an example of any."""

    question: Question
    values: Mapping[str, np.ndarray]
    outcomes: Sequence[np.ndarray] = (np.zeros(0), np.zeros(0))
    """For a survival curve: the times, and the events."""

    @classmethod
    def empty(cls, question: Question) -> "Described":
        """Return a client with no rows."""
        return cls(question, dict.fromkeys(question.columns, np.zeros(0)))

    def terms(self, exposed: Limits | None = None) -> Terms:
        """Return the terms of a sum. Where they are `exposed` by themselves, none has a small cell."""
        question, columns = self.question, self.question.columns
        if question.step == "events":
            assert question.times
            return {"events": count_events(question.times, *self.outcomes) * float(not exposed)}
        if question.step == "differences":
            return {"levels": np.array([self._level(name) for name in columns])}
        terms, withheld = Terms(), np.zeros(len(columns))
        for number, name in enumerate(columns):
            groups = [self.values[name][rows] for rows in self._groups]
            mine = {"cells": np.array([self._cells(name, values) for values in groups], float)}
            if question.step == "totals" and not categories_of(columns[name]):
                mine["moments"] = np.array([_moments(values, columns[name]) for values in groups])
            for group, grid in enumerate(question.grids.get(name, ())):
                if grid:
                    counts = count_on(grid, groups[group][:0] if exposed else groups[group])
                    mine[f"grid {group}"] = counts.astype(np.float32)
            if exposed and not all(self._can_expose(name, values, exposed) for values in groups):
                withheld[number], mine = 1, {key: 0 * term for key, term in mine.items()}
            terms |= {f"{number} {key}": term for key, term in mine.items()}
        return terms | {"withheld": withheld}

    def answer(self, limits: Limits) -> Answer:
        """Return the states of the cells, or the figures that are wanted if they are safe to give."""
        question, states, columns = self.question, {}, {}
        for name in question.columns:
            whole = self._tabulated(name, self.values[name])
            held = states_of(whole, limits)
            if held is None or self._is_sparse(name, self.values[name], limits):
                continue
            states[name] = held
            if name in question.hidden and is_safe(held, hidden := question.hidden[name]):
                columns[name] = without(whole, hidden, limits)
        if question.step == "states":
            return Answer.model_validate({"states": states})
        times = question.times
        curve = survival_curve(times, count_events(times, *self.outcomes), limits) if times else []
        return Answer(columns=columns, curve=curve)

    @cached_property
    def _groups(self) -> list[slice | np.ndarray]:
        if (by := self.question.by) is None:
            return [slice(None)]
        count = len(categories_of(self.question.columns[by]) or ())
        return [slice(None), *(self.values[by] == place for place in range(count))]

    def _cells(self, name: str, values: np.ndarray) -> list[int]:
        known = values[~np.isnan(values)]
        if categories := categories_of(self.question.columns[name]):
            counts = np.bincount(known.astype(int), minlength=len(categories) + 1)
        else:
            cuts = self.question.cuts.get(name, [])
            counts = np.bincount(np.searchsorted(cuts, known), minlength=len(cuts) + 1)
        return [*counts.tolist(), len(values) - len(known)]

    def _tabulated(self, name: str, values: np.ndarray) -> Tabulated:
        figures, known = dict[str, float | None](), values[~np.isnan(values)]
        if not categories_of(self.question.columns[name]):
            figures = dict.fromkeys(FIGURES)
        if figures and len(known) > 1:
            found = known.mean(), known.std(ddof=1), *np.quantile(known, [*QUARTILES.values()])
            figures = dict(zip(FIGURES, map(float, found), strict=True))
        return Tabulated(rows=len(values), cells=[*self._cells(name, values)], figures=figures)

    def _is_sparse(self, name: str, values: np.ndarray, limits: Limits) -> bool:
        """Whether the moments would give a small count that is no cell of its own."""
        if categories_of(self.question.columns[name]):
            return False
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        cells = np.searchsorted(self.question.cuts.get(name, []), distinct)
        hidden = len(set(cells.tolist())) < len(distinct) <= _FEW_VALUES
        return hidden and any(map(limits.is_small, counts))

    def _can_expose(self, name: str, values: np.ndarray, limits: Limits) -> bool:
        states = states_of(self._tabulated(name, values), limits)
        safe = (
            states is not None and is_safe(states, ()) and not self._is_sparse(name, values, limits)
        )
        return safe or not len(values)

    def _level(self, name: str) -> np.ndarray:
        level, whole = np.zeros(len(LEVELS)), self._tabulated(name, self.values[name])
        if name in self.question.pooled and states_of(whole, self.question.limits):
            level[bisect_right(LEVELS, difference(whole, self.question.pooled[name]) or 0) - 1] = 1
        return level


def _moments(values: np.ndarray, feature: Feature) -> list[float]:
    """About the feature's mean, which keeps a large mean from swamping a small variance."""
    gaps = values[~np.isnan(values)] - getattr(feature, "mean")  # noqa: B009
    return [gaps.sum(), gaps @ gaps]
