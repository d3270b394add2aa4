"""Scores a client's models, and chooses the one that it should use."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from client_app.client import Client
from client_app.evaluation.figures import figures_of
from client_app.evaluation.local_baseline import train_alone
from client_app.rounds.attacks import is_attacker, lie
from client_app.saved_model import START_FILE
from client_app.scored_model import ScoredModel
from client_app.solvers.base import ExtraResults, Solver
from sarto_core.bundle import Bundle, Weights, digest
from sarto_core.config.defences import DpSgd
from sarto_core.data.schema import RowCounts
from sarto_core.evaluation.coefficients import Coefficient, write_coefficients
from sarto_core.evaluation.intervals import gain_between
from sarto_core.evaluation.results import (
    Choice,
    ClientResult,
    FinalEvaluation,
    Gain,
    Gaps,
    Role,
    Validation,
)
from sarto_core.evaluation.selection import Gap, choose
from sarto_core.privacy import Spent
from sarto_core.protocol.messages import Request
from sarto_core.tasks import all_metrics, goodness

_VARIANT = "federated:"


def validate(solver: Solver, request: Request, received: Bundle, state: Bundle) -> Validation:
    """Score the client's models on validation rows. Of several candidates, the least loss counts."""
    client, shared = solver.client, received.tensors.get("shared")
    candidates = list(solver.candidates(received, state).values())
    scored = {id(w): w for w in (*candidates, shared) if w is not None}
    scores = {key: client.score(weights, client.rows.val) for key, weights in scored.items()}
    best = max((scores[id(w)] for w in candidates), key=lambda s: goodness("loss", s["loss"]))
    if shared is None:
        return Validation(scores={"federated": best})
    return Validation(scores={"federated": best, "global": scores[id(shared)]})


def compare(solver: Solver, request: Request, received: Bundle, state: Bundle) -> Gaps:
    """Fit the local baseline, and compare each candidate with it on validation rows."""
    _, gaps = _compare_candidates(solver, request, received, state)
    return Gaps(gaps=lie(gaps) if is_attacker(solver.client, request) else gaps)


def select(solver: Solver, request: Request, received: Bundle, state: Bundle) -> FinalEvaluation:
    """Choose on validation rows, store the choice, and only then look at the test rows."""
    client = solver.client
    contenders, gaps = _compare_candidates(solver, request, received, state)
    variant = choose(
        [name for name in contenders if name.startswith(_VARIANT)], gaps, request.priors
    )
    roles: dict[str, Choice] = {variant: "federated", "global": "global", "alone": "alone"}
    roles = {name: role for name, role in roles.items() if name in contenders}
    usable = [name for name in roles if name != "alone" or can_stand_alone(client)]
    chosen = roles[choose(usable, gaps, request.priors)]
    models: dict[Role, ScoredModel] = {
        role: ScoredModel(*contenders[name], client.schema) for name, role in roles.items()
    }
    extra = solver.extra_results(received, state, models["federated"])
    return conclude(models, chosen, variant.removeprefix(_VARIANT), extra)


def can_stand_alone(client: Client) -> bool:
    """Say whether the model that a client trains alone may be its final one."""
    return client.task.is_complete(client.rows.train.y) and not client.schema.left_out


def conclude(
    models: Mapping[Role, ScoredModel],
    chosen: Choice,
    variant: str,
    extra: ExtraResults,
    coefficients: Sequence[Coefficient] = (),
) -> FinalEvaluation:
    """Store the chosen model as the final one, test them all, and store the result."""
    final, federated = models[chosen], models["federated"]
    client = federated.client
    store_final(final, federated, durable=client.durable)
    for file, scored in extra.models.items():
        scored.model().save(client.folder, file, durable=client.durable)
    roles: dict[Role, ScoredModel] = {"final": final, **models}
    further: dict[str, Any] = figures_of(final) | dict(extra.scores)
    if "alone" in models:
        further |= _gains(final, federated, models["alone"])
    evaluation = FinalEvaluation(
        chosen=chosen,
        variant=variant,
        digest=digest(federated.weights),
        val={role: scored.val for role, scored in roles.items()},
        test={role: scored.test for role, scored in roles.items()},
        privacy=_spent(client),
        **further,
    )
    _keep(client, evaluation, list(coefficients))
    return evaluation


def _gains(final: ScoredModel, federated: ScoredModel, alone: ScoredModel) -> dict[str, Any]:
    schema, rows = federated.client.schema, federated.test_rows

    def gain(model: ScoredModel, metric: str) -> Gain | None:
        by_metric = schema.model_copy(update={"metric": metric})
        pair = model.comparable, alone.comparable
        return gain_between(*pair, rows.y, by_metric, rows.groups, federated.client.task)

    gains: dict[str, Any] = {"gain": gain(final, schema.metric)}
    if schema.cross_validated:  # these rows also chose `final`, so its gain would flatter a mean
        beside = all_metrics()[schema.metric].beside
        found = {name: gain(federated, name) for name in (schema.metric, beside) if name}
        gains["federated_gains"] = {name: gain for name, gain in found.items() if gain}
    return gains


def store_final(final: ScoredModel, federated: ScoredModel, *, durable: bool = True) -> None:
    """Store `final` and, if a later run could not start from it, `federated` for that purpose."""
    folder, schema, run = final.client.folder, final.client.schema, federated.client.schema
    if schema.model_copy(update={"class_weights": run.class_weights}) == run:
        (folder / START_FILE).unlink(missing_ok=True)
    else:
        federated.model().save(folder, START_FILE, durable=durable)
    final.model().save(folder, durable=durable)


def _spent(client: Client) -> Spent | None:
    privacy = client.config.privacy
    return client.ledger.spent(privacy.delta) if isinstance(privacy, DpSgd) else None


def _keep(client: Client, evaluation: FinalEvaluation, coefficients: list[Coefficient]) -> None:
    train, val, test = client.rows
    classes = client.schema.classes
    counts = np.bincount(train.y, minlength=len(classes)).tolist() if classes else []
    ClientResult(
        client=client.name,
        config=client.config,
        data_schema=client.schema,
        rows=RowCounts(train=len(train), val=len(val), test=len(test)),
        labels=dict(zip(classes, counts, strict=True)),
        evaluation=evaluation,
        split=client.source.split_rule(client.name),
        coefficients=coefficients,
    ).save(client.folder, durable=client.durable)
    write_coefficients(client.folder, [row.model_dump() for row in coefficients])


def _compare_candidates(
    solver: Solver, request: Request, received: Bundle, state: Bundle
) -> tuple[dict[str, tuple[Client, Weights]], dict[str, Gap]]:
    """The contenders, and their gaps to `alone` or, without a baseline, to the first of them.

    Each comes with the client whose schema it takes.
    """
    client, val = solver.client, solver.client.rows.val
    models = {_VARIANT + name: w for name, w in solver.candidates(received, state).items()}
    outputs = {}
    if client.config.algorithm.last_epochs:
        from client_app.evaluation.fine_tuning import last_pass

        for slot, name in enumerate(models):
            models[name], outputs[name] = last_pass(client, models[name], slot)
    if "shared" in received.tensors:
        models["global"] = received.tensors["shared"]
    for name, weights in models.items():
        if name not in outputs:
            outputs[name] = client.outputs(weights, val)
    contenders = {name: (client, weights) for name, weights in models.items()}
    losses = {name: client.costs(values, val.y) for name, values in outputs.items()}
    if client.config.baseline:
        alone = train_alone(client, request.rounds_trained)
        contenders["alone"], losses["alone"] = (alone.client, alone.weights), alone.val_costs
    reference = losses.get("alone", next(iter(losses.values())))
    gaps = {name: Gap.between(costs, reference) for name, costs in losses.items()}
    return contenders, {name: gap for name, gap in gaps.items() if gap is not None}
