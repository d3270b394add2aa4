"""The server's half of `glm`, `trees` and `stack`: their parts take their steps in the same exchanges.

The rules are in `sarto_core.tabular`. A round is several exchanges, and the last round ends with one
for the blend. Clients that are onboarded later train nothing: they adapt the shared parts at home.
"""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sarto_core.bundle import Bundle, Weights
from sarto_core.data.merging.formula import reference_categories
from sarto_core.errors import RunError
from sarto_core.names import name_some
from sarto_core.tabular.blending import federation_blend
from sarto_core.tabular.fitting import Arrays, Fitter, Problem, one_thread
from sarto_core.tabular.glm.coefficients import tabulate
from sarto_core.tabular.parts import BLEND, SHARED, UNCERTAINTY, shared_names, sums_of
from strategies.base import FederatedStrategy, Round, Sum, Total

log = logging.getLogger("sarto")
EXCHANGES_IN_A_ROUND = 7


class Tabular(FederatedStrategy):
    """Fits the shared parts that the algorithm's file lists."""

    validates_by_itself = True

    @cached_property
    def problem(self) -> Problem:
        """What is to be fitted."""
        return Problem.of(self.config, self.schema, self.algorithm.parts)

    def begin(self, initial: Weights) -> None:
        reference_categories(self.problem.inputs.features, self._references)
        self._store(self._fitters())
        self.state.values |= {"exchanges": 0, "answered": {}}

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        if self.roster.earlier:
            self.record.converged = True
            return
        fitters = self._fitters()
        for _ in range(EXCHANGES_IN_A_ROUND):
            if unfinished := {name: f for name, f in fitters.items() if not f.done}:
                yield from self._step(unfinished, cohort)
        self._store(fitters)
        self._note_losses(number, fitters)
        self.record.converged = all(fitter.done for fitter in fitters.values())
        if self.record.converged or number == self.config.rounds:
            yield from self._finish(fitters, cohort)

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        names = [*shared_names(self.problem.parts), BLEND]
        results = {name: self.state.tensors[name] for name in names if name in self.state.tensors}
        return dict.fromkeys(clients, Bundle(results))

    def deliver_last(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        results = self.deliver([""])[""].tensors
        about = {name: a for name, a in self._uncertainty().items() if name != "spread"}
        return dict.fromkeys(clients, Bundle(results | ({UNCERTAINTY: about} if about else {})))

    def details(self) -> dict[str, Any]:
        details = {name: fitter.details() for name, fitter in self._fitters().items()}
        if glm := self.state.tensors.get("glm"):
            with one_thread():
                kept = glm["coefficients"][-1]
                rows = tabulate(self.schema, self._references, kept, self._uncertainty())
            details["glm"]["coefficients"] = [row.model_dump() for row in rows]
        if blend := self.state.tensors.get(BLEND):
            weights = blend["weights"][-1].tolist()
            details[BLEND] = dict(zip(self.problem.parts, weights, strict=True))
        return details

    def extend_results(self, results: dict[str, Any]) -> None:
        warnings = [text for fitter in self._fitters().values() for text in fitter.warnings()]
        results["warnings"] = [*results["warnings"], *warnings]
        for warning in warnings:
            log.warning("%s", warning)

    @property
    def _references(self) -> list[str] | None:
        return self.problem.settings.get("reference")

    def _uncertainty(self) -> Arrays:
        with one_thread():
            return glm.uncertainty() if (glm := self._fitters().get("glm")) else {}

    def _fitters(self) -> dict[str, Fitter]:
        return {
            name: SHARED[name].fitter(self.problem).restored(self.state.tensors.get(_fit(name), {}))
            for name in shared_names(self.problem.parts)
        }

    def _store(self, fitters: Mapping[str, Fitter]) -> None:
        self.state.tensors |= {_fit(name): fitter.state() for name, fitter in fitters.items()}

    def _step(self, fitters: Mapping[str, Fitter], cohort: Sequence[str]) -> Round:
        values = self.state.values
        missed = {name: values["exchanges"] - values["answered"].get(name, 0) for name in cohort}
        requests = {
            count: Bundle({name: fitter.request(count) for name, fitter in fitters.items()})
            for count in set(missed.values())
        }
        expect = {sums_of(name): fitter.expected() for name, fitter in fitters.items()}
        total = yield _sum({name: requests[missed[name]] for name in cohort}, expect, "train")
        values["exchanges"] += 1
        values["answered"] |= dict.fromkeys(total.answered, values["exchanges"])
        with one_thread():
            for name, fitter in fitters.items():
                fitter.update(self._summed(total, name))

    def _finish(self, fitters: Mapping[str, Fitter], cohort: Sequence[str]) -> Round:
        self.state.tensors |= {name: fitter.result() for name, fitter in fitters.items()}
        self.state.tensors.pop(BLEND, None)
        if (parts := len(self.problem.parts)) > 1:
            shapes = {"rows": (), "loss": (), "gradient": (parts,), "hessian": (parts, parts)}
            expect = {
                name: np.zeros((self.problem.folds, *shape)) for name, shape in shapes.items()
            }
            total = yield _sum(self.deliver(cohort), {sums_of(BLEND): expect}, BLEND)
            self.state.tensors[BLEND] = federation_blend(
                self.problem.family, self._summed(total, BLEND)
            )

    def _summed(self, total: Total, part: str) -> Arrays:
        if not total:
            why = name_some((f"{n}: {text}" for n, text in self.record.declined.items()), 3)
            raise RunError(
                f"Round {self.record.round}: too few clients sent their sums ({why or 'none did'})."
            )
        return total.sum(sums_of(part))

    def _note_losses(self, number: int, fitters: Mapping[str, Fitter]) -> None:
        losses = {name: f.held_out for name, f in fitters.items() if np.isfinite(f.held_out)}
        self.record.numbers |= {f"{name}_held_out": loss for name, loss in losses.items()}
        if losses and (every := self.config.eval_every) and number % every == 0:
            self.record.val["federated"] = {"loss": min(losses.values())}


def _fit(part: str) -> str:
    return f"{part}_fit"


def _sum(payloads: Mapping[str, Bundle], expect: Mapping[str, Arrays], name: str) -> Sum:
    return Sum(payloads, dict.fromkeys(payloads, expect), name, unweighted=list(expect))
