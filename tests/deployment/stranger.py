"""Asks a test's own SuperLink for things without its token, and prints each HTTP status."""

import ssl
import sys

import httpx

address, ca = sys.argv[1:]
with httpx.Client(verify=ssl.create_default_context(cafile=ca), trust_env=False) as client:
    for path in ("control/list-nodes", "control/start-run", "runtime/pull-pending-tasks"):
        for token in ({}, {"Authorization": "Bearer"}, {"Authorization": f"Bearer {'0' * 64}"}):
            headers = {"Content-Type": "application/protobuf"} | token
            print(client.post(f"https://{address}/v1/{path}", headers=headers).status_code)
