"""Scores a client's models, and chooses the one that it should use."""

from client_app.alone import train_alone
from client_app.final_model import FinalModel
from client_app.solvers.base import Solver
from sarto_core.bundle import Bundle, Weights, digest
from sarto_core.choosing import Gap, choose
from sarto_core.messages import Request
from sarto_core.metrics import goodness, row_losses
from sarto_core.verdicts import Comparison, Role, Validation, Verdict

_VARIANT = "federated:"


def validate(solver: Solver, received: Bundle, state: Bundle) -> Validation:
    """A point on the learning curves. Of several candidates, the one with the least loss counts."""
    client, shared = solver.client, received.tensors.get("shared")
    candidates = list(solver.candidates(received, state).values())
    scored = {id(w): w for w in (*candidates, shared) if w is not None}
    scores = {key: client.score(weights, client.rows.val) for key, weights in scored.items()}
    best = max((scores[id(w)] for w in candidates), key=lambda s: goodness("loss", s["loss"]))
    if shared is None:
        return Validation(scores={"federated": best})
    return Validation(scores={"federated": best, "global": scores[id(shared)]})


def compare(solver: Solver, request: Request, received: Bundle, state: Bundle) -> Comparison:
    return Comparison(gaps=_gaps(solver, _contenders(solver, request, received, state)))


def decide(solver: Solver, request: Request, received: Bundle, state: Bundle) -> Verdict:
    """Choose on validation rows, store the choice, and only then look at the test rows."""
    client = solver.client
    contenders = _contenders(solver, request, received, state)
    gaps = _gaps(solver, contenders)
    variant = choose(
        [name for name in contenders if name.startswith(_VARIANT)], gaps, request.priors
    )
    roles: dict[str, Role] = {variant: "federated", "global": "global", "alone": "alone"}
    roles = {name: role for name, role in roles.items() if name in contenders}
    chosen = roles[choose(list(roles), gaps, request.priors)]
    models = {role: contenders[name] for name, role in roles.items()}
    FinalModel(client.name, client.config, client.schema, models[chosen]).save(client.folder)
    val, test = (
        {role: client.score(weights, rows) for role, weights in models.items()}
        for rows in (client.rows.val, client.rows.test)
    )
    return Verdict(
        chosen=chosen,
        variant=variant.removeprefix(_VARIANT),
        digest=digest(models["federated"]),
        val={"final": val[chosen], **val},
        test={"final": test[chosen], **test},
    )


def _contenders(
    solver: Solver, request: Request, received: Bundle, state: Bundle
) -> dict[str, Weights]:
    contenders = {_VARIANT + name: w for name, w in solver.candidates(received, state).items()}
    if "shared" in received.tensors:
        contenders["global"] = received.tensors["shared"]
    if solver.client.config.baseline:
        contenders["alone"] = train_alone(solver.client, request.rounds_trained)
    return contenders


def _gaps(solver: Solver, contenders: dict[str, Weights]) -> dict[str, Gap]:
    """Against `alone` or, without a baseline, against the first contender."""
    client, val = solver.client, solver.client.rows.val
    losses = {
        name: row_losses(client.outputs(weights, val), val.y, client.schema)
        for name, weights in contenders.items()
    }
    reference = losses.get("alone", next(iter(losses.values())))
    gaps = {name: Gap.between(own, reference) for name, own in losses.items()}
    return {name: gap for name, gap in gaps.items() if gap is not None}
