"""Models that a client is offered outside its own rounds. It runs them, and trains nothing."""

from client_app.evaluation.early_stopping import rank
from client_app.evaluation.local_baseline import stored_alone
from client_app.evaluation.selection import store_final
from client_app.scored_model import ScoredModel
from client_app.solvers.base import Solver
from sarto_core.bundle import Bundle, digest, is_finite
from sarto_core.evaluation.intervals import calibration_bins, gain_between
from sarto_core.evaluation.results import ClientResult, FinalEvaluation, UpdateResponse, Validation
from sarto_core.protocol.messages import Request
from sarto_core.tasks.base import Scores


def preview(solver: Solver, request: Request, received: Bundle, state: Bundle) -> Validation:
    """The test scores of the model that a newcomer is given before it has trained."""
    first = next(iter(solver.candidates(received, state).values()))
    return Validation(scores={"federated": ScoredModel(solver.client, first).test})


def respond(solver: Solver, request: Request, received: Bundle, state: Bundle) -> UpdateResponse:
    """Take a later batch's offer as the `federated` model, if the validation rows prefer it."""
    client = solver.client
    own = ClientResult.load(client.folder)
    trials = (
        ScoredModel(client, w) for w in solver.offers(received, state, own.verdict.variant or "")
    )
    best, verdict = max(trials, key=lambda trial: rank(client, trial.val)), own.verdict
    if digest(best.weights) == verdict.digest:
        return UpdateResponse(
            taken=own.taken_after == request.round,
            offered=verdict.test["federated"],
            verdict=verdict,
        )
    offered, taken = best.test, _beats(best, verdict.val["federated"])
    if taken:
        verdict = _take(best, offered, verdict)
        own.model_copy(update={"verdict": verdict, "taken_after": request.round}).save(
            client.folder
        )
    return UpdateResponse(taken=taken, offered=offered, verdict=verdict)


def _beats(trial: ScoredModel, val: Scores) -> bool:
    client = trial.client
    agrees = len(client.rows.val) > 0 and rank(client, trial.val) > rank(client, val)
    return agrees and is_finite(trial.weights)


def _take(trial: ScoredModel, test: Scores, verdict: FinalEvaluation) -> FinalEvaluation:
    """It becomes `final` too, unless a model that was chosen instead is still the better."""
    client, changes = trial.client, {"digest": digest(trial.weights)}
    roles = ["federated"]
    if _beats(trial, verdict.val["final"]):
        roles.append("final")
        store_final(trial, trial)
        tested, y, alone = trial.tested, client.rows.test.y, None
        if "alone" in verdict.test:
            alone = ScoredModel(*stored_alone(client), client.schema).comparable
        verdict = verdict.model_copy(
            update={
                "chosen": "federated",
                "gain": gain_between(tested, alone, y, client.schema, client.rows.test.groups)
                if alone
                else None,
                "threshold": trial.calibration.threshold,
                "calibration": calibration_bins(tested, y, client.schema),
            }
        )
    val, tests = dict.fromkeys(roles, trial.val), dict.fromkeys(roles, test)
    return verdict.model_copy(
        update=changes | {"val": verdict.val | val, "test": verdict.test | tests}
    )
