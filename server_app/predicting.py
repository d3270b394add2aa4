"""A prediction that needs peers, in a deployment: the live sites embed, and one of them answers."""

import uuid
from collections.abc import Mapping
from typing import Any

import torch
from flwr.app import Message
from flwr.serverapp import Grid

from sarto_core.bundle import Bundle, Weights
from sarto_core.config.engines import Deployed
from sarto_core.errors import RunError, UserError
from sarto_core.methods.cordial import absences, is_sorted, side_by_side
from sarto_core.names import printable
from sarto_core.protocol.messages import (
    MalformedMessage,
    MessageType,
    PredictionInfo,
    PredictionRequest,
    Setup,
    encode,
    pack,
    read_payload,
)
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from sarto_core.runs.site_names import name_at_sites
from server_app.clients.remote import RemoteClients
from server_app.transport.exchange import exchange
from strategies.runtime.registry import ClientRegistry

_SILENT, _REFUSED = "did not answer", "refused: "


def ask_sites(grid: Grid, run: RunFolder, client: str, file: str) -> dict[str, Any]:
    """The client's outputs for the rows of its `file`, its decision rule, and the warnings."""
    config, federation = run.config(), Federation.load(run)
    assert isinstance(config.engine, Deployed)
    setup = Setup(start=uuid.uuid4().hex, config=config, run=name_at_sites(run))
    nodes = RemoteClients(grid, config.engine).nodes_of(federation.clients)
    sites = _Sites(grid, setup, nodes, PredictionRequest(file=file))
    found, uses_peers = {}, False
    for name, (answer, rows) in sites.ask(
        MessageType.EMBED, dict.fromkeys(nodes, Bundle())
    ).items():
        if _are_embeddings(rows, federation.schema_of(name).outputs):
            found[name] = rows["embeddings"], rows["keys"]
            uses_peers |= name == client and answer.uses_peers
        else:
            sites.faults[name] = "sent embeddings that are not usable"
    if client not in found:
        raise sites.fault_of(client)
    schema, keys = federation.schema_of(client), found[client][1]
    peers = side_by_side(schema.peers, found, keys)
    answers = sites.ask(
        MessageType.PREDICT, {client: Bundle({"rows": {"keys": keys, "peers": peers}})}
    )
    if client not in answers:
        raise sites.fault_of(client)
    answer, rows = answers[client]
    if "outputs" not in rows or rows["outputs"].shape != (len(keys), schema.outputs):
        raise RunError(f"Client {printable(client)} sent predictions of the wrong shape.")
    warnings = [str(sites.fault_of(name)) for name in schema.peers if name not in found]
    return {
        "outputs": rows["outputs"].tolist(),
        "decision": answer.decision.model_dump(mode="json"),
        "warnings": [*warnings, *absences(schema.peers, peers)] if uses_peers else [],
    }


def _are_embeddings(rows: Weights, size: int) -> bool:
    if rows.keys() != {"embeddings", "keys"}:
        return False
    embeddings, keys = rows["embeddings"], rows["keys"]
    typed = (embeddings.dtype, keys.dtype, keys.dim()) == (torch.float32, torch.int64, 1)
    shaped = typed and embeddings.shape == (len(keys), size)
    return shaped and is_sorted(keys) and bool(embeddings.isfinite().all())


class _Sites:
    def __init__(
        self, grid: Grid, setup: Setup, nodes: dict[str, int], question: PredictionRequest
    ) -> None:
        self._grid, self._deadline, self._question = grid, setup.config.deadline, question
        self._roster = ClientRegistry(setup.model_dump_json(), {}, nodes)
        self.faults: dict[str, str] = {}
        """In the words of `Roster.collect`."""

    def ask(
        self, kind: MessageType, sent: Mapping[str, Bundle]
    ) -> dict[str, tuple[PredictionInfo, Weights]]:
        roster, found = self._roster, {}
        messages = [
            Message(pack(self._question, encode(own), roster.setup), roster.nodes[name], kind.value)
            for name, own in sent.items()
        ]
        answers = roster.collect(
            sent, exchange(self._grid, messages, self._deadline), PredictionInfo
        )
        self.faults |= answers.faults
        for name, content in answers.contents.items():
            try:
                found[name] = answers.headers[name], read_payload(content).tensors.get("rows", {})
            except MalformedMessage as fault:
                self.faults[name] = f"sent {fault}"
        return found

    def fault_of(self, name: str) -> Exception:
        fault = self.faults.get(name, _SILENT)
        if fault.startswith(_REFUSED):
            return UserError(printable(f"Client {name}: {fault.removeprefix(_REFUSED)}"))
        if fault == _SILENT:
            fault = "does not answer. Start `sarto join` there."
        return RunError(printable(f"Client {name}: it {fault}"))
