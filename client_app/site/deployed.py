"""A real site: one client, whose own folder and policy say what it reads and keeps."""

import logging
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from flwr.app import Context
from pydantic import BaseModel

from client_app.client import Client
from client_app.policy import Policy, permitted, withheld_groups
from client_app.privacy.ledger import Ledger
from client_app.saved_model import FILE as MODEL_FILE
from client_app.site.gate import disclosed
from client_app.site.private_registration import FILE as ROLL_CALL_FILE
from client_app.site.simulated import Site
from client_app.solvers.base import SiteTable
from client_app.training.trainer import Trainer
from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.data.rows import FederatedDataset, Splits
from sarto_core.data.schema import Schema, Summary
from sarto_core.data.sources import open_dataset, open_site_dataset
from sarto_core.errors import UserError, suggest
from sarto_core.evaluation.results import ClientResult
from sarto_core.evaluation.summary import ResultSummary
from sarto_core.names import printable
from sarto_core.protocol.messages import ClientInfo, Request, Setup
from sarto_core.report import write_client_report
from sarto_core.storage import flush, read_json, write_json

log = logging.getLogger("sarto")
SITE = "site"
"""The key of a node's config that names the folder of `sarto join`."""


class DeployedSite(Site):
    durable = True

    def __init__(self, setup: Setup, policy: Policy, folder: Path) -> None:
        super().__init__(setup.model_copy(update={"config": permitted(setup, policy, folder)}))
        self._policy, self._folder = policy, folder

    @cached_property
    def source(self) -> FederatedDataset:
        roll_call = Setup(start=self._setup.start, config=self.config)
        return _source(roll_call.model_dump_json(), self._policy.model_dump_json())

    def name(self, context: Context) -> str:
        return self._policy.name

    def presence(self, context: Context) -> ClientInfo:
        policy = self._policy
        if self._setup.data_schema is not None:  # a latecomer's rows must fit what was agreed
            self.source.rows(policy.name, self._setup.data_schema)
        summary = self._register()
        if self.config.out:
            flush(Path(self.config.out).parent)
        notes = [f"{policy.name} {why}." for why in self._withheld.values()]
        summary = summary.model_copy(update={"warnings": [*summary.warnings, *notes]})
        return ClientInfo(name=policy.name, summary=summary, max_width=policy.max_width)

    def client(
        self,
        context: Context,
        model: Mapping[str, Any] | None = None,
        encoding: Schema | None = None,
    ) -> Client:
        client = super().client(context, model, encoding)
        client.withheld = frozenset(self._withheld)
        return client

    def ledger(self, name: str) -> Ledger:
        """One for all the runs at this site."""
        run = Path(self.config.out or "check").name
        return Ledger(self._folder, run, most_epsilon=self._policy.max_epsilon)

    def vet(self, request: Request) -> None:
        if self._policy.name in request.attackers and not self._policy.allow_attacks:
            raise UserError(
                "The run casts this site as an attacker. Start it with --allow-attacks."
            )

    def folders(self, name: str) -> tuple[Path, Path | None]:
        answered = Path(self.config.out or "", ROLL_CALL_FILE)
        if not self.config.out or not answered.exists():
            raise UserError(
                "This site's --dir has no record of the run. Give it the earlier --dir."
            )
        self._check_rows(answered)
        return answered.parent, Path(self.config.init) if self.config.init else None

    def new_rows(self, name: str) -> SiteTable:
        """The run's folder, the table of that name, and the secret for its keys."""
        from sarto_core.data.tables.keys import Secret

        policy, run = self._policy, Path(self.config.out or "")
        if not (policy.new_rows and policy.secret):
            raise UserError(
                "it answers for new rows only with: sarto join --new-rows DIR --secret FILE"
            )
        if not self.config.out or not (run / MODEL_FILE).is_file():
            raise UserError("its --dir has no model of this run. Give it the earlier --dir.")
        # Looked up among the folder's own entries, so that a name cannot be a path.
        files = {own.name: own for own in Path(policy.new_rows).glob("[!.]*") if own.is_file()}
        if name not in files:
            raise UserError(f"its --new-rows folder has no file {name}. Put it there.")
        return SiteTable(run, files[name], Secret.read(policy.secret))

    def disclose(self, header: BaseModel) -> BaseModel:
        return disclosed(header, self._policy)

    def conclude(self, folder: Path) -> None:
        headline = ResultSummary(ClientResult.load(folder).as_results()).headline
        log.info("%s Report: %s", printable(headline), write_client_report(folder))

    def _trainer(self, config: Config, schema: Schema, owner: str) -> Trainer:
        """Every model is built here, also those whose settings a solver took from a message."""
        if config.model.width > self._policy.max_width:
            raise UserError(
                f"The run asks for width {config.model.width:g}, and this site has --max-width "
                f"{self._policy.max_width:g}."
            )
        return super()._trainer(config, schema, owner)

    def _register(self) -> Summary:
        """Note the run's rows in its folder, and give what the server may know of them."""
        own = sent = self._summary.fingerprint
        if (
            not self._policy.share_labels
        ):  # of a table of few values, counts could be guessed from it
            sent = self.ledger(self._policy.name).seal(own)
        if self.config.out:
            (path := Path(self.config.out, ROLL_CALL_FILE)).parent.mkdir(
                parents=True, exist_ok=True
            )
            if path.exists() and (before := read_json(path))["fingerprint"] == own:
                sent = before.get("sent_fingerprint", own)  # whatever the flags were then
            write_json(path, {"fingerprint": own, "sent_fingerprint": sent})
        labels = self._summary.labels if self._policy.share_labels else None
        return self._summary.model_copy(update={"fingerprint": sent, "labels": labels})

    def _check_rows(self, record: Path) -> None:
        if read_json(record)["fingerprint"] != self._summary.fingerprint:
            raise UserError("This site's data has changed since the run began. Restore it.")

    @cached_property
    def _withheld(self) -> dict[str, str]:
        return withheld_groups(AlgorithmFile.named(self.config.algorithm.name), self._policy)

    @cached_property
    def _summary(self) -> Summary:
        return self.source.summary(self._policy.name)


class _OnePart(FederatedDataset):
    """One client's rows of a public data set, under the site's name."""

    def __init__(self, whole: FederatedDataset, policy: Policy) -> None:
        self._whole, self._part, self.names = whole, policy.part or policy.name, [policy.name]
        if self._part not in whole.names:
            raise UserError(
                f"The run's partition has no client {self._part}. Raise partition.clients, or give "
                f"the site another --part. {suggest(self._part, whole.names)}"
            )

    def summary(self, client: str) -> Summary:
        return self._whole.summary(self._part)

    def rows(self, client: str, schema: Schema) -> Splits:
        return self._whole.rows(self._part, schema)


@lru_cache(maxsize=1)
def _source(setup: str, flags: str) -> FederatedDataset:
    config, policy = Setup.model_validate_json(setup).config, Policy.model_validate_json(flags)
    if policy.holds_a_file:
        return open_site_dataset(
            config,
            policy.name,
            policy.data,
            policy.secret,
            policy.own_data,
            policy.share_labels,
        )
    return _OnePart(open_dataset(config), policy)
