"""Puts the questions of one description to the clients that take part in it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sarto_core.bundle import Bundle
from sarto_core.describing import grids
from sarto_core.describing.columns import Described, Terms
from sarto_core.describing.messages import GROUP, Answer, Grid, Limits, Question
from sarto_core.errors import RunError, UserError
from sarto_core.masking.packing import Precision
from sarto_core.names import name_some
from sarto_core.protocol.messages import MessageType, Setup
from server_app.clients.registration import Clients
from server_app.clients.statistics import add_up
from strategies.runtime.key_exchange import Steps
from strategies.runtime.registry import ClientRegistry

_MOST_ZOOMS = 3


class Spread(NamedTuple):
    """A column of numbers, in some rows."""

    rows: int
    mean: float
    sd: float
    quantiles: Sequence[float] = ()
    """None are known where sums are not masked at real sites."""
    first_counts: tuple[Grid, np.ndarray] | None = None


class Survey:
    """The clients of one description, and the strictest of their disclosure rules."""

    def __init__(self, clients: Clients, setup: Setup, registry: ClientRegistry) -> None:
        self._clients, self._setup = clients, setup
        self._registry = ClientRegistry(setup.model_dump_json(), registry.rows, registry.nodes)
        self._registry.secure = setup.secure
        answers = self.each(dict.fromkeys(registry.rows, Question(step="limits", columns={})))
        rules = {name: answer.limits for name, answer in answers.items() if answer.limits}
        if len(rules) <= setup.secure:
            raise UserError(
                "Too few clients can be described together. One that has under 10 training rows, or "
                "--no-share-labels, is in no such sum."
            )
        self.names = list(rules)
        self.allowing = [name for name in rules if answers[name].rows]
        self.limits = Limits(
            **{key: max(getattr(one, key) for one in rules.values()) for key in Limits.model_fields}
        )
        self.sizes = {name: sum(registry.rows[name].model_dump().values()) for name in rules}
        self.sizes |= {name: answers[name].rows or 0 for name in self.allowing}

    def total(self, question: Question) -> Terms:
        """Return the sum of the terms of all, who must be the same in every sum."""
        payloads = dict.fromkeys(self.names, _payload(question))
        example = Bundle({GROUP: Described.empty(question).terms()})
        precision = Precision.ANY_UNIT if question.step == "totals" else Precision.USUAL
        steps = add_up(
            self._registry, self._setup, payloads, example, MessageType.DESCRIBE, precision
        )
        names, total = self._clients.carry_out(steps)
        if gone := [name for name in self.names if name not in names]:
            raise RunError(f"{name_some(gone)} dropped out of a description. Start it again.")
        return total

    def each(self, questions: Mapping[str, Question]) -> dict[str, Answer]:
        """Return the answers of those who give one."""

        def steps() -> Steps[dict[str, Answer]]:
            made = {id(question): _payload(question) for question in questions.values()}
            payloads = {name: made[id(question)] for name, question in questions.items()}
            arrived = yield self._registry.address(MessageType.OWN_FIGURES, payloads)[0]
            replies = self._registry.collect(payloads, arrived, Answer)
            for name, fault in replies.faults.items():
                if fault.detail:  # one that has only gone is left out
                    raise fault.error(name)
            return replies.headers

        return self._clients.carry_out(steps()) if questions else {}

    def spreads(
        self, question: Question, totals: Terms, shares: Mapping[str, Sequence[float]]
    ) -> dict[str, list[Spread]]:
        """Return each column of numbers, in all rows and in each group, with quantiles at its `shares`."""
        places = {name: number for number, name in enumerate(question.columns)}
        found, wanted = {}, {}
        for name, number in places.items():
            if (moments := totals.get(f"{number} moments")) is not None:
                centre, cells = (
                    getattr(question.columns[name], "mean", 0),
                    totals[f"{number} cells"],
                )
                found[name] = [_spread(centre, *row) for row in np.c_[cells[:, 0], moments]]
        for name in (name for name in found if shares.get(name)):
            wanted[name] = [grids.grid_about(one.mean, one.sd, shares[name]) for one in found[name]]
            found[name] = [
                one if grid else one._replace(quantiles=[one.mean] * len(shares[name]))
                for one, grid in zip(found[name], wanted[name], strict=True)
            ]
        for _ in range(1 + _MOST_ZOOMS):
            if not any(map(any, wanted.values())):
                break
            sums = self.total(question.model_copy(update={"step": "grids", "grids": wanted}))
            for name, listed in wanted.items():
                for group, (grid, one) in enumerate(zip(listed, found[name], strict=True)):
                    listed[group] = None
                    if grid and (counts := sums[f"{places[name]} grid {group}"]).sum() == one.rows:
                        found[name][group] = one._replace(
                            quantiles=grids.quantiles(grid, counts, shares[name]),
                            first_counts=one.first_counts or (grid, counts),
                        )
                        few = not one.first_counts and grids.cuts_between(grid, counts)
                        listed[group] = None if few else grids.finer(grid, counts, shares[name])
        return found


def _payload(question: Question) -> Bundle:
    return Bundle(values={"question": question.model_dump(mode="json")})


def _spread(centre: float, count: float, gaps: float, squares: float) -> Spread:
    if count < 1:
        return Spread(0, 0.0, 0.0)
    left = squares - gaps * (gaps / count)
    sd = math.sqrt(left / max(count - 1, 1)) if left > 1e-13 * squares else 0.0
    return Spread(int(count), centre + gaps / count, sd)
