"""The ClientApp: one handler for each kind of message."""

from collections.abc import Callable

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from client_app import verdict
from client_app.machine import computing, find_device
from client_app.site import Site, site_for
from client_app.solvers.base import Solver
from client_app.state import load_state, save_state
from client_app.training import take_turn
from sarto_core import __version__
from sarto_core.bundle import Bundle
from sarto_core.errors import UserError
from sarto_core.messages import (
    Hello,
    Presence,
    Request,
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
        with computing(_site(message).config.threads):
            return handle(message, context)
    except UserError as error:
        return Message(pack_refusal(error), reply_to=message)


app = ClientApp()


@app.query("hello")
def hello(message: Message, context: Context) -> Message:
    nodes = context.node_config.get("num-partitions")
    header = Hello(version=__version__, nodes=None if nodes is None else int(nodes))
    return Message(pack(header), reply_to=message)


@app.query("roll_call", mods=[_under_the_runs_settings])
def roll_call(message: Message, context: Context) -> Message:
    site = _site(message)
    find_device(site.config.device)
    name = site.name(context)
    return Message(pack(Presence(name=name, summary=site.source.summary(name))), reply_to=message)


@app.train(mods=[_under_the_runs_settings])
def train(message: Message, context: Context) -> Message:
    solver, request, received, state = _open(message, context)
    receipt, reply = take_turn(solver, request, received, state)
    # In a simulation the server flushes the clients' files, at its checkpoints only.
    save_state(solver.client.folder, request, state, durable=False)
    return Message(pack(receipt, encode(reply)), reply_to=message)


@app.evaluate(mods=[_under_the_runs_settings])
def validate(message: Message, context: Context) -> Message:
    solver, _, received, state = _open(message, context)
    return Message(pack(verdict.validate(solver, received, state)), reply_to=message)


@app.evaluate("compare", mods=[_under_the_runs_settings])
def compare(message: Message, context: Context) -> Message:
    return Message(pack(verdict.compare(*_open(message, context))), reply_to=message)


@app.evaluate("verdict", mods=[_under_the_runs_settings])
def decide(message: Message, context: Context) -> Message:
    return Message(pack(verdict.decide(*_open(message, context))), reply_to=message)


def _site(message: Message) -> Site:
    return site_for(read_setup(message.content))


def _open(message: Message, context: Context) -> tuple[Solver, Request, Bundle, Bundle]:
    site, request = _site(message), read_header(message.content, Request)
    client = site.client(context)
    state = load_state(client.folder, request)
    return site.solver_type(client), request, read_payload(message.content), state
