"""A real site in a run with differential privacy: no reply depends on its rows outside ε."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from flwr.app import Context
from pydantic import BaseModel

from client_app.client import Client
from client_app.gate import Gate
from client_app.passes import Pass
from client_app.privacy.ledger import Ledger
from client_app.privacy.mechanism import Mechanism
from client_app.site.deployed import DeployedSite
from client_app.site.private_registration import Registration, private_summary, register
from client_app.solvers.base import SiteTable
from sarto_core.config.defences import DpSgd
from sarto_core.data.schema import Schema, Summary
from sarto_core.errors import UserError
from sarto_core.evaluation.results import FinalEvaluation, UpdateResponse, Validation
from sarto_core.protocol.messages import ClientInfo

log = logging.getLogger("sarto")


class PrivateSite(DeployedSite):
    """A site that noises its row count, and keeps its scores, choices and faulty rows at home."""

    def __init__(self, gate: Gate) -> None:
        super().__init__(gate)
        self._tried: set[object] = set()

    def ledger(self, name: str) -> Ledger:
        return replace(super().ledger(name), count_cost=self._registration.cost(self.config))

    def client(
        self,
        context: Context,
        model: Mapping[str, Any] | None = None,
        data_schema: Schema | None = None,
    ) -> Client:
        if data_schema is not None:
            raise UserError(
                "Under privacy=dp_sgd all clients share one schema. Choose another algorithm."
            )
        client = super().client(context, model)
        client.noised_rows = self._registration.counts(self.config).train
        if client.algorithm.trains_networks and client.trainer not in self._tried:
            _try_a_step(client)
            self._tried.add(client.trainer)
        return client

    def client_info(self, context: Context) -> ClientInfo:
        info = super().client_info(context)
        if self._registration.noise is None and not self.ledger(info.name).sampling_rate():
            info.notes.append(f"{info.name} has too little privacy budget left to count its rows.")
        return info

    def evaluate(self, kind: type[BaseModel], work: Callable[[], BaseModel]) -> BaseModel:
        if self._policy.share_scores:
            return work()
        try:
            if kind is not Validation:  # which only the server would see
                work()
        except Exception:  # a server could craft a model that fails on one row
            log.exception("Could not evaluate the run's models. The server is not told.")
        assert isinstance(self.config.privacy, DpSgd)
        spent = self.ledger(self._policy.name).spent(self.config.privacy.delta)
        evaluation = FinalEvaluation.model_validate({"privacy": spent})
        if kind is UpdateResponse:
            return UpdateResponse(evaluation=evaluation)
        return evaluation if kind is FinalEvaluation else kind()

    def new_rows(self, name: str) -> SiteTable:
        raise UserError(
            "it answers for no new rows under privacy=dp_sgd, which does not cover them."
        )

    def weight(self) -> int | None:
        """The server of a run that format 1 began has an exact count, which the site has not kept."""
        return None if self._registration.began_in_format_1 else super().weight()

    def can_send(self) -> bool:
        return True

    @property
    def _registered_rows(self) -> int:
        return self._registration.counts(self.config).train

    def _register(self) -> Summary:
        return private_summary(self._summary, self._registration, self.config)

    def _check_rows(self, record: Path) -> None:
        """Changed rows are no reason to refuse: see `register`."""

    @cached_property
    def _registration(self) -> Registration:
        ledger = super().ledger(self._policy.name)
        return register(self._summary, self.config, self._policy, ledger)


def _try_a_step(client: Client) -> None:
    """Train on made-up rows, so that settings which cannot work fail whatever rows the site has.

    Else a server could select one person's row, and learn from a failure that it is there.
    """
    step, mechanism = Pass(client.initial, steps=1), Mechanism(noise=0, rate=1, clip=1)
    for private in (None, mechanism):  # a private step leaves out a row that fails
        client.trainer.run(step, client.made_up_rows(), 0.0, 0, private)
