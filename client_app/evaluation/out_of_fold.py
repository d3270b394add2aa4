"""Evaluates the models for tables, which come with a prediction for each row that they held out.

Under cross-validation those predictions are the test. Otherwise they only choose the final model,
which is then tested on the test rows.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from client_app.client import Client
from client_app.evaluation.local_baseline import ALONE_FILE, by_itself
from client_app.evaluation.selection import can_stand_alone, conclude
from client_app.scored_model import ScoredModel
from client_app.solvers.base import ExtraResults
from client_app.solvers.tabular import Tabular, fitted_splits, folded_rows, joined_groups
from sarto_core.bundle import Bundle
from sarto_core.config.data import USUAL_FOLDS
from sarto_core.data.rows import Rows
from sarto_core.data.schema import Schema
from sarto_core.evaluation.results import (
    Choice,
    ClientResult,
    FinalEvaluation,
    Gaps,
    Role,
    UpdateResponse,
    Validation,
)
from sarto_core.evaluation.selection import Gap, keeps_alone
from sarto_core.protocol.messages import Request
from sarto_core.tabular.fitting import Adapted, Problem, one_thread
from sarto_core.tabular.folds import FoldedRows
from sarto_core.tabular.model import outputs_of
from sarto_core.tabular.parts import model_alone, personal_model, shared_model
from sarto_core.tasks.base import Calibration, Predictions, Scores


class OutOfFold(ScoredModel):
    """A model that is scored by the predictions of its fits for the rows that they held out."""

    def __init__(self, client: Client, model: Adapted, run_schema: Schema) -> None:
        super().__init__(client, model.weights, run_schema)
        self._margins = model.margins
        self._y = np.concatenate([split.y for split in fitted_splits(client)])

    @cached_property
    def calibration(self) -> Calibration:
        client, schema = self.client, self.client.schema
        outputs = outputs_of(schema, self._margins)
        held_out = slice(len(client.rows.train) if schema.folds == 1 else 0, None)
        if schema.left_out and self._task.is_scaled:  # the model that is kept knows the level here
            outputs = outputs - outputs.mean() + self._fitted().mean()
        on_all = outputs
        # A linear model follows its own rows little, and its baseline hazard is then the textbook's.
        if self._task.calibrates_on_training_rows and tuple(client.algorithm.parts) == ("glm",):
            on_all = self._fitted()
        val = outputs[held_out], self._y[held_out]
        return self._task.decision(val, (on_all, self._y), self._run_schema.metric)

    @cached_property
    def val(self) -> Scores:
        train, val, _ = self.client.rows
        rows = slice(len(train), len(train) + len(val))
        return self._scores(outputs_of(self.client.schema, self._margins[rows]), val.y)

    @cached_property
    def test_rows(self) -> Rows:
        if not self._run_schema.cross_validated:
            return self.client.rows.test
        return Rows(self._margins, self._y, groups=joined_groups(self.client.rows))

    @cached_property
    def tested(self) -> Predictions:
        if not self._run_schema.cross_validated:
            return super().tested
        return Predictions(outputs_of(self.client.schema, self._margins), self.calibration)

    def losses(self) -> np.ndarray:
        """Return each row's loss, in the target's own units."""
        family, (_, scale) = self._task.family(), self._task.link_units
        return family.loss(self._margins, family.response(self._y)) * scale**2

    def _fitted(self) -> np.ndarray:
        """The kept model's outputs for the rows that it was fitted on."""
        splits = fitted_splits(self.client)
        return np.concatenate([self.client.outputs(self.weights, split) for split in splits])


def compare(solver: Tabular, request: Request, received: Bundle, state: Bundle) -> Gaps:
    """Fit the local baseline, and compare the federated model with it on held-out rows."""
    return Gaps(gaps=_gaps(solver, _contenders(solver, received, state)))


def select(solver: Tabular, request: Request, received: Bundle, state: Bundle) -> FinalEvaluation:
    """Keep the federated model unless the client does better alone, and score them all."""
    models = _contenders(solver, received, state)
    gap = _gaps(solver, models).get("federated")
    alone = gap is not None and keeps_alone(gap, request.priors.get("federated"))
    chosen: Choice = "alone" if alone and can_stand_alone(solver.client) else "federated"
    models["global"] = _shared(solver, received)
    weights = models["federated"].weights
    blend: dict[str, Any] = {
        name: float(np.min(weights.get(f"{name}.weight", 0))) for name in solver.problem.parts
    }
    extra = ExtraResults({"blend": {"weights": blend}} if len(blend) > 1 else {})
    return conclude(models, chosen, "personal", extra, solver.coefficients(received))


def preview(solver: Tabular, request: Request, received: Bundle, state: Bundle) -> Validation:
    """Return a newcomer's test scores with the shared model, before it has adapted that."""
    return Validation(scores={"federated": _shared(solver, received).test})


def respond(solver: Tabular, request: Request, received: Bundle, state: Bundle) -> UpdateResponse:
    """Keep the model that the client has: newcomers do not change the shared parts."""
    evaluation = ClientResult.load(solver.client.folder).evaluation
    return UpdateResponse(taken=False, offered=evaluation.test["federated"], evaluation=evaluation)


def _contenders(solver: Tabular, received: Bundle, state: Bundle) -> dict[Role, OutOfFold]:
    client, parts = solver.client, solver.parts(received, state)
    personal = personal_model(solver.problem, solver.rows, received.tensors, parts)
    models: dict[Role, OutOfFold] = {"federated": OutOfFold(client, personal, client.schema)}
    split = client.config.split
    if client.config.baseline and (split.val or split.test or len(client.rows.test)):
        models["alone"] = _alone(client, solver.rows)
    return models


def _shared(solver: Tabular, received: Bundle) -> OutOfFold:
    with one_thread():
        model = shared_model(solver.problem, solver.rows, received.tensors)
    return OutOfFold(solver.client, model, solver.client.schema)


def _alone(client: Client, rows: FoldedRows) -> OutOfFold:
    """The same parts on the client's own rows and columns, with every setting left to the data."""
    if client.schema.left_out:  # by itself it has only its own rows to hold out
        folds = {"left_out": {}, "folds": USUAL_FOLDS}
        client = replace(client, schema=client.schema.model_copy(update=folds))
        rows = folded_rows(client)
    # A fit with no rows predicts the schema's mean, which must then not be the held-out row's value.
    local = by_itself(client) if rows.trained_on(rows.folds).any(axis=1).all() else client
    path = client.folder / ALONE_FILE
    if not path.exists():
        problem = Problem.of(local.config, local.schema, local.algorithm.parts)
        with one_thread():
            weights, margins = model_alone(
                replace(problem, settings={}, private=False), folded_rows(local)
            )
        client.folder.mkdir(parents=True, exist_ok=True)
        Bundle({"best": weights, "held_out": {"margins": margins}}, {"plan": {}}).save(path)
    stored = Bundle.load(path).tensors
    return OutOfFold(local, Adapted(stored["best"], stored["held_out"]["margins"]), client.schema)


def _gaps(solver: Tabular, models: dict[Role, OutOfFold]) -> dict[str, Gap]:
    if "alone" not in models:
        return {}
    held_out = solver.rows.held_out.any(axis=0)
    gap = Gap.between(*(models[role].losses()[held_out] for role in ("federated", "alone")))
    rows = solver.problem.family.informative(solver.rows.response[held_out])
    return {"federated": gap.model_copy(update={"rows": rows})} if gap else {}
