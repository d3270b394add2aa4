"""From a Flower node and a run's setup, to the client that the node stands for."""

from collections import defaultdict
from collections.abc import Callable, Mapping, MutableMapping
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

from flwr.app import Context
from pydantic import BaseModel

from client_app.client import Client
from client_app.gate import Gate
from client_app.gate.keyring import Keyring
from client_app.privacy.ledger import Ledger
from client_app.solvers.base import SiteTable, Solver
from sarto_core.config import Config
from sarto_core.config.secure import FEWEST_CLIENTS
from sarto_core.data.rows import FederatedDataset
from sarto_core.data.schema import Schema
from sarto_core.data.sources import open_dataset
from sarto_core.devices import find_device
from sarto_core.errors import UserError
from sarto_core.learners import Learner
from sarto_core.masking.keys import Identity
from sarto_core.protocol.messages import ClientInfo, Setup
from sarto_core.runs.folder import RunFolder
from sarto_core.user_code import resolve


class Site:
    """What a process keeps between messages, for all the clients that it serves."""

    durable = False
    """State is flushed before a reply. In a simulation the server does that, at its checkpoints."""

    def __init__(self, gate: Gate) -> None:
        self.gate, self._setup, self.config = gate, gate.setup, gate.setup.config
        self._algorithm = gate.rules.algorithm
        self._learners: dict[str, Learner] = {}
        self._caches: dict[str, dict[str, Any]] = defaultdict(dict)
        self._passing_learners = WeakValueDictionary[str, Learner]()
        self._clients_folder = lru_cache(1024)(RunFolder(str(self.config.out)).client)

    @cached_property
    def source(self) -> FederatedDataset:
        """The data of the clients that this process serves."""
        return _source(Setup(start=self._setup.start, config=self.config).model_dump_json())

    @cached_property
    def solver_type(self) -> type[Solver]:
        """The class of the algorithm's solver."""
        return self._algorithm.load("solver")

    def name(self, context: Context) -> str:
        """Return the name of the client that a node stands for."""
        names, nodes = self.source.names, int(context.node_config["num-partitions"])
        if nodes != len(names):
            raise UserError(
                f"The data has {len(names)} clients, but Flower started {nodes} nodes. "
                f"Pass --federation-config 'num-supernodes={len(names)}'."
            )
        return names[int(context.node_config["partition-id"])]

    def client_info(self, context: Context) -> ClientInfo:
        """Describe a node's client for registration."""
        name = self.name(context)
        summary = self.source.summary(name)
        if self.config.private:
            sealed = self.ledger(name).seal(summary.fingerprint)
            summary = summary.model_copy(update={"fingerprint": sealed})
        return ClientInfo(name=name, summary=summary)

    def keyring(self, name: str) -> Keyring:
        """Return a client's secrets for masked sums."""
        folder = self._clients_folder(name)
        return Keyring(
            name, Identity.of(folder), folder, fewest=self._noise_sharers or FEWEST_CLIENTS
        )

    def weight(self) -> int | None:
        """Return the weight that a client should have in a sum, if it need not take the server's."""
        return None

    def can_send(self) -> bool:
        """Say whether the client has enough rows to add to a sum."""
        return True

    @property
    def _noise_sharers(self) -> int:
        return self.config.privacy.shared_by or 0

    def ledger(self, name: str) -> Ledger:
        """Return a client's privacy ledger."""
        folder, earlier = self.folders(name)
        return Ledger(folder, "run", earlier)

    def folders(self, name: str) -> tuple[Path, Path | None]:
        """Return the client's folder, and the one that it had in the run that `init` names."""
        init = self.config.init
        return self._clients_folder(name), RunFolder(init).client(name) if init else None

    def new_rows(self, name: str) -> SiteTable:
        """Find the table of new rows that the server asks about."""
        raise UserError("Only a real site is asked about new rows. Give `sarto predict` the files.")

    def evaluate(self, kind: type[BaseModel], work: Callable[[], BaseModel]) -> BaseModel:
        """Score or choose models by `work`, and give the reply, which is of type `kind`."""
        return work()

    def conclude(self, folder: Path) -> None:
        """Act on a client's final evaluation, once that is in `folder`."""

    def client(
        self,
        context: Context,
        model: Mapping[str, Any] | None = None,
        data_schema: Schema | None = None,
    ) -> Client:
        """Make a node's client, with other `model.*` settings or its own schema if they are given."""
        schema = data_schema or self._setup.data_schema
        assert schema is not None, "registration comes first"
        name = self.name(context)
        schema = self.source.local_schema(name, schema)
        config, (folder, earlier) = self.config.for_client(name), self.folders(name)
        config = config.with_model(**model) if model else config
        learner_for = partial(self._learner, schema, name if data_schema else "")
        learner = learner_for(config, schema)
        on_a_gpu = self._algorithm.trains_networks and find_device(config.device).type != "cpu"
        source = self._cached_source if on_a_gpu else self.source
        client = Client(name, folder, config, schema, source, learner, learner_for, earlier)
        client.algorithm, client.cache = self._algorithm, self._caches[name]
        client.ledger, client.durable = self.ledger(name), self.durable
        client.withheld = frozenset(self.gate.rules.withheld_groups)
        return client

    @cached_property
    def _cached_source(self) -> FederatedDataset:
        from client_app.training.device_cache import DeviceCachedSource

        return DeviceCachedSource(self.source)

    def _learner(self, usual: Schema, owner: str, config: Config, schema: Schema) -> Learner:
        """Clients that share a network can be vectorised, so one is kept for each architecture.

        One for a schema that is not the client's `usual` one lasts only while it is used.
        """
        if not self._algorithm.trains_networks:
            reference = self._algorithm.learner_reference
            return (resolve(reference, "learner") if reference else Learner)(config, schema)
        key = config.model.model_dump_json()
        kept: MutableMapping[str, Learner]
        if schema is usual:
            kept, key = self._learners, key + owner
        else:
            kept, key = (
                self._passing_learners,
                f"{key} {schema.inputs.shape} {schema.class_weights}",
            )
        if (learner := kept.get(key)) is None:
            from client_app.training.network import Network
            from sarto_core.models import build_model

            module, device = (
                build_model(config.model, schema, config.seed),
                find_device(config.device),
            )
            learner = kept[key] = Network(config, schema, module, device, config.precision)
        return learner


@lru_cache(maxsize=1)
def _source(setup: str) -> FederatedDataset:
    """Kept apart from the site, so that data read for registration serves the rounds too."""
    return open_dataset(Setup.model_validate_json(setup).config)
