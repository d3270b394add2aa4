"""Table 1: every column, for all rows, for each outcome, and for each client that allows it."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np

from sarto_core.config.tables import Feature
from sarto_core.data.design import OTHER
from sarto_core.describing.columns import categories_of
from sarto_core.describing.differences import LEVELS, difference
from sarto_core.describing.grids import cuts_between
from sarto_core.describing.messages import FIGURES, QUARTILES, Limits, Question, Tabulated
from sarto_core.describing.suppression import Pattern, hidden_in_total, states_of, without
from server_app.describing.asking import Spread, Survey

_MOST_OUTCOMES = 10


class TableOne:
    """Gathers the table. `by` is a column whose categories get figures of their own."""

    def __init__(self, survey: Survey, columns: Mapping[str, Feature], by: str | None) -> None:
        self._survey, self._limits, self._columns = survey, survey.limits, columns
        outcomes = (categories_of(columns[by]) or []) if by else []
        self._outcomes = outcomes if len(outcomes) <= _MOST_OUTCOMES else []
        by = by if self._outcomes else None
        self._question = Question(step="totals", columns=dict(columns), by=by, limits=self._limits)
        self._exact = self._summed()
        """By column: of all rows, and then of each outcome."""
        self._pooled = {
            name: without(groups[0], hidden_in_total(groups[0], self._limits), self._limits)
            for name, groups in self._exact.items()
            if states_of(groups[0], self._limits)
        }
        if by and (
            by not in self._pooled or None in self._pooled[by].cells or self._pooled[by].cells[-2]
        ):
            self._outcomes = []

    def as_json(self) -> dict[str, Any]:
        """Return the columns, first those on which the clients differ most."""
        asked = self._question.model_copy(update={"step": "differences", "pooled": self._pooled})
        levels, sizes = self._survey.total(asked)["levels"], self._shown_sizes()
        by_client, columns = self._by_client(sizes), dict[str, Any]()
        for (name, feature), counts in zip(self._columns.items(), levels, strict=True):
            total, shown = self._pooled.get(name), by_client.get(name, {})
            clients = {c: self._entry(name, shown.get(c), rows, total) for c, rows in sizes.items()}
            found = [entry["smd"] for entry in clients.values() if entry["smd"] is not None]
            found += [level for level, count in zip(LEVELS, counts, strict=True) if count]
            columns[name] = {
                "type": "category" if categories_of(feature) else feature.type,
                "all": self._entry(name, total, sum(self._survey.sizes.values())),
                "clients": clients,
                "smd": max(found, default=None) if len(sizes) > 1 else None,
            }
            if self._outcomes:
                columns[name]["outcomes"] = self._by_outcome(name)
        return dict(sorted(columns.items(), key=lambda pair: -(pair[1]["smd"] or 0)))

    def spread_of(self, name: str) -> tuple[float, float]:
        """Return the mean and deviation of a column of numbers, or zeros if they are hidden."""
        figures = self._pooled[name].figures if name in self._pooled else {}
        return figures.get("mean") or 0, figures.get("sd") or 0

    def _summed(self) -> dict[str, list[Tabulated]]:
        totals = self._survey.total(self._question)
        shares = dict.fromkeys(self._columns, tuple(QUARTILES.values()))
        self._spreads = self._survey.spreads(self._question, totals, shares)
        firsts = {name: spreads[0].first_counts for name, spreads in self._spreads.items()}
        cuts = {n: cuts for n, first in firsts.items() if first and (cuts := cuts_between(*first))}
        if cuts:
            self._question = self._question.model_copy(update={"cuts": cuts})
            totals = self._survey.total(self._question.model_copy(update={"step": "grids"}))
        return {
            name: [
                Tabulated(
                    rows=sum(cells),
                    cells=cells,
                    figures=_figures(self._spreads[name][group]) if name in self._spreads else {},
                )
                for group, cells in enumerate(totals[f"{number} cells"].astype(int).tolist())
            ]
            for number, name in enumerate(self._columns)
            if not totals["withheld"][number]
        }

    def _shown_sizes(self) -> dict[str, int | None]:
        """A client's number of rows is a cell too."""
        sizes = self._survey.sizes
        rows = Tabulated(rows=sum(sizes.values()), cells=list(sizes.values()))
        return dict(
            zip(
                sizes,
                without(rows, hidden_in_total(rows, self._limits), self._limits).cells,
                strict=True,
            )
        )

    def _by_client(self, sizes: Mapping[str, int | None]) -> dict[str, dict[str, Tabulated]]:
        survey, question = self._survey, self._question.model_copy(update={"by": None})
        asked = [client for client in survey.allowing if sizes[client]]
        offers = survey.each(dict.fromkeys(asked, question.model_copy(update={"step": "states"})))
        patterns = {}
        for name in self._pooled:
            total = self._exact[name][0]
            states = {client: offer.states.get(name, []) for client, offer in offers.items()}
            states = {
                c: held for c, held in states.items() if len(held) == len(total.cells) and 2 in held
            }
            patterns[name] = Pattern.of(total, survey.sizes, states, self._limits)

        def wanted(client: str) -> Question:
            hidden = {
                n: sorted(p.hidden_at(client))
                for n, p in patterns.items()
                if client not in p.wholly
            }
            return question.model_copy(update={"step": "figures", "hidden": hidden})

        answers = survey.each({client: wanted(client) for client in offers})
        return {
            name: pattern.shown(
                {
                    client: part
                    for client, answer in answers.items()
                    if (part := answer.columns.get(name)) and part.rows
                    if len(part.cells) == len(pattern.total)
                }
            )
            for name, pattern in patterns.items()
        }

    def _by_outcome(self, name: str) -> dict[str, Any]:
        rows = self._pooled[str(self._question.by)].cells
        sizes = {outcome: rows[place] or 0 for place, outcome in enumerate(self._outcomes)}
        shown: dict[str, Tabulated] = {}
        if name in self._pooled:
            total, *groups = self._exact[name]
            parts = dict(zip(self._outcomes, groups, strict=True))
            states = {outcome: states_of(part, self._limits) for outcome, part in parts.items()}
            for outcome, spread in zip(
                self._outcomes, self._spreads.get(name, [])[1:], strict=False
            ):
                if name not in self._question.cuts and _is_sparse(spread, self._limits):
                    states[outcome] = None
            limits = self._limits.model_copy(update={"min_clients": 2})
            held = {outcome: size for outcome, size in sizes.items() if size}
            shown = Pattern.of(total, held, states, limits).shown(parts)
        pooled = self._pooled.get(name)
        return {o: self._entry(name, shown.get(o), size, pooled) for o, size in sizes.items()}

    def _entry(
        self, name: str, part: Tabulated | None, rows: int | None, total: Tabulated | None = None
    ) -> dict[str, Any]:
        """`total` is given for a part of it."""
        feature, pooled = self._columns[name], self._pooled.get(name)
        entry: dict[str, Any] = {
            "rows": part.rows if part else rows,
            "missing": part and part.cells[-1],
        }
        if categories := categories_of(feature):
            labels = [*categories, OTHER] if pooled and pooled.cells[-2] != 0 else categories
            entry["counts"] = {label: part and part.cells[n] for n, label in enumerate(labels)}
        else:
            entry |= {figure: part and part.figures.get(figure) for figure in FIGURES}
        if feature.type == "date":
            entry |= {figure: _date(entry[figure]) for figure in FIGURES if figure != "sd"}
        if part is None or part is not pooled:
            entry["smd"] = difference(part, total) if part and total else None
        return entry


def _figures(spread: Spread) -> dict[str, float | None]:
    if spread.rows < 2:
        return dict.fromkeys(FIGURES)
    return dict(zip_longest(FIGURES, (spread.mean, spread.sd, *spread.quantiles)))


def _is_sparse(spread: Spread, limits: Limits) -> bool:
    if spread.first_counts is None or not cuts_between(*spread.first_counts):
        return False
    return any(map(limits.is_small, spread.first_counts[1]))


def _date(days: float | None) -> str | None:
    return None if days is None else str(np.datetime64(int(days // 1), "D"))
