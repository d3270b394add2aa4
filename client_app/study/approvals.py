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

    def covering(self, study: Study, policy: Policy, run: str | None = None) -> Approval | None:
        """Return the approval under which the site answers `study`. A new one is not yet listed."""
        if any(not study.changes_from(other, policy) for other in self.declined):
            return None
        for approval in self.approved:
            applies = approval.by != "join" and approval.run in (None, run)
            if applies and not study.changes_from(approval.study, policy):
                return approval
        if run and file_name(run) in self.older_runs:
            before = self.older_runs[file_name(run)]
            if before is None or not study.changes_from(before, policy):
                return Approval(study=study, by="upgrade", run=run)
        if self._not_ordinary(study, policy):
            return None
        same = (
            a for a in self.approved if a.by == "join" and not study.changes_from(a.study, policy)
        )
        return next(same, Approval(study=study, by="join"))

    def _not_ordinary(self, study: Study, policy: Policy) -> str:
        """The `join` line approves one study: the first ordinary one that the site answers."""
        if unusual := study.unusual_terms(policy):
            return _because(unusual, study, "is not the ordinary study's")
        target = study.config.for_client(policy.name).data.model_dump().get("target")
        for approval in (one for one in self.approved if one.answered):
            before = approval.study
            named = before.config.for_client(policy.name).data.model_dump().get("target")
            if target and named and target != named:  # the site has named another target since
                continue
            method = study.method_changes(before, policy)
            changes = [key for key in study.changes_from(before, policy) if key not in method]
            if approval.trained and study.algorithm not in policy.allow_unmasked:
                changes += method
            if changes and not self._was_ordinary(study, policy):
                return _because(changes, study, "differs from the study that it has answered")
        return ""

    def _was_ordinary(self, study: Study, policy: Policy) -> bool:
        trained = (one.study for one in self.approved if one.by == "join" and one.trained)
        return any(not study.changes_from(before, policy) for before in trained)

    def keep_waiting(self, study: Study, policy: Policy, site: Path) -> Unapproved:
        """Put a study before the site's operator, and return what the server is told."""
        declined = any(not study.changes_from(other, policy) for other in self.declined)
        reason = self._not_ordinary(study, policy) or "its operator has said no"
        if study != self.waiting and not declined:
            log.warning(
                "A study waits, since %s. See it with: sarto approve --dir %s", reason, site
            )
        self.waiting, self.reason = study, reason
        return Unapproved(f"{reason}.", waiting=not declined)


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


def _because(keys: list[str], study: Study, verdict: str) -> str:
    if "secure" in keys:
        return (
            f"algorithm={study.algorithm} would show its update unmasked, which needs its consent"
        )
    if keys[0] == "data.target" and verdict.startswith("is not"):
        return "it has named no data.target on its `sarto join` line"
    return f"the setting of {name_some(keys, 4)} {verdict}"
