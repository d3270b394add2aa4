"""From a Flower node and a run's setup, to the client that the node stands for."""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from flwr.app import Context
from pydantic import BaseModel

from client_app.client import Client
from client_app.privacy.ledger import Ledger
from client_app.site.private_registration import protect
from client_app.solvers.base import Solver
from client_app.training.device import find_device
from client_app.training.device_cache import HeldSource
from client_app.training.trainer import Trainer
from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.data.rows import FederatedDataset
from sarto_core.data.schema import Schema
from sarto_core.data.sources import open_dataset
from sarto_core.errors import UserError
from sarto_core.models import build_model
from sarto_core.protocol.messages import ClientInfo, Header, Request, Setup
from sarto_core.runs.folder import RunFolder


class Site:
    """What a process keeps between messages, for all the clients that it serves."""

    durable = False
    """State is flushed before a reply. In a simulation the server does that, at its checkpoints."""

    def __init__(self, setup: Setup) -> None:
        self.config = setup.config
        self._setup = setup
        self._trainers: dict[str, Trainer] = {}
        self._passing_trainers = WeakValueDictionary[str, Trainer]()
        self._clients_folder = lru_cache(1024)(RunFolder(str(self.config.out)).client)

    @cached_property
    def source(self) -> FederatedDataset:
        return _source(Setup(start=self._setup.start, config=self.config).model_dump_json())

    @cached_property
    def solver_type(self) -> type[Solver]:
        return AlgorithmFile.named(self.config.algorithm.name).load("solver")

    def name(self, context: Context) -> str:
        names, nodes = self.source.names, int(context.node_config["num-partitions"])
        if nodes != len(names):
            raise UserError(
                f"The data has {len(names)} clients, but Flower started {nodes} nodes. "
                f"Pass --federation-config 'num-supernodes={len(names)}'."
            )
        return names[int(context.node_config["partition-id"])]

    def presence(self, context: Context) -> ClientInfo:
        name = self.name(context)
        summary = self.source.summary(name)
        if self.config.private:
            summary = protect(summary, self.ledger(name))
        return ClientInfo(name=name, summary=summary)

    def ledger(self, name: str) -> Ledger:
        folder, earlier = self.folders(name)
        return Ledger(folder, "run", earlier)

    def vet(self, request: Request) -> None:
        """Raises `UserError` for a request that the client will not answer."""

    def folders(self, name: str) -> tuple[Path, Path | None]:
        """The client's folder, and the one that it had in the run that `init` names."""
        init = self.config.init
        return self._clients_folder(name), RunFolder(init).client(name) if init else None

    def disclose(self, header: BaseModel) -> BaseModel:
        """As much of a reply as the server is told."""
        return header

    def evaluate(self, kind: type[Header], work: Callable[[], Header]) -> Header:
        """Score or choose models by `work`, and give the reply, which is of type `kind`."""
        return work()

    def conclude(self, folder: Path) -> None:
        """Called once the client's verdict is in `folder`."""

    def client(
        self,
        context: Context,
        model: Mapping[str, Any] | None = None,
        encoding: Schema | None = None,
    ) -> Client:
        schema = encoding or self._setup.data_schema
        assert schema is not None, "the roll call comes first"
        name = self.name(context)
        schema = self.source.local_schema(name, schema)
        config, (folder, earlier) = self.config.for_client(name), self.folders(name)
        config = config.with_model(**model) if model else config
        trainers = partial(self._trainer, schema=schema, owner=name if encoding else "")
        trainer = trainers(config)
        source = self.source if trainer.device.type == "cpu" else self._held_source
        client = Client(name, folder, config, schema, source, trainer, earlier, trainers)
        client.ledger, client.trainer_for = self.ledger(name), self._passing_trainer
        return client

    @cached_property
    def _held_source(self) -> FederatedDataset:
        return HeldSource(self.source)

    def _trainer(self, config: Config, schema: Schema, owner: str) -> Trainer:
        """One for each architecture, and for each `owner` of a schema."""
        key = config.model.model_dump_json() + owner
        if key not in self._trainers:
            self._trainers[key] = _new_trainer(config, schema)
        return self._trainers[key]

    def _passing_trainer(self, config: Config, schema: Schema) -> Trainer:
        """A trainer that lasts while it is used. Clients that share one can train in a stack."""
        key = f"{config.model.model_dump_json()} {schema.inputs.shape} {schema.class_weights}"
        trainer = self._passing_trainers.get(key) or _new_trainer(config, schema)
        return self._passing_trainers.setdefault(key, trainer)


def _new_trainer(config: Config, schema: Schema) -> Trainer:
    model = build_model(config.model, schema, config.seed)
    return Trainer(model, schema, config.train, find_device(config.device), config.precision)


@lru_cache(maxsize=1)
def site_for(setup: str) -> Site:
    return Site(Setup.model_validate_json(setup))


@lru_cache(maxsize=1)
def _source(setup: str) -> FederatedDataset:
    """Kept apart from the site, so that data read for the roll call serves the rounds too."""
    return open_dataset(Setup.model_validate_json(setup).config)
