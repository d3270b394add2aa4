"""Cordial's prediction in a deployment: every live site embeds its new rows, and one predicts."""

from typing import Any

import torch
from pydantic import ValidationError

from sarto_core.bundle import Bundle, Weights
from sarto_core.errors import RunError
from sarto_core.methods.cordial import absence_warnings, is_sorted, join_embeddings
from sarto_core.names import printable
from sarto_core.runs.federation import Federation
from sarto_core.tasks.base import Calibration
from strategies.base import Ask


def predict_at_sites(federation: Federation, client: str, ask: Ask) -> dict[str, Any]:
    """Give the client's outputs for its new rows, its calibration, and warnings of absent peers."""
    found, errors, uses_peers = {}, {}, False
    for name, reply in ask("embed", dict.fromkeys(federation.clients, Bundle())).items():
        if isinstance(reply, Exception):
            errors[name] = reply
        elif _are_embeddings(
            rows := reply.tensors.get("rows", {}), federation.schema_of(name).outputs
        ):
            found[name] = rows["embeddings"], rows["keys"]
            uses_peers |= name == client and reply.values.get("uses_peers") is True
        else:
            errors[name] = _unusable(name, "embeddings")
    if client in errors:
        raise errors[client]
    schema, keys = federation.schema_of(client), found[client][1]
    peers = join_embeddings(schema.peers, found, keys)
    reply = ask("predict", {client: Bundle({"rows": {"keys": keys, "peers": peers}})})[client]
    if isinstance(reply, Exception):
        raise reply
    outputs = reply.tensors.get("rows", {}).get("outputs")
    if outputs is None or outputs.shape != (len(keys), schema.outputs):
        raise _unusable(client, "predictions")
    try:
        calibration = Calibration.model_validate(reply.values.get("calibration"))
    except ValidationError as error:
        raise _unusable(client, "predictions") from error
    warnings = [str(errors[name]) for name in schema.peers if name in errors]
    return {
        "outputs": outputs.tolist(),
        "calibration": calibration.model_dump(mode="json"),
        "warnings": [*warnings, *absence_warnings(schema.peers, peers)] if uses_peers else [],
    }


def _unusable(client: str, what: str) -> RunError:
    return RunError(f"Client {printable(client)}: it sent {what} that are not usable")


def _are_embeddings(rows: Weights, size: int) -> bool:
    if rows.keys() != {"embeddings", "keys"}:
        return False
    embeddings, keys = rows["embeddings"], rows["keys"]
    typed = (embeddings.dtype, keys.dtype, keys.dim()) == (torch.float32, torch.int64, 1)
    shaped = typed and embeddings.shape == (len(keys), size)
    return shaped and is_sorted(keys) and bool(embeddings.isfinite().all())
