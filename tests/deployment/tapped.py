"""Runs `sarto`, and appends each reply that it hands to gRPC to the file in the first argument."""

import pickle
import sys
from pathlib import Path

from sarto.cli import main
from sarto.flower.fleet import Fleet

wire, send = Path(sys.argv.pop(1)), Fleet.send


def tapped(fleet, node, reply):
    content = reply.content
    payload = content["payload"]["bundle"].data if "payload" in content else None
    with wire.open("ab") as file:
        pickle.dump((reply.metadata.message_type, dict(content["header"]), payload), file)
    send(fleet, node, reply)


Fleet.send = tapped
main()
