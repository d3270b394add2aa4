"""Scores a client's models, and chooses the one that it should use."""

from dataclasses import replace

import numpy as np

from client_app.alone import train_alone
from client_app.attacks import is_hostile, lie
from client_app.client import Client
from client_app.final_model import EMBEDDING_FILE, FinalModel, file_at
from client_app.last_pass import last_pass
from client_app.peers import help_from_peers
from client_app.solvers.base import Solver
from sarto_core.bundle import Bundle, Weights, digest
from sarto_core.choosing import Gap, choose
from sarto_core.config.defences import DpSgd
from sarto_core.data.rows import Rows
from sarto_core.data.schema import RowCounts
from sarto_core.decisions import Decision
from sarto_core.evidence import Tested, calibration, gain_between
from sarto_core.messages import Request
from sarto_core.metrics import Scores, goodness, score
from sarto_core.models import weights_of
from sarto_core.nested import label, widths_in
from sarto_core.privacy import Spent
from sarto_core.verdicts import Choice, Comparison, OwnVerdict, Role, Validation, Verdict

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
    """Under DP the client still trains alone now, but its gaps stay at home."""
    _, gaps = _contest(solver, request, received, state)
    if solver.client.config.private:
        return Comparison(gaps={})
    return Comparison(gaps=lie(gaps) if is_hostile(solver.client, request) else gaps)


def decide(solver: Solver, request: Request, received: Bundle, state: Bundle) -> Verdict:
    """Choose on validation rows, store the choice, and only then look at the test rows."""
    client = solver.client
    contenders, gaps = _contest(solver, request, received, state)
    variant = choose(
        [name for name in contenders if name.startswith(_VARIANT)], gaps, request.priors
    )
    roles: dict[str, Choice] = {variant: "federated", "global": "global", "alone": "alone"}
    roles = {name: role for name, role in roles.items() if name in contenders}
    chosen = roles[choose(list(roles), gaps, request.priors)]
    models: dict[Role, Weights] = {role: contenders[name] for name, role in roles.items()}
    val, test, schema = client.rows.val, client.rows.test, client.schema
    on_val = {role: client.outputs(weights, val) for role, weights in models.items()}
    rules = {role: fit_decision(client, models[role], on_val[role]) for role in models}
    body = {} if client.trainer.body is None else weights_of(client.trainer.body)
    final = FinalModel(client.name, client.config, schema, models[chosen], rules[chosen], body)
    final.save(client.folder)
    if schema.peers:
        replace(final, weights=models["federated"]).save(client.folder, EMBEDDING_FILE)
    on_test = {role: client.outputs(weights, test) for role, weights in models.items()}

    def scores(outputs: dict[Role, np.ndarray], y: np.ndarray) -> dict[Role, Scores]:
        by_role = {role: score(outputs[role], y, schema, rules[role]) for role in models}
        return {"final": by_role[chosen], **by_role}

    tested = {role: Tested(on_test[role], rules[role]) for role in models}
    verdict = Verdict(
        chosen=chosen,
        variant=variant.removeprefix(_VARIANT),
        digest=digest(models["federated"]),
        val=scores(on_val, val.y),
        test=scores(on_test, test.y),
        gain=gain_between(tested[chosen], tested["alone"], test.y, schema)
        if "alone" in models
        else None,
        threshold=rules[chosen].threshold,
        calibration=calibration(tested[chosen], test.y, schema),
        privacy=_spent(client),
        widths=_at_each_width(solver, received, state),
        peers=help_from_peers(client, models["federated"], rules["federated"]),
    )
    _keep(client, verdict)
    return disclosed(client, verdict)


def disclosed(client: Client, verdict: Verdict) -> Verdict:
    if client.config.private:
        return verdict.model_copy(update={"digest": None, "threshold": None, "calibration": []})
    return verdict


def _at_each_width(solver: Solver, received: Bundle, state: Bundle) -> dict[str, Scores]:
    """Scores a nested model's slices, and stores those that are within the client's own width."""
    scores = {}
    for width in widths_in(received.tensors):
        client = solver.client.at_width(width)
        (weights,) = type(solver)(client).candidates(received, state).values()
        _, val, test = client.rows
        rule = fit_decision(client, weights, client.outputs(weights, val))
        scores[label(width)] = score(client.outputs(weights, test), test.y, client.schema, rule)
        if width <= solver.client.config.model.width:
            model = FinalModel(client.name, client.config, client.schema, weights, rule)
            model.save(client.folder, file_at(width))
    return scores


def fit_decision(client: Client, weights: Weights, on_val: np.ndarray) -> Decision:
    train, val, _ = client.rows
    if client.schema.outputs != 2:
        train = Rows(train.x[:0], train.y[:0])
    return Decision.fit((on_val, val.y), (client.outputs(weights, train), train.y), client.schema)


def _spent(client: Client) -> Spent | None:
    privacy = client.config.privacy
    return client.ledger.spent(privacy.delta) if isinstance(privacy, DpSgd) else None


def _keep(client: Client, verdict: Verdict) -> None:
    train, val, test = client.rows
    classes = client.schema.classes
    counts = np.bincount(train.y, minlength=len(classes)).tolist() if classes else []
    OwnVerdict(
        client=client.name,
        config=client.config,
        encoding=client.schema,
        rows=RowCounts(train=len(train), val=len(val), test=len(test)),
        labels=dict(zip(classes, counts, strict=True)),
        verdict=verdict,
    ).save(client.folder)


def _contest(
    solver: Solver, request: Request, received: Bundle, state: Bundle
) -> tuple[dict[str, Weights], dict[str, Gap]]:
    """The contenders, and their gaps to `alone` or, without a baseline, to the first of them."""
    client, val = solver.client, solver.client.rows.val
    contenders = {_VARIANT + name: w for name, w in solver.candidates(received, state).items()}
    losses = {}
    if client.config.algorithm.last_epochs:
        for slot, name in enumerate(contenders):
            contenders[name], losses[name] = last_pass(client, contenders[name], slot)
    if "shared" in received.tensors:
        contenders["global"] = received.tensors["shared"]
    for name, weights in contenders.items():
        if name not in losses:
            losses[name] = client.costs(client.outputs(weights, val), val.y)
    if client.config.baseline:
        contenders["alone"], losses["alone"] = train_alone(client, request.rounds_trained)
    reference = losses.get("alone", next(iter(losses.values())))
    gaps = {name: Gap.between(own, reference) for name, own in losses.items()}
    return contenders, {name: gap for name, gap in gaps.items() if gap is not None}
