"""Models that a client is offered outside its own rounds. It runs them, and trains nothing."""

from dataclasses import replace

import numpy as np

from client_app.alone import stored_alone
from client_app.client import Client
from client_app.early_stopping import rank
from client_app.final_model import FinalModel
from client_app.solvers.base import Solver
from client_app.verdict import disclosed, fit_decision
from sarto_core.bundle import Bundle, Weights, digest, is_finite
from sarto_core.decisions import Decision
from sarto_core.evidence import Tested, calibration, gain_between
from sarto_core.messages import Request
from sarto_core.metrics import Scores, score
from sarto_core.verdicts import OwnVerdict, Response, Validation, Verdict


class _Trial:
    def __init__(self, client: Client, weights: Weights) -> None:
        self.client, self.weights = client, weights
        on_val: np.ndarray = client.outputs(weights, client.rows.val)
        self.rule: Decision = fit_decision(client, weights, on_val)
        self.val = score(on_val, client.rows.val.y, client.schema, self.rule)

    def tested(self) -> Tested:
        return Tested(self.client.outputs(self.weights, self.client.rows.test), self.rule)

    def test_scores(self) -> Scores:
        return score(self.tested().outputs, self.client.rows.test.y, self.client.schema, self.rule)

    def beats(self, val: Scores) -> bool:
        agrees = len(self.client.rows.val) > 0 and rank(self.client, self.val) > rank(
            self.client, val
        )
        return agrees and is_finite(self.weights)


def preview(solver: Solver, received: Bundle, state: Bundle) -> Validation:
    """The test scores of the model that a newcomer is given before it has trained."""
    first = next(iter(solver.candidates(received, state).values()))
    return Validation(scores={"federated": _Trial(solver.client, first).test_scores()})


def respond(solver: Solver, request: Request, received: Bundle, state: Bundle) -> Response:
    """Take a later batch's offer as the `federated` model, if the validation rows prefer it."""
    client = solver.client
    own = OwnVerdict.load(client.folder)
    trials = (_Trial(client, w) for w in solver.offers(received, state, own.verdict.variant or ""))
    best, verdict = max(trials, key=lambda trial: rank(client, trial.val)), own.verdict
    if digest(best.weights) == verdict.digest:
        return Response(
            taken=own.taken_after == request.round,
            offered=verdict.test["federated"],
            verdict=disclosed(client, verdict),
        )
    offered, taken = best.test_scores(), best.beats(verdict.val["federated"])
    if taken:
        verdict = _take(best, offered, verdict)
        own.model_copy(update={"verdict": verdict, "taken_after": request.round}).save(
            client.folder
        )
    return Response(taken=taken, offered=offered, verdict=disclosed(client, verdict))


def _take(trial: _Trial, test: Scores, verdict: Verdict) -> Verdict:
    """It becomes `final` too, unless a model that was chosen instead is still the better."""
    client, changes = trial.client, {"digest": digest(trial.weights)}
    roles = ["federated"]
    if trial.beats(verdict.val["final"]):
        roles.append("final")
        final, tested, y = FinalModel.load(client.folder), trial.tested(), client.rows.test.y
        replace(final, weights=trial.weights, decision=trial.rule).save(client.folder)
        alone = _Trial(client, stored_alone(client)).tested() if "alone" in verdict.test else None
        verdict = verdict.model_copy(
            update={
                "chosen": "federated",
                "gain": gain_between(tested, alone, y, client.schema) if alone else None,
                "threshold": trial.rule.threshold,
                "calibration": calibration(tested, y, client.schema),
            }
        )
    val, tests = dict.fromkeys(roles, trial.val), dict.fromkeys(roles, test)
    return verdict.model_copy(
        update=changes | {"val": verdict.val | val, "test": verdict.test | tests}
    )
