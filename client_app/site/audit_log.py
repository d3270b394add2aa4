"""The way out of a real site. Each reply is written to its log before it leaves."""

import json
import logging
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flwr.app import Context, Error, Message

from client_app.site.deployed import SITE
from sarto_core.errors import UserError
from sarto_core.names import printable
from sarto_core.protocol.messages import describe, read_setup
from sarto_core.storage import FORMAT

log = logging.getLogger("sarto")
FILE = "sent.jsonl"


def note_refusal(error: UserError) -> None:
    """The site's own log has the whole message, where the server's leaves out a cell's content."""
    whole = error.__cause__ if isinstance(error.__cause__, UserError) else error
    log.warning("Refused: %s", printable(str(whole)))


def through_the_outbox(
    message: Message, context: Context, handle: Callable[[Message, Context], Message]
) -> Message:
    if SITE not in context.node_config:
        return handle(message, context)
    run = None
    try:
        run = json.loads(read_setup(message.content) or "{}").get("run")
        reply = handle(message, context)
    except Exception as error:
        log.exception("Could not answer the server")
        # An exception's text may quote a row.
        reason = f"{type(error).__name__}; the details are in the site's own log"
        reply = Message(Error(0, reason), reply_to=message)
    record: dict[str, Any] = {
        "format": FORMAT,
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "run": run,
        "round": message.metadata.group_id or None,
        "kind": message.metadata.message_type,
        **({"error": reply.error.reason} if reply.has_error() else describe(reply.content)),
    }
    with Path(str(context.node_config[SITE]), FILE).open("a", encoding="utf-8") as sent:
        sent.write(json.dumps(record) + "\n")
    return reply
