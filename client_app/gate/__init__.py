"""The gate: the one place where a client's reply is made, on every engine.

It admits the run's config if the site has approved that study, lets a handler work, and splits the
result into releases. Each passes the site's rules and then those of differential privacy. What is left
is masked, logged and sent.
"""

import json
import logging
import math
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from flwr.app import Context, Error, Message, RecordDict
from pydantic import BaseModel

from client_app.gate.admission import admit_config
from client_app.gate.declarations import Reply, header_releases, payload_releases
from client_app.gate.rules import Rules
from client_app.policy import AUDIT_LOG, SIMULATED, Policy
from client_app.study.approvals import note_answer, require_approval
from client_app.study.terms import Study
from sarto_core.bundle import Bundle
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.secure import shows_single_updates
from sarto_core.errors import UserError
from sarto_core.names import printable
from sarto_core.protocol.messages import (
    Contribution,
    Request,
    Setup,
    TrainResult,
    Unapproved,
    encode,
    pack,
    pack_refusal,
    read_setup,
)
from sarto_core.releases import Kind, Release
from sarto_core.storage import FORMAT

log = logging.getLogger("sarto")
SITE = "site"
"""The key of a node's config that names the folder of `sarto join`. No message can set it."""


class Gate:
    """Stands between the server and a client, for one run. A simulated client has no `folder`."""

    def __init__(self, setup: str, folder: Path | None) -> None:
        self._requested, self.folder = setup, folder
        self._noted: set[bool] = set()

    @cached_property
    def policy(self) -> Policy:
        """What the site's operator allows."""
        return Policy.load(self.folder) if self.folder else SIMULATED

    @cached_property
    def setup(self) -> Setup:
        """The run's setup as the site admits it. Raises `UserError` if it takes no part."""
        setup = Setup.model_validate_json(self._requested)
        if self.folder is None:
            return setup
        config = admit_config(setup, self.policy, self.folder)
        return setup.model_copy(update={"config": config})

    @cached_property
    def rules(self) -> Rules:
        """What the site lets out in this run."""
        setup = self.setup
        algorithm = AlgorithmFile.named(setup.config.algorithm.name)
        unmasked = shows_single_updates(setup.config, setup.secure, setup.clients)
        return Rules(self.policy, algorithm, setup.config.private, self.folder is None, unmasked)

    def admit_study(self) -> None:
        """Raise `UserError` unless the site can take part in the study, and has approved it."""
        self.rules.check_algorithm()  # nobody should be asked to approve what is then refused
        if self.folder and self._study:
            require_approval(self.folder, self._study, self.policy, self.setup.run)

    @cached_property
    def _study(self) -> Study | None:
        """Simulated and public rows need no approval."""
        if not (self.folder and self.rules.guards_rows):
            return None
        asked = Setup.model_validate_json(self._requested).config
        return Study.of(asked, unmasked=self.rules.unmasked)

    def admit(self, request: Request) -> Request:
        """Give back `request`, or raise `UserError` if the site will not answer it."""
        if self.policy.name in request.attackers and not self.policy.allow_attacks:
            raise UserError(
                "The run casts this site as an attacker. Start it with --allow-attacks."
            )
        return request

    def release(self, reply: Reply) -> list[Release]:
        """Give the parts of `reply` that may leave, or raise `UserError` if none may."""
        releases = list(header_releases(reply))
        if not self._requested and all(part.kinds == {Kind.CONTROL} for part in releases):
            return releases  # a hello comes before any run, and so before any rules
        releases += payload_releases(reply, self.rules.algorithm)
        rarest = reply.rows.get("rarest")
        passed = [kept for part in releases if (kept := self.rules.apply(part, rarest))]
        trained = isinstance(reply.header, TrainResult)
        if self.folder and self._study and trained not in self._noted:
            note_answer(self.folder, self._study, self.policy, self.setup.run, trained)
            self._noted.add(trained)
        return passed


def answer(message: Message, context: Context, handle: Callable[[Gate], Reply]) -> Message:
    """Make the reply to `message`: what may leave of `handle`'s result, a refusal or an error."""
    folder = _site_folder(context)
    try:
        gate = _open_gate(read_setup(message.content), folder)
        reply = handle(gate)
        if isinstance(reply.header, Contribution) and (why := gate.rules.too_few_rows(reply)):
            reply = reply.declining(why)
        releases = gate.release(reply)
        parts = _assemble(releases)
        header = type(reply.header).model_validate(parts["header"])
        payload = Bundle(parts["tensors"], parts["values"])
        header, sent = reply.mask(header, payload) if reply.mask else (header, payload)
        if not (sent.tensors or sent.values):
            payload, releases = sent, [part for part in releases if part.in_header]
        content = pack(header, encode(sent) if sent.tensors or sent.values else None)
    except UserError as error:
        if folder and not isinstance(error, Unapproved):
            # Its cause may quote a cell, which only the site's own log may show.
            whole = error.__cause__ if isinstance(error.__cause__, UserError) else error
            log.warning("Refused: %s", printable(str(whole)))
        return _send(message, folder, pack_refusal(error), _no_answer("refusal", str(error)))
    except Exception as error:
        if folder is None:
            return fail(message, context, traceback.format_exc())
        log.exception("Could not answer the server")  # an exception's text may quote a row
        reason = f"{type(error).__name__}; the details are in the site's own log"
        return fail(message, context, reason)
    return _send(message, folder, content, _describe(header, payload, releases) if folder else {})


def fail(message: Message, context: Context, reason: str) -> Message:
    """Make an error reply, such as that to a message for which the app has no handler."""
    return _send(message, _site_folder(context), Error(0, reason), _no_answer("error", reason))


_open_gate = lru_cache(maxsize=1)(Gate)


def _site_folder(context: Context) -> Path | None:
    return Path(str(context.node_config[SITE])) if SITE in context.node_config else None


def _assemble(releases: list[Release]) -> dict[str, Any]:
    """Put each release back at its path."""
    parts: dict[str, Any] = {"header": {}, "tensors": {}, "values": {}}
    for release in releases:
        parent = parts
        for name in release.path[:-1]:
            parent = parent.setdefault(name, {})
        parent[release.path[-1]] = release.data
    return parts


def _describe(header: BaseModel, payload: Bundle, releases: list[Release]) -> dict[str, Any]:
    """All that a reply holds, with each group of tensors as a count of its numbers."""
    sizes = {
        group: sum(math.prod(tensor.shape) for tensor in tensors.values())
        for group, tensors in payload.tensors.items()
    }
    told = {
        ".".join(part.path): {"kinds": sorted(part.kinds), "rows": part.rows, "masked": part.masked}
        for part in releases
        if part.path[0] == "tensors" or part.data
    }
    fields = header.model_dump(mode="json")
    return {"header": fields, "tensors": sizes, "values": payload.values, "releases": told}


def _no_answer(key: str, text: str) -> dict[str, Any]:
    return {key: text, "releases": {key: {"kinds": [Kind.ERROR], "rows": None, "masked": False}}}


def _send(
    message: Message, folder: Path | None, content: RecordDict | Error, entry: dict[str, Any]
) -> Message:
    """A real site appends `entry` to its audit log first. If it cannot, nothing leaves."""
    if folder:
        record = {
            "format": FORMAT,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "run": _run_name(message),
            "round": message.metadata.group_id or None,
            "kind": message.metadata.message_type,
        }
        with (folder / AUDIT_LOG).open("a", encoding="utf-8") as file:
            file.write(json.dumps(record | entry) + "\n")
    return Message(content, reply_to=message)


def _run_name(message: Message) -> Any:
    try:
        return json.loads(read_setup(message.content))["run"]
    except (LookupError, TypeError, ValueError):
        return None
