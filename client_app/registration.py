"""Answers the messages before the rounds: who the client is, and its part in the schema."""

from dataclasses import replace

import numpy as np
from flwr.app import Context, Message

from client_app.gate.declarations import Reply
from client_app.gate.small_cells import without_statistics
from client_app.privacy.sums import noised_statistics
from client_app.rounds.masking import as_term
from client_app.site.simulated import Site
from sarto_core.bundle import Bundle
from sarto_core.config.defences import DpSgd
from sarto_core.data.merging import ranges, statistics
from sarto_core.data.merging.referee import common_scales
from sarto_core.data.schema import Summary
from sarto_core.devices import find_device
from sarto_core.errors import UserError
from sarto_core.masking.keys import digest_of
from sarto_core.names import in_name_order
from sarto_core.protocol.messages import (
    Contribution,
    Request,
    ScalesReply,
    ScalesRequest,
    read_header,
    read_payload,
    read_setup,
)


def register(site: Site, message: Message, context: Context) -> Reply:
    """Describe the client's rows. In a masked run, no column's statistics are among that."""
    if site.gate.rules.algorithm.trains_networks:
        find_device(site.config.device)
    info = site.client_info(context)
    summary = site.gate.rules.described(info.summary)
    if site.gate.setup.secure:
        summary = without_statistics(summary)
    elif statistics.are_summed(site.config):
        summary = statistics.rounded(summary)
    info, rows = info.model_copy(update={"summary": summary}), summary.rows.model_dump()
    return Reply(info, rows=rows, has_statistics=not site.gate.setup.secure)


def compare_scales(site: Site, message: Message, context: Context) -> Reply:
    """Seal the rounded moments for the referee or, as the referee, compare everyone's."""
    request, info = read_header(message.content, ScalesRequest), site.client_info(context)
    summary = statistics.rounded(site.gate.rules.described(info.summary))
    keyring, purpose = site.keyring(info.name), digest_of("scales", read_setup(message.content))
    keyring.trust(request.identities)
    if request.referee != info.name:
        shown = summary.model_copy(update={"labels": None, "warnings": []}).model_dump_json()
        # Padded, so that its length does not tell how many digits the figures have.
        text = shown.ljust(1 << (len(shown) + 1024).bit_length()).encode()
        sealed = keyring.identity.seal(text, request.identities[request.referee], purpose)
        return Reply(ScalesReply(sealed=sealed), rows=summary.rows.model_dump())
    summaries = {info.name: summary}
    for name, sealed in request.sealed.items():
        if (opened := keyring.identity.unseal(sealed, request.identities[name], purpose)) is None:
            raise UserError(f"The moments that it was given for {name[:80]} are not that client's.")
        summaries[name] = Summary.model_validate_json(opened)
    ordered = {name: summaries[name] for name in in_name_order(summaries)}
    scales = common_scales(ordered, site.config, request.earlier, keyring.fewest)
    return Reply(
        ScalesReply(scales=scales), rows={"train": sum(s.rows.train for s in ordered.values())}
    )


def sum_statistics(site: Site, message: Message, context: Context) -> Reply:
    """Send the client's term of the schema's statistics."""
    request, info = read_header(message.content, Request), site.client_info(context)
    rows = {"used": info.summary.rows.train}
    if (asked := read_payload(message.content).values.get("columns")) is None:
        reply = replace(_range_terms(site, info.name, masked=bool(request.masking)), rows=rows)
    else:
        columns = [statistics.SummedColumn(**column) for column in asked]
        summary = info.summary if request.masking else site.gate.rules.described(info.summary)
        terms = statistics.terms_of(info.name, summary, columns)
        reply = Reply(Contribution(), Bundle({"columns": {"terms": terms}}), rows)
    return as_term(reply, site, request, message, context)


def _range_terms(site: Site, name: str, *, masked: bool) -> Reply:
    """The terms of the columns that `data.schema` gives a range, with noise under privacy."""
    privacy, rows = site.config.privacy, []
    for column, ends in ranges.ranges_of(getattr(site.config.data, "declared", None)).items():
        values = site.source.training_values(name, column)
        hidden = not masked and site.gate.rules.gives_few_rows_away(values)
        rows.append(ranges.range_terms(values[:0] if hidden else values, ends))
    terms = {"terms": np.array(rows), "variance": np.zeros(())}
    if isinstance(privacy, DpSgd):
        if (noised := noised_statistics(terms["terms"], site.ledger(name), privacy)) is None:
            return Reply(Contribution()).declining("its privacy budget is spent")
        terms = noised
    return Reply(Contribution(), Bundle({"ranges": terms}), noised=isinstance(privacy, DpSgd))
