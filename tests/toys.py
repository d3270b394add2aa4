"""Federations small enough to work out by hand: the real strategy, solver, loop and messages."""

import copy
import math
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message
from torch import nn

from client_app.client import Client
from client_app.rounds.payloads import as_requested, with_local_norms
from client_app.rounds.train import run_solver
from client_app.training.network import Network
from sarto.flower.grid import claim_task_identity
from sarto_core.bundle import Bundle
from sarto_core.config import compose, parse_overrides
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.groups import choices
from sarto_core.data.inputs import ImageInputs
from sarto_core.data.rows import FederatedDataset, Rows, Splits
from sarto_core.data.schema import RowCounts, Schema, Summary
from sarto_core.models import weights_of
from sarto_core.models.parts import batchnorm_tensors, example_inputs
from sarto_core.models.slicing import narrow
from sarto_core.protocol.messages import Request, encode, pack, read_header, read_payload
from server_app.rounds import Rounds
from strategies.aggregators import aggregator_for
from strategies.runtime.registry import ClientRegistry

NETWORK_ALGORITHMS = [n for n in choices("algorithm") if AlgorithmFile.named(n).trains_networks]


def schema(features=1, classes=0):
    return Schema(
        task="classification" if classes else "regression",
        inputs=ImageInputs(height=1, width=1, channels=features, mean=0, std=1),
        metric="accuracy" if classes else "rmse",
        classes=[str(label) for label in range(classes)],
    )


def rows(x, y):
    y = np.asarray(y)
    x = np.asarray(x, dtype=np.float32)
    return Rows(x[:, None, None, :], y if y.dtype == np.int64 else y.astype(np.float32))


def blobs(count, seed=0, features=4, classes=3):
    random = np.random.default_rng(seed)
    y = random.integers(classes, size=count)
    return rows(random.normal(size=(count, features)) + 2 * np.eye(classes, features)[y], y)


def quadratic(a, h=1.0, count=1):
    """Rows on which `one_weight` has the loss ½h(v − a)²."""
    x = math.sqrt(h / 2)
    return rows([[x]] * count, [a * x] * count)


def one_weight():
    model = nn.Sequential(nn.Flatten(), nn.Linear(1, 1, bias=False))
    nn.init.zeros_(model[1].weight)
    return model


def small_net(*middle, features=4, classes=3):
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Flatten(), nn.Linear(features, 8), *middle, nn.ReLU(), nn.Linear(8, classes)
    )


def slowly(*values):
    """Parameters of a test that `make quick` leaves out."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def settings(*overrides):
    return compose(parse_overrides(["train.schedule=constant", *overrides]))


class Toy(FederatedDataset):
    """`clients` maps names to training rows, which serve as validation and test rows too."""

    def __init__(self, clients, model, *overrides, encoding=None, device="cpu", folder=None):
        claim_task_identity()
        self._scratch = TemporaryDirectory()
        folder = folder or Path(self._scratch.name)
        self.config, self.held = settings(*overrides), clients
        encoding = encoding or schema()

        @cache
        def network(width):
            module = copy.deepcopy(model)
            module = module if width == 1 else narrow(module, width, example_inputs(encoding))
            return Network(self.config, encoding, module, torch.device(device))

        def learner_for(config, _):
            return network(config.model.width)

        self.clients = {
            name: Client(name, folder / name, self.config, encoding, self, network(1), learner_for)
            for name in clients
        }
        self.states = {name: Bundle() for name in clients}
        self.names = list(clients)
        counts = {n: RowCounts(train=len(r), val=len(r), test=len(r)) for n, r in clients.items()}
        roster = ClientRegistry("", counts, {name: node for node, name in enumerate(clients, 10)})
        self.algorithm = AlgorithmFile.named(self.config.algorithm.name)
        self.strategy = self.algorithm.load("strategy")(
            self.config, encoding, roster, aggregator_for(self.config.aggregator)
        )
        self.strategy.architecture = model
        local = batchnorm_tensors(model) if self.config.model.local_batchnorm else ()
        self.strategy.begin({n: t for n, t in weights_of(model).items() if n not in local})
        self.round = 0

    def summary(self, client):
        count = len(self.held[client])
        return Summary(rows=RowCounts(train=count, val=0, test=0), fingerprint="", description={})

    def rows(self, client, schema):
        return Splits(*[self.held[client]] * 3)

    def play(self, rounds=1, tamper=None, deliver=list):
        """`tamper(name, receipt, reply)` may change a reply, and `deliver` the list of them."""
        for _ in range(rounds):
            self.round += 1
            while True:
                sent = self.strategy.configure_train(
                    self.round, ArrayRecord(), ConfigRecord(), None
                )
                replies = [self._answer(message, tamper) for message in sent]
                self.strategy.aggregate_train(self.round, deliver(replies))
                if not self.strategy.dispatcher.exchange:
                    break
        return self

    def _answer(self, message, tamper):
        name = self.names[message.metadata.dst_node_id - 10]
        request, received = read_header(message.content, Request), read_payload(message.content)
        received = with_local_norms(self.clients[name], received, self.states[name])
        result, reply, _ = run_solver(
            self.solver(name, received), request, received, self.states[name]
        )
        self.states[name] = Bundle.from_bytes(self.states[name].to_bytes())
        if tamper:
            result, reply = tamper(name, result, reply.copy()) or (result, reply)
        reply = as_requested(self.clients[name], request, message.content, reply)
        return Message(pack(result, encode(reply)), reply_to=message)

    def solver(self, name, received=None):
        client, solver = self.clients[name], self.algorithm.load("solver")
        model = solver.model_settings(received or self.strategy.deliver([name])[name])
        return solver(client.with_model(**model) if model else client)

    @property
    def shared(self):
        return self.strategy.state.tensors["shared"]

    def model_of(self, name):
        received = self.strategy.deliver([name])[name]
        received = with_local_norms(self.clients[name], received, self.states[name])
        return next(
            iter(self.solver(name, received).candidates(received, self.states[name]).values())
        )


def value(weights):
    (weight,) = weights.values()
    return weight.item()


THREE = {"a": blobs(40, 1), "b": blobs(25, 2), "c": blobs(33, 3)}


def classes(*overrides, model=None, clients=THREE, **options):
    return Toy(clients, model or small_net(), *overrides, encoding=schema(4, 3), **options)


def planted(groups, each=3, count=90):
    """Clients whose groups give the same blobs other labels. Client i is in group i mod `groups`."""
    clients = {}
    for number in range(groups * each):
        rows = blobs(count, number, classes=4)
        clients[str(number)] = Rows(rows.x, (rows.y + number % groups) % 4)
    return clients


def groups_of(count, groups):
    return sorted([str(n) for n in range(first, count, groups)] for first in range(groups))


def sent_by(toy, rounds=1):
    """Plays on, and gives each client's last reply."""
    replies = {}
    toy.play(rounds, tamper=lambda name, _, reply: replies.update({name: reply}))
    return replies


@contextmanager
def stopped_in_round(last):
    """The run in the block must be interrupted once that round is played, and before it is kept."""
    play = Rounds._run_round

    def play_and_stop(rounds, number):
        play(rounds, number)
        if number == last:
            raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Rounds, "_run_round", play_and_stop)
        yield
