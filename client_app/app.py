"""The ClientApp: a handler for each type of message. Only the gate turns a result into a reply."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import lru_cache

from flwr.app import Context, Message
from flwr.clientapp import ClientApp
from pydantic import BaseModel

from client_app import describing, onboarding, registration
from client_app.evaluation import selection
from client_app.gate import Gate, answer
from client_app.gate.declarations import Reply
from client_app.rounds.compression import Compressor
from client_app.rounds.masking import as_term, exchange_keys
from client_app.rounds.payloads import as_requested, with_frozen, with_local_norms
from client_app.rounds.train import run_solver
from client_app.site.deployed import DeployedSite
from client_app.site.private import PrivateSite
from client_app.site.simulated import Site
from client_app.site.state import load_state, save_state
from client_app.solvers.base import Solver
from sarto_core import __version__
from sarto_core.bundle import Bundle
from sarto_core.devices import computing
from sarto_core.evaluation.results import FinalEvaluation, Gaps, UpdateResponse, Validation
from sarto_core.protocol.messages import (
    Hello,
    MessageType,
    Query,
    Request,
    read_header,
    read_payload,
)

Handler = Callable[[Site, Message, Context], Reply]
Evaluation = Callable[[Solver, Request, Bundle, Bundle], BaseModel]

app = ClientApp()


@app.query("hello")
def hello(message: Message, context: Context) -> Message:
    """Tell the server the version of sarto and, in a simulation, the number of nodes."""
    nodes = context.node_config.get("num-partitions")

    def greet(gate: Gate) -> Reply:
        withholds = gate.policy.keep_scores or not gate.policy.share_labels
        count = None if nodes is None else int(nodes)
        return Reply(Hello(version=__version__, nodes=count, withholds=withholds))

    return answer(message, context, greet)


def _train(site: Site, message: Message, context: Context) -> Reply:
    solver, request, received, state, compressor = _open(site, message, context)
    result, reply, rows_taken = run_solver(solver, request, received, state)
    client = solver.client
    sent = compressor.sent if compressor else None
    payload = as_requested(client, request, message.content, reply, sent)
    if compressor:
        payload = compressor.compressed(payload, state)
    if site.durable or request.accepted or state.tensors or state.values:
        save_state(client.folder, request, state, durable=site.durable)
    else:
        result = result.model_copy(update={"stateless": True})
    rows = client.row_counts(used="train") if site.gate.folder else {}
    if rows and rows_taken:
        rows["used"] = min(rows["used"], rows_taken)
    return as_term(Reply(result, payload, rows, request.expected), site, request, message, context)


def _evaluation(kind: type[BaseModel], evaluate: Evaluation, split: str) -> Handler:
    """Make the handler that replies with a `kind`, which `evaluate` computes on `split`."""

    def handle(site: Site, message: Message, context: Context) -> Reply:
        solver, request, received, state, _ = _open(site, message, context)

        def work() -> BaseModel:
            header = _suited(evaluate, solver)(solver, request, received, state)
            if kind in (FinalEvaluation, UpdateResponse):
                site.conclude(solver.client.folder)
            return header

        header = site.evaluate(kind, work)
        return Reply(header, rows=solver.client.row_counts(used=split) if site.gate.folder else {})

    return handle


def _suited(evaluate: Evaluation, solver: Solver) -> Evaluation:
    """The models for tables are evaluated on their folds."""
    if not solver.client.algorithm.parts:
        return evaluate
    from client_app.evaluation import out_of_fold  # it loads Numba

    on_folds: dict[Evaluation, Callable[..., BaseModel]] = {
        selection.compare: out_of_fold.compare,
        selection.select: out_of_fold.select,
        onboarding.preview: out_of_fold.preview,
        onboarding.respond: out_of_fold.respond,
    }
    return on_folds.get(evaluate, evaluate)


def _query(site: Site, message: Message, context: Context) -> Reply:
    query = read_header(message.content, Query)
    table = site.new_rows(query.file)
    return Reply(query, site.solver_type.answer(query.name, read_payload(message.content), table))


def _open(
    site: Site, message: Message, context: Context
) -> tuple[Solver, Request, Bundle, Bundle, Compressor | None]:
    """Make the client's solver, and give it with the request, its payload and the stored state."""
    request = site.gate.admit(read_header(message.content, Request))
    received, compressor = read_payload(message.content), None
    state = load_state(site.folders(site.name(context))[0], request)
    if request.compressed and (codec := site.config.codec):
        compressor = Compressor(codec, request.compressed, received, state)
        received = compressor.received()
    client = site.client(context, site.solver_type.model_settings(received), request.data_schema)
    client.cohort = request.cohort, request.cohort_rows
    received = with_local_norms(client, with_frozen(client, request, received), state)
    solver = site.solver_type(client)
    solver.prepare(received)
    return solver, request, received, state, compressor


@lru_cache(maxsize=1)
def _site(gate: Gate) -> Site:
    if gate.folder is None:
        return Site(gate)
    return PrivateSite(gate) if gate.setup.config.private else DeployedSite(gate)


def _route(kind: MessageType, handle: Handler) -> None:
    def reply(message: Message, context: Context) -> Message:
        def work(gate: Gate) -> Reply:
            site = _site(gate)
            if gate.rules.algorithm.parts:  # they need no torch
                return handle(site, message, context)
            from client_app.vectorised.scheduler import is_scheduled

            # The scheduler has made torch's settings once, for all of its clients.
            with nullcontext() if is_scheduled() else computing(site.config.threads):
                return handle(site, message, context)

        return answer(message, context, work)

    category, _, action = kind.partition(".")
    getattr(app, category)(action or "default")(reply)


_route(MessageType.REGISTER, registration.register)
_route(MessageType.KEYS, exchange_keys)
_route(MessageType.SCALES, registration.compare_scales)
_route(MessageType.STATISTICS, registration.sum_statistics)
_route(MessageType.DESCRIBE, describing.add_terms)
_route(MessageType.OWN_FIGURES, describing.own_figures)
_route(MessageType.TRAIN, _train)
_route(MessageType.VALIDATE, _evaluation(Validation, selection.validate, "val"))
_route(MessageType.COMPARE, _evaluation(Gaps, selection.compare, "val"))
_route(MessageType.FINAL_EVALUATION, _evaluation(FinalEvaluation, selection.select, "test"))
_route(MessageType.PREVIEW, _evaluation(Validation, onboarding.preview, "test"))
_route(MessageType.MODEL_UPDATE, _evaluation(UpdateResponse, onboarding.respond, "test"))
_route(MessageType.QUERY, _query)
