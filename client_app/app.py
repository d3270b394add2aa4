"""The ClientApp: one handler for each kind of message."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path

from flwr.app import ArrayRecord, Context, Message
from flwr.clientapp import ClientApp
from pydantic import BaseModel

from client_app.evaluation import model_updates, selection
from client_app.policy import Policy
from client_app.rounds.local_batchnorm import with_own_norms
from client_app.rounds.train import run_solver
from client_app.site.audit_log import note_refusal, through_the_outbox
from client_app.site.deployed import SITE, DeployedSite
from client_app.site.private import PrivateSite
from client_app.site.simulated import Site, site_for
from client_app.site.state import load_state, save_state
from client_app.solvers.base import Solver
from client_app.training.device import computing, find_device
from client_app.vectorised.scheduler import is_gathered
from sarto_core import __version__
from sarto_core.bundle import Bundle
from sarto_core.errors import UserError
from sarto_core.evaluation.results import Comparison, FinalEvaluation, UpdateResponse, Validation
from sarto_core.protocol.messages import (
    Header,
    Hello,
    Query,
    Request,
    Setup,
    encode,
    pack,
    pack_refusal,
    read_header,
    read_payload,
    read_setup,
)


def _under_the_runs_settings(
    message: Message, context: Context, handle: Callable[[Message, Context], Message]
) -> Message:
    try:
        if is_gathered():  # the gathering has made the settings, for all its clients
            return handle(message, context)
        with computing(_site(message, context).config.threads):
            return handle(message, context)
    except UserError as error:
        if SITE in context.node_config:
            note_refusal(error)
        return Message(pack_refusal(error), reply_to=message)


app = ClientApp(mods=[through_the_outbox])


@app.query("hello")
def hello(message: Message, context: Context) -> Message:
    nodes = context.node_config.get("num-partitions")
    header = Hello(version=__version__, nodes=None if nodes is None else int(nodes))
    return Message(pack(header), reply_to=message)


@app.query("register", mods=[_under_the_runs_settings])
def roll_call(message: Message, context: Context) -> Message:
    site = _site(message, context)
    find_device(site.config.device)
    return Message(pack(site.presence(context)), reply_to=message)


@app.train(mods=[_under_the_runs_settings])
def train(message: Message, context: Context) -> Message:
    solver, request, received, state = _open(message, context)
    receipt, reply = run_solver(solver, request, received, state)
    for group in solver.client.withheld:
        reply.tensors.pop(group, None)
    durable = _site(message, context).durable
    if durable or request.accepted or state.tensors or state.values:
        save_state(solver.client.folder, request, state, durable=durable)
    else:
        receipt = receipt.model_copy(update={"stateless": True})
    return _reply(message, context, receipt, encode(reply))


@app.evaluate(mods=[_under_the_runs_settings])
def validate(message: Message, context: Context) -> Message:
    solver, _, received, state = _open(message, context)
    return _evaluate(
        message, context, Validation, partial(selection.validate, solver, received, state)
    )


@app.evaluate("compare", mods=[_under_the_runs_settings])
def compare(message: Message, context: Context) -> Message:
    return _evaluate(
        message, context, Comparison, partial(selection.compare, *_open(message, context))
    )


@app.evaluate("final", mods=[_under_the_runs_settings])
def decide(message: Message, context: Context) -> Message:
    return _conclude(message, context, FinalEvaluation, selection.decide)


@app.evaluate("preview", mods=[_under_the_runs_settings])
def preview(message: Message, context: Context) -> Message:
    solver, _, received, state = _open(message, context)
    return _evaluate(
        message, context, Validation, partial(model_updates.preview, solver, received, state)
    )


@app.evaluate("model_update", mods=[_under_the_runs_settings])
def respond(message: Message, context: Context) -> Message:
    return _conclude(message, context, UpdateResponse, model_updates.respond)


@app.query("method", mods=[_under_the_runs_settings])
def answer(message: Message, context: Context) -> Message:
    if not isinstance(site := _site(message, context), DeployedSite):
        raise UserError("Only a real site is asked about new rows. Give `sarto predict` the files.")
    query = read_header(message.content, Query)
    table = site.new_rows(query.file)
    reply = site.solver_type.answer(query.name, read_payload(message.content), table)
    return Message(pack(query, encode(reply)), reply_to=message)


def _conclude(
    message: Message,
    context: Context,
    kind: type[Header],
    choose: Callable[[Solver, Request, Bundle, Bundle], Header],
) -> Message:
    solver, request, received, state = _open(message, context)

    def work() -> Header:
        chosen = choose(solver, request, received, state)
        _site(message, context).conclude(solver.client.folder)
        return chosen

    return _evaluate(message, context, kind, work)


def _evaluate(
    message: Message, context: Context, kind: type[Header], work: Callable[[], Header]
) -> Message:
    return _reply(message, context, _site(message, context).evaluate(kind, work))


def _reply(
    message: Message, context: Context, header: BaseModel, payload: ArrayRecord | None = None
) -> Message:
    return Message(pack(_site(message, context).disclose(header), payload), reply_to=message)


def _site(message: Message, context: Context) -> Site:
    """The node's own config says whether it is a real site. No message can."""
    if SITE in context.node_config:
        return _real_site(read_setup(message.content), str(context.node_config[SITE]))
    return site_for(read_setup(message.content))


@lru_cache(maxsize=1)
def _real_site(setup: str, folder: str) -> DeployedSite:
    asked = Setup.model_validate_json(setup)
    kind = PrivateSite if asked.config.private else DeployedSite
    return kind(asked, Policy.load(Path(folder)), Path(folder))


def _open(message: Message, context: Context) -> tuple[Solver, Request, Bundle, Bundle]:
    site, request = _site(message, context), read_header(message.content, Request)
    site.vet(request)
    received = read_payload(message.content)
    client = site.client(context, site.solver_type.model_settings(received), request.data_schema)
    state = load_state(client.folder, request)
    solver, received = site.solver_type(client), with_own_norms(client, received, state)
    solver.prepare(received)
    return solver, request, received, state
