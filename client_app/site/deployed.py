"""A real site: one client, whose own folder and policy say what it reads and keeps."""

import logging
import shutil
from functools import cached_property, lru_cache, partial
from importlib.util import find_spec
from pathlib import Path

from flwr.app import Context

from client_app.gate import Gate
from client_app.gate.keyring import Keyring
from client_app.policy import Policy, known_as
from client_app.privacy.ledger import Ledger
from client_app.saved_model import FILE as MODEL_FILE
from client_app.site.private_registration import FILE as REGISTRATION_FILE
from client_app.site.simulated import Site
from client_app.solvers.base import SiteTable
from client_app.study.peers import meet
from sarto_core.config import Config
from sarto_core.data.rows import FederatedDataset, Splits
from sarto_core.data.schema import Schema, Summary
from sarto_core.data.sources import open_dataset, open_site_dataset
from sarto_core.errors import UserError, suggest
from sarto_core.evaluation.results import ClientResult
from sarto_core.evaluation.summary import ResultSummary
from sarto_core.learners import Learner
from sarto_core.masking.keys import Identity
from sarto_core.names import file_name, printable
from sarto_core.protocol.messages import ClientInfo, Setup
from sarto_core.report import write_client_report
from sarto_core.storage import flush, read_json, write_json

log = logging.getLogger("sarto")


class DeployedSite(Site):
    """A site that `sarto join` runs."""

    durable = True

    def __init__(self, gate: Gate) -> None:
        super().__init__(gate)
        assert gate.folder is not None
        self._policy, self._folder = gate.policy, gate.folder
        self._withheld = gate.rules.withheld_groups
        if not self._algorithm.parts and not find_spec("torch"):
            raise UserError(
                f"algorithm={known_as(self.config.algorithm.name)} needs torch, and this site has the "
                "install for tables. Choose algorithm=glm, trees or stack, or install all of sarto there."
            )
        self._check_width(self.solver_type.least_width(self.config))
        gate.admit_study()

    @cached_property
    def source(self) -> FederatedDataset:
        setup = Setup(start=self._setup.start, config=self.config)
        return _source(setup.model_dump_json(), self._policy.model_dump_json())

    def name(self, context: Context) -> str:
        return self._policy.name

    def client_info(self, context: Context) -> ClientInfo:
        policy = self._policy
        if self._setup.data_schema is not None:  # a latecomer's rows must fit what was agreed
            self.source.rows(policy.name, self._setup.data_schema)
        summary = self._register()
        if self.config.out:
            flush(Path(self.config.out).parent)
        notes = [f"{policy.name} {why}." for why in self._withheld.values()]
        return ClientInfo(
            name=policy.name, summary=summary, max_width=policy.max_width, notes=notes
        )

    def keyring(self, name: str) -> Keyring:
        """All runs have the site's one identity. Each `sarto check` starts with no keys."""
        policy, start = self._policy, self._setup.start
        folder = (
            Path(self.config.out) if self.config.out else self._folder / "check" / file_name(start)
        )
        if not (self.config.out or folder.exists()):
            shutil.rmtree(folder.parent, ignore_errors=True)
        fewest, trust = (
            max(policy.min_clients, self._noise_sharers),
            partial(meet, self._folder, policy.peers),
        )
        return Keyring(name, Identity.of(self._folder), folder, True, fewest, trust)

    def weight(self) -> int | None:
        rows = self._registered_rows
        return min(rows, getattr(self.config.aggregator, "cap", None) or rows)

    def can_send(self) -> bool:
        return not self.gate.rules.guards_rows or self._registered_rows >= self._policy.min_rows

    @property
    def _registered_rows(self) -> int:
        return self._summary.rows.train

    def ledger(self, name: str) -> Ledger:
        """Return the one ledger that all the runs at this site share."""
        run = Path(self.config.out or "check").name
        return Ledger(self._folder, run, most_epsilon=self._policy.max_epsilon)

    def folders(self, name: str) -> tuple[Path, Path | None]:
        answered = Path(self.config.out or "", REGISTRATION_FILE)
        if not self.config.out or not answered.exists():
            raise UserError(
                "This site's --dir has no record of the run. Give it the earlier --dir."
            )
        self._check_rows(answered)
        return answered.parent, Path(self.config.init) if self.config.init else None

    def new_rows(self, name: str) -> SiteTable:
        """Return the run's folder, the table of that name, and the secret for its keys."""
        from sarto_core.data.tables.keys import Secret

        policy, run = self._policy, Path(self.config.out or "")
        if not (policy.new_rows and policy.secret):
            raise UserError(
                "it answers for new rows only with: sarto join --new-rows DIR --secret FILE"
            )
        if not self.config.out or not (run / MODEL_FILE).is_file():
            raise UserError("its --dir has no model of this run. Give it the earlier --dir.")
        # Looked up among the folder's own entries, so that a name cannot be a path.
        files = {file.name: file for file in Path(policy.new_rows).glob("[!.]*") if file.is_file()}
        if name not in files:
            raise UserError(f"its --new-rows folder has no file {name}. Put it there.")
        return SiteTable(run, files[name], Secret.read(policy.secret))

    def conclude(self, folder: Path) -> None:
        headline = ResultSummary(ClientResult.load(folder).as_results()).headline
        log.info("%s Report: %s", printable(headline), write_client_report(folder))

    def _learner(self, usual: Schema, owner: str, config: Config, schema: Schema) -> Learner:
        """Every model is built here, also those whose settings a solver took from a message."""
        self._check_width(config.model.width)
        return super()._learner(usual, owner, config, schema)

    def _check_width(self, width: float) -> None:
        if width > self._policy.max_width:
            trains = "the whole model" if width == 1 else f"no width below {width:g}"
            raise UserError(
                f"algorithm={known_as(self.config.algorithm.name)} trains {trains}, and this site "
                f"has --max-width {self._policy.max_width:g}. Choose an algorithm whose "
                "algorithm.widths go as low, such as fjord, or drop that flag."
            )

    def _register(self) -> Summary:
        """Note the run's rows in its folder, and give what the server may know of them."""
        exact = sent = self._summary.fingerprint
        if self._policy.holds_a_file or not self._policy.share_labels:  # it could confirm a guess
            sent = self.ledger(self._policy.name).seal(exact)
        if self.config.out:
            path = Path(self.config.out, REGISTRATION_FILE)
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists() and (before := read_json(path))["fingerprint"] == exact:
                sent = before.get("sent_fingerprint", exact)  # whatever the flags were then
            write_json(path, {"fingerprint": exact, "sent_fingerprint": sent})
        return self._summary.model_copy(update={"fingerprint": sent})

    def _check_rows(self, record: Path) -> None:
        if read_json(record)["fingerprint"] != self._summary.fingerprint:
            raise UserError("This site's data has changed since the run began. Restore it.")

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
            policy.local_data,
            policy.share_labels,
            policy.min_count,
        )
    return _OnePart(open_dataset(config), policy)
