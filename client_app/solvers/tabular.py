"""The client's half of `glm`, `trees` and `stack`: its terms of each sum, and its adapted parts."""

from functools import cached_property

import numpy as np

from client_app.client import Client
from client_app.privacy.ledger import PlannedPass
from client_app.privacy.sums import noised_term
from client_app.solvers.base import Solver
from sarto_core.bundle import Bundle, digest
from sarto_core.config.defences import DpSgd
from sarto_core.data.inputs import TableInputs
from sarto_core.data.rows import Rows
from sarto_core.data.tables.profiling.outliers import clip_wild_targets
from sarto_core.errors import UserError
from sarto_core.evaluation.coefficients import Coefficient
from sarto_core.seeds import stream
from sarto_core.tabular.fitting import Adapted, Arrays, Problem, family_of, one_thread
from sarto_core.tabular.folds import NEVER_HELD_OUT, FoldedRows, assign_folds
from sarto_core.tabular.glm.coefficients import tabulate
from sarto_core.tabular.glm.effects import own_coefficients
from sarto_core.tabular.glm.private import SHARES_IN_ALL, bounded_terms
from sarto_core.tabular.parts import (
    BLEND,
    SHARED,
    UNCERTAINTY,
    adapt_parts,
    shared_names,
    sums_of,
    terms_of_blend,
)


class Tabular(Solver):
    """Answers for the parts that the algorithm's file lists."""

    exchanges = "train", BLEND

    @cached_property
    def problem(self) -> Problem:
        """What is to be fitted."""
        return Problem.of(self.client.config, self.client.schema, self.client.algorithm.parts)

    @property
    def rows(self) -> FoldedRows:
        """The rows that it is fitted on."""
        if "folded" not in self.client.cache:
            self.client.cache["folded"] = folded_rows(self.client)
        return self.client.cache["folded"]

    def train(self, received: Bundle, state: Bundle) -> Bundle:
        if isinstance(privacy := self.client.config.privacy, DpSgd):
            return self._private_terms(received.tensors["glm"], privacy)
        reply = Bundle()
        with one_thread():
            for name, request in received.tensors.items():
                memory = state.tensors.setdefault(name, {})
                terms = SHARED[name].terms(self.problem, self.rows, request, memory)
                reply.tensors[sums_of(name)] = terms
        return reply

    def _private_terms(self, request: Arrays, privacy: DpSgd) -> Bundle:
        with one_thread():
            name, exact = bounded_terms(self.problem, self.rows, request)
        shares = max(1, int(request[name]))
        asked = PlannedPass(digest(request), self.round, 1.0, shares, SHARES_IN_ALL)
        noised = noised_term(exact, self.client.ledger, privacy, asked)
        if noised is None:
            self.declined = "its privacy budget is spent"
            return Bundle()
        split = self.client.config.split
        rows = self.client.public_rows * (1 - split.test) / (1 - split.test - split.val)
        sizes = np.array([rows, noised[1] ** 2])
        return Bundle({sums_of("glm"): {name: noised[0], "sizes": sizes}})

    def blend(self, received: Bundle, state: Bundle) -> Bundle:
        """Adapt the finished parts, and send the terms for their weights."""
        if self.client.config.private:
            raise UserError("The terms of a blend have no noise, and are not sent under privacy.")
        parts = self.parts(received, state)
        terms = terms_of_blend(self.problem, self.rows, received.tensors, parts)
        return Bundle({sums_of(BLEND): terms})

    def coefficients(self, received: Bundle) -> list[Coefficient]:
        """Return the table of the client's own linear model, if it has one."""
        if "glm" not in received.tensors:
            return []
        with one_thread():
            about = received.tensors.get(UNCERTAINTY, {})
            coefficients, about = own_coefficients(
                self.problem, self.rows, received.tensors["glm"], about
            )
            references = self.problem.settings.get("reference")
            return tabulate(self.client.schema, references, coefficients, about)

    def parts(self, received: Bundle, state: Bundle) -> dict[str, Adapted]:
        """Return the client's own version of each part. `state` keeps them, as they are slow to make."""
        origin = [digest(received.tensors[name]) for name in shared_names(self.problem.parts)]
        if state.values.get("adapted") != origin:
            with one_thread():
                parts = adapt_parts(self.problem, self.rows, received.tensors)
            state.values["adapted"] = origin
            state.tensors |= {f"adapted_{name}": part.weights for name, part in parts.items()}
            state.tensors["margins"] = {name: part.margins for name, part in parts.items()}
        return {
            name: Adapted(state.tensors[f"adapted_{name}"], margins)
            for name, margins in state.tensors["margins"].items()
        }


def fitted_splits(client: Client) -> tuple[Rows, ...]:
    """Return the splits that models are fitted and chosen on. Under cross-validation that is all."""
    return client.rows[: 3 if client.schema.cross_validated else 2]


def joined_groups(splits: tuple[Rows, ...]) -> np.ndarray | None:
    """Return the groups of several splits' rows, if they have any."""
    groups = [split.groups for split in splits if split.groups is not None]
    return np.concatenate(groups) if groups else None


def folded_rows(client: Client) -> FoldedRows:
    """Put a client's rows in folds, which are the same under any schema."""
    schema, splits = client.schema, fitted_splits(client)
    assert isinstance(schema.inputs, TableInputs)
    y = np.concatenate([split.y for split in splits])
    if client.config.private and (schema.folds > 1 or schema.cross_validated):
        raise UserError("Under privacy there is one split: with folds, one row would move others.")
    if schema.left_out:
        fold = np.full(len(y), schema.left_out.get(client.name, 0))
    elif schema.folds > 1:
        random = stream(client.config.seed, client.name, "folds")
        fold = assign_folds(client.task.strata(y), joined_groups(splits), schema.folds, random)
    else:
        fold = np.repeat([NEVER_HELD_OUT, 0], [len(split) for split in splits])
    if client.config.private and client.task.is_scaled:  # by a rule that asks no other row
        y = y.clip(-schema.inputs.clip, schema.inputs.clip)
    elif client.task.is_scaled:  # a test row's wild target is still as it was written
        clip_wild_targets(y, schema.inputs.clip)
    response = family_of(schema).response(y)
    return FoldedRows([split.x for split in splits], response, fold, schema.folds)
