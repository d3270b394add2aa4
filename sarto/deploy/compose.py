"""Writes a compose file that runs a federation's server and clients on one machine."""

import os
from typing import Any

import yaml

from sarto.deploy.addresses import is_loopback
from sarto.deploy.kit import Kit
from sarto_core import __version__
from sarto_core.names import file_name, in_name_order
from sarto_core.runs.deployment import DeploymentFolder, Registry
from sarto_core.storage import write_text

_HEADING = """\
# The server and every client of this federation, on one machine. Client NAME reads NAME.csv in the
# folder that SARTO_DATA names, and approves the study that predicts SARTO_TARGET, which is y unless
# set. For any other study: docker compose exec client-NAME sarto approve --dir /site
# Build the image first, in a clone of sarto:
#     docker build -f docker/Dockerfile -t sarto:{version} .
#     SARTO_DATA=/path/to/files docker compose up -d --wait
#     docker compose exec server sarto run engine=deployment engine.dir=/fed data=table data.target=y
# For the server alone: docker compose up -d --wait server
# `sarto deploy add` and `revoke` write this file again. Put your changes in compose.override.yaml.
"""


def write_compose_file(folder: DeploymentFolder, registry: Registry) -> None:
    """Write the compose file of a deployment folder."""
    port = registry.port
    server = _service(
        ["sarto", "serve", "/fed", "--listen", "0.0.0.0"],
        [_bind(".", "/fed", read_only=False), "runs:/work"],
        ["sarto", "deploy", "status", "/fed", "--check"],
    )
    published = "127.0.0.1:" if is_loopback(registry.host) else ""
    services = {"server": server | {"ports": [f"{published}{port}:{port}"]}}
    volumes: dict[str, Any] = {"runs": {}}
    for name in in_name_order(registry.clients):
        if not folder.kit(name).exists() or Kit.load(folder.kit(name)).key is None:
            continue  # it runs at its own site
        service, literal = f"client-{file_name(name)}", name.replace("$", "$$")
        data = ["--data", "/data.csv", "--dir", "/site", "data.target=${SARTO_TARGET:-y}"]
        services[service] = _service(
            ["sarto", "join", "/kit.zip", "--server", f"server:{port}", *data],
            [
                _bind(f"./kits/{literal}.zip", "/kit.zip"),
                _bind(f"${{SARTO_DATA:-../data}}/{literal}.csv", "/data.csv"),
                f"{service}:/site",
            ],
            ["sh", "-c", "find /site/online -mmin -1 | grep -q ."],
        )
        volumes[service] = {}
    content = yaml.safe_dump(
        {"services": services, "volumes": volumes},
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=100,
    )
    write_text(folder.compose_file, _HEADING.format(version=__version__) + content)


def _service(command: list[str], volumes: list[Any], health: list[str]) -> dict[str, Any]:
    return {
        "image": f"sarto:{__version__}",
        "pull_policy": "never",
        # Only their owner can read the keys.
        "user": f"{os.getuid()}:{os.getgid()}",
        "command": command,
        "volumes": volumes,
        "healthcheck": {"test": ["CMD", *health], "interval": "10s", "start_period": "120s"},
        "restart": "unless-stopped",
        "init": True,
        "cap_drop": ["ALL"],
    }


def _bind(source: str, target: str, *, read_only: bool = True) -> dict[str, Any]:
    return {"type": "bind", "source": source, "target": target, "read_only": read_only}
