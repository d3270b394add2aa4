"""Restates a linear model's coefficients as a paper gives them: in the user's units, against references."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sarto_core.config.tables import CategoryFeature, DateFeature
from sarto_core.data.design import MISSING, OTHER
from sarto_core.data.inputs import TableInputs
from sarto_core.data.merging.formula import reference_categories
from sarto_core.data.schema import Schema
from sarto_core.evaluation.coefficients import INTERCEPT, Coefficient
from sarto_core.tabular.fitting import Arrays
from sarto_core.tasks import task_of

MOST_TABULATED = 2000
_NO_ROWS, _ALIASED = 1e-10, 1e-10
"""The shares of the largest curvature, and of its own, under which a term has none."""
_LARGEST_EXPONENT, _DRIFT = 300, 0.01


class _Term(NamedTuple):
    """One coefficient of a margin, in the place of one input."""

    name: str
    reference: str | None = None
    spare: bool = False
    """It is listed only if some rows are known to have it."""


class Basis:
    """The change from a model's inputs to the terms of a table of coefficients."""

    def __init__(self, inputs: TableInputs, references: Sequence[str] | None) -> None:
        width = 1 + inputs.shape[0]
        self.terms = [_Term(INTERCEPT)]
        self.contrasts, self.units = np.eye(width), np.eye(width)
        """From the inputs' coefficients to differences from a reference, and on to the user's units."""
        if inputs.design:
            for one in inputs.design.inputs:
                self._add(_Term(one.name, one.reference, one.is_spare), one.mean, one.std)
            return
        chosen = reference_categories(inputs.features, references)
        for name, feature in inputs.features.items():
            if isinstance(feature, CategoryFeature):
                self._add_categories(name, feature.categories, chosen[name])
                continue
            if feature.type == "text":
                self.terms += [_Term(name)] * feature.width
                continue
            term = _Term(f"{name}=yes", "no") if feature.type == "boolean" else _Term(name)
            self._add(term, feature.mean, feature.std)
            self.terms += [_Term(f"{name}={MISSING}", "the mean")] * feature.flag_missing
            for days in feature.cycles if isinstance(feature, DateFeature) else ():
                self.terms += [_Term(f"{wave}({name}, {days:g} days)") for wave in ("sin", "cos")]

    def folding(self, hessian: np.ndarray) -> np.ndarray:
        """Return what moves the coefficient of each aliased term to the terms before it.

        A term is aliased if, on these rows, it is a sum of earlier ones. Its row of the result is 0.
        """
        back = np.linalg.inv(self.contrasts)
        gram = back.T @ hessian @ back
        left, own, kept = gram.copy(), np.diagonal(gram), []
        for term in sorted(range(len(gram)), key=lambda term: self.terms[term].spare):
            if own[term] > _NO_ROWS * own.max() and left[term, term] > _ALIASED * own[term]:
                left -= np.outer(left[term], left[term] / left[term, term])
                kept.append(term)
        folding, aliased = np.zeros(gram.shape), np.setdiff1d(range(len(gram)), kept)
        folding[kept, kept] = 1
        folding[np.ix_(np.array(kept, dtype=int), aliased)] = np.linalg.solve(
            gram[kept][:, kept], gram[kept][:, aliased]
        )
        return folding

    def _add(self, term: _Term, mean: float, std: float) -> None:
        place = len(self.terms)
        self.units[place, place], self.units[0, place] = 1 / std, -mean / std
        self.terms.append(term)

    def _add_categories(self, name: str, categories: list[str], reference: str) -> None:
        """The reference's place goes to the rows that have no listed category."""
        start = len(self.terms)
        place = start + categories.index(reference)
        self.contrasts[start : start + len(categories), place] = -1
        self.contrasts[0, place] = 1
        self.terms += [_Term(f"{name}={category}", reference) for category in categories]
        self.terms[place] = _Term(f"{name}={OTHER}", reference, spare=True)


def tabulate(
    schema: Schema, references: Sequence[str] | None, coefficients: np.ndarray, about: Arrays
) -> list[Coefficient]:
    """Make the table of one fit's `coefficients`, which are margins × (1 + inputs).

    `about` may have their `covariance` and `folding`, the `spread` of each input's coefficient between
    clients as a variance, the degrees of `freedom` for t intervals, `tested` if p-values hold, and the
    direction of a `runaway` fit, along which no term has an estimate.
    """
    assert isinstance(schema.inputs, TableInputs)
    if coefficients.size > MOST_TABULATED or schema.inputs.texts:
        return []
    task, basis = task_of(schema), Basis(schema.inputs, references)
    family, (shift, scale), (size, width) = task.family(), task.link_units, coefficients.shape
    foldings = about.get("folding", np.tile(np.eye(width), (size, 1, 1)))
    rows, against_first = [], size > 1 and task.has_classes
    for margin in range(against_first, size):
        change = scale * basis.units @ foldings[margin] @ basis.contrasts
        whole = np.kron(np.eye(size)[margin] - against_first * np.eye(size)[0], change)
        estimates = whole @ coefficients.ravel() + shift * np.eye(width)[0]
        drift = whole @ about.get("runaway", 0 * coefficients).ravel()
        estimates[np.abs(drift) > _DRIFT * scale * np.diagonal(basis.units)] = np.nan
        errors = spreads = np.full(width, np.nan)
        if "covariance" in about:
            errors = np.sqrt(((whole @ about["covariance"]) * whole).sum(axis=1).clip(0))
        if "spread" in about and about["spread"].any():
            spreads = np.sqrt(whole**2 @ np.tile(about["spread"], size))
        for place, term in enumerate(basis.terms):
            known = foldings[margin][place, place] > 0
            if (term.spare and not (known and "folding" in about)) or not (place or family.rowwise):
                continue
            figures = _figures(estimates[place], errors[place], about, ratios=bool(family.ratio))
            figures |= {"spread": spreads[place]}
            shown = known and np.isfinite(estimates[place])
            rows.append(
                Coefficient(
                    outcome=task.margin_names[margin] if size > 1 else None,
                    term=term.name,
                    reference=term.reference,
                    **{name: float(x) for name, x in figures.items() if shown and np.isfinite(x)},
                )
            )
    return rows


def _figures(estimate: float, error: float, about: Arrays, *, ratios: bool) -> dict[str, float]:
    from scipy.special import stdtr, stdtrit

    freedom = about.get("freedom", np.inf)
    margin = stdtrit(freedom, 0.975) * error
    figures = {
        "estimate": estimate,
        "se": error,
        "low": estimate - margin,
        "high": estimate + margin,
    }
    if "tested" in about and error > 0:
        figures["p"] = 2 * stdtr(freedom, -abs(estimate / error))
    for name, ratio in (("estimate", "ratio"), ("low", "ratio_low"), ("high", "ratio_high")):
        if ratios and figures[name] < _LARGEST_EXPONENT:
            figures[ratio] = np.exp(figures[name])
    return figures
