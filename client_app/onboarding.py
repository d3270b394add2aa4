"""Models that a client is offered outside its own rounds. It runs them, and trains nothing."""

from client_app.evaluation.early_stopping import rank
from client_app.evaluation.figures import figures_of
from client_app.evaluation.local_baseline import stored_alone
from client_app.evaluation.selection import store_final
from client_app.scored_model import ScoredModel
from client_app.solvers.base import Solver
from sarto_core.bundle import Bundle, digest, is_finite
from sarto_core.evaluation.intervals import gain_between
from sarto_core.evaluation.results import ClientResult, FinalEvaluation, UpdateResponse, Validation
from sarto_core.protocol.messages import Request
from sarto_core.tasks.base import Scores


def preview(solver: Solver, request: Request, received: Bundle, state: Bundle) -> Validation:
    """Return the test scores of the model that a newcomer is given before it has trained."""
    first = next(iter(solver.candidates(received, state).values()))
    return Validation(scores={"federated": ScoredModel(solver.client, first).test})


def respond(solver: Solver, request: Request, received: Bundle, state: Bundle) -> UpdateResponse:
    """Take a later batch's offer as the `federated` model, if the validation rows prefer it."""
    client = solver.client
    stored = ClientResult.load(client.folder)
    scored_models = (
        ScoredModel(client, w)
        for w in solver.offers(received, state, stored.evaluation.variant or "")
    )
    best, evaluation = (
        max(scored_models, key=lambda scored: rank(client, scored.val)),
        stored.evaluation,
    )
    if digest(best.weights) == evaluation.digest:
        return UpdateResponse(
            taken=stored.taken_after == request.round,
            offered=evaluation.test["federated"],
            evaluation=evaluation,
        )
    offered, taken = best.test, _beats(best, evaluation.val["federated"])
    if taken:
        evaluation = _take(best, offered, evaluation)
        stored.model_copy(update={"evaluation": evaluation, "taken_after": request.round}).save(
            client.folder
        )
    return UpdateResponse(taken=taken, offered=offered, evaluation=evaluation)


def _beats(scored: ScoredModel, val: Scores) -> bool:
    client = scored.client
    agrees = len(client.rows.val) > 0 and rank(client, scored.val) > rank(client, val)
    return agrees and is_finite(scored.weights)


def _take(scored: ScoredModel, test: Scores, evaluation: FinalEvaluation) -> FinalEvaluation:
    """It becomes `final` too, unless a model that was chosen instead is still the better."""
    client, changes = scored.client, {"digest": digest(scored.weights)}
    roles = ["federated"]
    if _beats(scored, evaluation.val["final"]):
        roles.append("final")
        store_final(scored, scored)
        rows, gain = client.rows.test, None
        if "alone" in evaluation.test:
            alone = ScoredModel(*stored_alone(client), client.schema).comparable
            gain = gain_between(
                scored.tested, alone, rows.y, client.schema, rows.groups, client.task
            )
        figures = {"chosen": "federated", "gain": gain, **figures_of(scored)}
        evaluation = evaluation.model_copy(update=figures)
    val, tests = dict.fromkeys(roles, scored.val), dict.fromkeys(roles, test)
    return evaluation.model_copy(
        update=changes | {"val": evaluation.val | val, "test": evaluation.test | tests}
    )
