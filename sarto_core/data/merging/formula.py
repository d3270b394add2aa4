"""Turns a formula's terms into a design, for the features of a schema."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from sarto_core.config.formula import Factor, read_formula
from sarto_core.config.tables import CategoryFeature, Features, ScaledFeature
from sarto_core.data.column_names import find_columns
from sarto_core.data.design import MISSING, MOST_INPUTS, OTHER, Curve, Design, Input, Part
from sarto_core.data.normalisation import find_labels
from sarto_core.errors import UserError
from sarto_core.names import name_some, printable

_REACH = 2.5
"""A spline's outer knots, in deviations. Its ends go on beyond them, so they change no prediction."""


class Knots(NamedTuple):
    """Where the values of a spline's argument lie, and its inner knots."""

    mean: float
    std: float
    knots: list[float]


class _Level(NamedTuple):
    name: str
    part: Part
    reference: str | None = None


def reference_categories(features: Features, listed: Sequence[str] | None) -> dict[str, str]:
    """Return the reference of each column of categories: the one that is `listed`, or the first."""
    columns = {name: f for name, f in features.items() if isinstance(f, CategoryFeature)}
    chosen = {name: feature.categories[0] for name, feature in columns.items()}
    for pair in listed or ():
        column, equals, category = pair.partition("=")
        if not equals:
            raise UserError(f"algorithm.reference: write {printable(pair)} as COLUMN=CATEGORY.")
        why = "algorithm.reference names as one of categories"
        (name,) = find_columns([column], columns, "The model", why)
        known = columns[name].categories
        (place,) = find_labels([category], known, columns[name].aliases, exact=columns[name].exact)
        if place < 0:
            raise UserError(
                printable(f"algorithm.reference: {name} has no category {category!r}. ")
                + f"Choose one of {name_some(known, 12)}."
            )
        chosen[name] = known[place]
    return chosen


class Terms:
    """A formula, read against some features."""

    def __init__(self, formula: str, features: Features, references: Sequence[str] | None) -> None:
        self._terms, self._features = read_formula(formula, list(features)), features
        self._references = reference_categories(features, references)
        factors = {factor.text: factor for term in self._terms for factor in term}.values()
        names = list(dict.fromkeys(name for factor in factors for name in factor.columns))
        found = find_columns(names, features, "The data", "algorithm.formula names")
        self._columns = dict(zip(names, found, strict=True))
        self.features = {name: one for name, one in features.items() if name in found}
        """Those that it uses."""
        if texts := [name for name, one in self.features.items() if one.type == "text"]:
            raise UserError(printable(f"algorithm.formula names {texts[0]}, which is free text."))
        self.splines = [factor for factor in factors if factor.spline]
        for factor in factors:
            words = [name for name in factor.columns if self._columns[name] in self._references]
            if words and not factor.is_column:
                raise UserError(
                    printable(f"algorithm.formula: {factor.text} needs numbers, and {words[0]} ")
                    + "holds categories. Use that column by itself, or list it in data.numbers."
                )

    def arguments(self) -> Design:
        """Return a design whose inputs are what the splines are functions of."""
        return self._design(
            [
                Input(name=f.text, term=f.text, parts=[Part(source=f.expression)])
                for f in self.splines
            ]
        )

    def design(self, spreads: Mapping[str, Knots]) -> Design:
        """Return the design, with no input scaled yet. `spreads` has each spline's, by its text."""
        inputs, present = list[Input](), [{factor.text for factor in term} for term in self._terms]
        for term, texts in zip(self._terms, present, strict=True):
            # As in R: a category gets no input where a smaller term already stands for it.
            levels = [
                self._levels(factor, spreads, texts - {factor.text} in [set(), *present])
                for factor in term
            ]
            if len(inputs) + prod(map(len, levels)) > MOST_INPUTS:
                raise UserError(f"algorithm.formula makes over {MOST_INPUTS} inputs. Shorten it.")
            for chosen in product(*levels):
                names, parts, references = zip(*chosen, strict=True)
                inputs.append(
                    Input(
                        name=":".join(names),
                        term=":".join(factor.text for factor in term),
                        parts=list(parts),
                        reference=":".join(filter(None, references)) or None,
                    )
                )
        for name in dict.fromkeys(self._columns.values()):
            if getattr(self._features[name], "flag_missing", False):
                part = Part(kind="missing", source=name)
                inputs.append(Input(name=f"{name}={MISSING}", term=name, parts=[part]))
        return self._design(sorted(inputs, key=lambda one: one.is_spare))

    def _design(self, inputs: list[Input]) -> Design:
        features = {name: self._features[column] for name, column in self._columns.items()}
        scales = {n: (f.mean, f.std) for n, f in features.items() if isinstance(f, ScaledFeature)}
        return Design(inputs=inputs, scales=scales, columns={n: self._columns[n] for n in scales})

    def _levels(self, factor: Factor, spreads: Mapping[str, Knots], reduced: bool) -> list[_Level]:
        name = self._columns[factor.columns[0]]
        feature = self._features[name]
        if isinstance(feature, CategoryFeature):
            reference = self._references[name] if reduced else None
            return [
                _Level(
                    f"{name}={OTHER if category is None else category}",
                    Part(kind="category", source=name, category=category),
                    reference,
                )
                for category in [*(c for c in feature.categories if c != reference), None]
            ]
        if factor.spline:
            curves = _basis(spreads[factor.text], factor.spline.degree)
            return [
                _Level(f"{factor.text}[{number}]", Part(source=factor.expression, curve=curve))
                for number, curve in enumerate(curves, 1)
            ]
        part = Part(source=factor.expression)
        if factor.is_column and feature.type == "boolean":
            return [_Level(f"{name}=yes", part, "no")]
        return [_Level(name if factor.is_column else factor.text, part)]


def _basis(spread: Knots, degree: int) -> list[Curve]:
    """Formulaic's B-splines, restated as powers, which need no library where a model runs."""
    from formulaic.transforms import basis_spline

    knots = (np.unique(spread.knots) - spread.mean) / spread.std
    low, high = knots.min(initial=0.5 - _REACH) - 0.5, knots.max(initial=_REACH - 0.5) + 0.5
    ends = [low, *knots, high]
    grid = np.linspace(ends[:-1], ends[1:], 8, endpoint=False).ravel()
    basis = basis_spline(
        grid, knots=knots.tolist(), degree=degree, lower_bound=low, upper_bound=high
    )
    powers = [grid**power for power in range(degree + 1)]
    powers += [np.maximum(grid - knot, 0) ** degree for knot in knots]
    weights = np.linalg.lstsq(np.column_stack(powers), np.column_stack([*basis.values()]))[0]
    return [
        Curve(centre=spread.mean, scale=spread.std, knots=knots.tolist(), weights=column.tolist())
        for column in weights.T
    ]
