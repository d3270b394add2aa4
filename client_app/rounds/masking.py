"""Answers the messages of secure aggregation, and has the gate mask a reply that is a term of a sum."""

from dataclasses import replace
from functools import partial

from flwr.app import Context, Message

from client_app.gate.declarations import Reply
from client_app.site.simulated import Site
from sarto_core.errors import UserError
from sarto_core.masking.messages import KeyRequest
from sarto_core.protocol.messages import Request, question_of, read_header


def exchange_keys(site: Site, message: Message, context: Context) -> Reply:
    """Answer a `KeyRequest`."""
    request, keyring = read_header(message.content, KeyRequest), site.keyring(site.name(context))
    return Reply(keyring.answer(request, can_send=site.can_send()))


def as_term(
    reply: Reply, site: Site, request: Request, message: Message, context: Context
) -> Reply:
    """Return a `Contribution` as the request wants it: plain, masked, or without its payload."""
    if getattr(reply.header, "declined", None):
        return reply
    if request.idle:
        few = f"it has under {site.gate.policy.min_rows} training rows"
        return reply.declining("it had nobody to mask with" if site.can_send() else few)
    if (masking := request.masking) is None:
        if site.config.privacy.shared_by and reply.payload:
            raise UserError(
                "With privacy.shared_by, a term has too little noise to leave unmasked."
            )
        return reply
    # A server that could weigh one client far above the others would read its term in the sum.
    weights, groups = request.weights or {}, reply.payload.tensors if reply.payload else ()
    if (rows := site.weight()) is not None and any(
        weights.get(group, 1) != (rows if group in masking.weighted else 1) for group in groups
    ):
        raise UserError("It was asked to weigh its update by another number than its rows.")
    keyring = site.keyring(site.name(context))
    return replace(reply, mask=partial(keyring.mask, masking, question_of(message.content)))
