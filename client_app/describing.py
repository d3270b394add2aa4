"""Answers the server's questions about a table's columns."""

import numpy as np
from flwr.app import Context, Message

from client_app.gate.declarations import Reply
from client_app.rounds.masking import as_term
from client_app.site.simulated import Site
from sarto_core.bundle import Bundle
from sarto_core.config.secure import FEWEST_IN_A_FEDERATION
from sarto_core.describing.columns import Described, read_values
from sarto_core.describing.messages import GROUP, Answer, Limits, Question
from sarto_core.errors import UserError
from sarto_core.protocol.messages import Contribution, Request, read_header, read_payload


def add_terms(site: Site, message: Message, context: Context) -> Reply:
    """Send the client's term of a sum."""
    request, setup = read_header(message.content, Request), site.gate.setup
    if not _takes_part(site):
        raise UserError("This site keeps its counts to itself, and is in no description.")
    described, rows = _described(site, message, context)
    hidden = request.masking and (setup.clients or 0) >= FEWEST_IN_A_FEDERATION
    exposed = (
        _limits(site, described.question) if site.gate.rules.guards_rows and not hidden else None
    )
    reply = Reply(Contribution(), Bundle({GROUP: described.terms(exposed)}), {"used": rows})
    return as_term(reply, site, request, message, context)


def own_figures(site: Site, message: Message, context: Context) -> Reply:
    """Tell the client's disclosure rules and, if it allows that, figures of its own."""
    if not _takes_part(site):
        return Reply(Answer.model_validate({}))
    described, rows = _described(site, message, context)
    limits, allowed = _limits(site, described.question), site.gate.policy.share_description
    if described.question.step == "limits" or not allowed:
        answer = Answer.model_validate({"limits": limits, "rows": (allowed and rows) or None})
    else:
        answer = described.answer(limits)
    return Reply(answer, rows={"used": rows})


def _takes_part(site: Site) -> bool:
    """Nothing here has noise, and any column could hold the labels."""
    return site.gate.policy.share_labels and not site.config.private and site.can_send()


def _limits(site: Site, question: Question) -> Limits:
    """The server can make the site's rules stricter, and never looser."""
    asked = question.limits.model_dump()
    return Limits(
        **{key: max(value, getattr(site.gate.policy, key)) for key, value in asked.items()}
    )


def _described(site: Site, message: Message, context: Context) -> tuple[Described, int]:
    question = Question.model_validate(read_payload(message.content).values["question"])
    name, schema = site.name(context), site.gate.setup.data_schema
    if question.of_design and schema and getattr(schema.inputs, "design", None):
        x = site.source.rows(name, schema).train.x
        values = {key: x[:, int(key)].astype(float) for key in question.columns}
        return Described(question, values), len(x)
    columns = site.source.columns(name)
    outcomes: list[np.ndarray] = []
    if question.times:
        if not getattr(site.config.data, "event", None):
            raise UserError("A survival curve needs data.event.")
        outcomes = [column.values for column in columns[:2]]
    values = read_values(columns, question.columns, schema)
    return Described(question, values, outcomes), len(columns[0].rows)
