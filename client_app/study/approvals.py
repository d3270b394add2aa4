"""A site's record of the studies that it has approved, and of the one that is waiting."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self

from filelock import FileLock
from pydantic import BaseModel, Field

from client_app.policy import Policy
from client_app.study.terms import Study
from sarto_core.evaluation.results import RESULT_FILE, ClientResult
from sarto_core.names import file_name, name_some
from sarto_core.protocol.messages import Unapproved
from sarto_core.storage import read_record, write_json

log = logging.getLogger("sarto")
FILE = "studies.json"
Source = Literal["join", "kit", "approve", "upgrade"]


class Approval(BaseModel):
    """One approved study."""

    study: Study
    by: Source
    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    run: str | None = None
    """The one run that it is good for, if it is not good for all."""
    answered: bool = False
    """The site has described its rows under it."""
    trained: bool = False


class Approvals(BaseModel):
    """The content of `studies.json`."""

    approved: list[Approval] = Field(default_factory=list)
    declined: list[Study] = Field(default_factory=list)
    waiting: Study | None = None
    """The last that the server asked for in vain."""
    reason: str = ""
    older_runs: dict[str, Study | None] = Field(default_factory=dict)
    """Those that the site had joined before it kept this record, each with its study if it has
    finished. Each may go on."""

    @classmethod
    def load(cls, site: Path) -> Self:
        """Read a site's record, or begin one."""
        if (site / FILE).exists():
            return read_record(site / FILE, cls)
        return cls(older_runs={run.name: _study_of(run) for run in sorted(site.glob("runs/*"))})

    @classmethod
    @contextmanager
    def changing(cls, site: Path) -> Iterator[Self]:
        """Yield the record, and save it if it has changed. The site and `sarto approve` both do."""
        with FileLock(site / ".studies.lock"):
            record = cls.load(site)
            before = record.model_dump(mode="json") if (site / FILE).exists() else None
            yield record
            if (after := record.model_dump(mode="json")) != before:
                write_json(site / FILE, after)

    def approve(self, study: Study, by: Source, policy: Policy) -> None:
        """Approve a study for all runs."""
        self.declined = [other for other in self.declined if other.changes_from(study, policy)]
        if self.waiting and not self.waiting.changes_from(study, policy):
            self.waiting, self.reason = None, ""
        self.approved.append(Approval(study=study, by=by))

    def covering(self, study: Study, policy: Policy, run: str | None) -> Approval | None:
        """Return the approval under which the site answers `study`. A new one is not yet listed."""
        if self._is_declined(study, policy):
            return None
        listed = [one for one in self.approved if not study.changes_from(one.study, policy)]
        for approval in listed:
            if approval.by != "join" and approval.run in (None, run):
                return approval
        if run and file_name(run) in self.older_runs:
            before = self.older_runs[file_name(run)]
            if before is None or not study.changes_from(before, policy):
                return Approval(study=study, by="upgrade", run=run)
        # What the `join` line has approved lasts only while that line says so.
        if study.unusual_terms(policy):
            return None
        earlier = next((one for one in listed if one.by == "join"), None)
        if self._conflicts(study, policy) and not (earlier and earlier.trained):
            return None
        return earlier or Approval(study=study, by="join")

    def keep_waiting(self, study: Study, policy: Policy, site: Path) -> Unapproved:
        """Put a study before the site's operator, and return what the server is told."""
        declined, reason = self._is_declined(study, policy), self._why_not(study, policy)
        if study != self.waiting and not declined:
            log.warning(
                "A study waits, since %s. See it with: sarto approve --dir %s", reason, site
            )
        self.waiting, self.reason = study, reason
        return Unapproved(f"{reason}.", waiting=not declined)

    def _is_declined(self, study: Study, policy: Policy) -> bool:
        return any(not study.changes_from(other, policy) for other in self.declined)

    def _conflicts(self, study: Study, policy: Policy) -> list[str]:
        """The `join` line approves one study: its rows once answered, and its method once trained."""
        for approval in self.approved:
            targets = {study.target(policy), approval.study.target(policy)} - {None}
            if not approval.answered or len(targets) > 1:  # the site has named another since
                continue
            changes = study.row_changes(approval.study, policy)
            if approval.trained and study.algorithm not in policy.allow_unmasked:
                changes += study.method_changes(approval.study, policy)
            if changes:
                return changes
        return []

    def _why_not(self, study: Study, policy: Policy) -> str:
        unusual = study.unusual_terms(policy)
        if "secure" in unusual:
            return (
                f"algorithm={study.algorithm} would show its update unmasked, which needs consent"
            )
        if "data.target" in unusual:
            return "it has named no data.target on its `sarto join` line"
        if unusual:
            return f"the setting of {name_some(unusual, 4)} is not the ordinary study's"
        if changes := self._conflicts(study, policy):
            return f"the setting of {name_some(changes, 4)} differs from the study that it has answered"
        return "its operator has said no"


def require_approval(site: Path, study: Study, policy: Policy, run: str | None) -> None:
    """Raise `Unapproved` unless the site has approved `study`."""
    with Approvals.changing(site) as record:
        refusal = (
            None
            if record.covering(study, policy, run)
            else record.keep_waiting(study, policy, site)
        )
    if refusal:
        raise refusal


def note_answer(site: Path, study: Study, policy: Policy, run: str | None, trained: bool) -> None:
    """Record that a reply is about to leave under `study`."""
    with Approvals.changing(site) as record:
        if (approval := record.covering(study, policy, run)) is None:
            raise Unapproved("its approval has just been withdrawn.", waiting=False)
        if not any(approval is listed for listed in record.approved):
            record.approved.append(approval)
        if approval.run:
            record.older_runs.pop(file_name(approval.run), None)
        approval.answered, approval.trained = True, approval.trained or trained


def _study_of(run: Path) -> Study | None:
    if not (run / RESULT_FILE).exists():
        return None
    return Study.of(ClientResult.load(run).config, unmasked=True)
