"""Everything that knows Flower's command lines, ports, files and environment."""

import base64
import json
import os
import secrets
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from platformdirs import user_cache_path

from sarto.processes.supervisor import supervised
from sarto_core import __version__
from sarto_core.errors import RunError, UserError
from sarto_core.runs.deployment import IN_SMALL_PIECES, SERVED, DeploymentFolder
from sarto_core.storage import cache_folder, write_secret, write_text
from sarto_core.waiting import wait_until

LOOPBACK = "127.0.0.1"
TOKEN_VARIABLE = "SARTO_CONTROL_TOKEN"
"""Gives the SuperLink its token, since any user can read a command line."""
FLEET_VARIABLE = "SARTO_FLEET_ADDRESS"
"""Where a deployment's SuperLink serves its nodes, over gRPC."""
_CONNECTION = "sarto"
_START_UP_SECONDS = 120

# A folder with only this file is a valid app: Flower then imports the installed packages.
_APP = f"""\
[project]
name = "sarto"
version = "{__version__}"
description = "Points at the installed sarto"
license = "Apache-2.0"

[tool.flwr.app]
publisher = "sarto"

[tool.flwr.app.components]
serverapp = "server_app.app:app"
clientapp = "client_app.app:app"

[tool.flwr.app.config]
overrides = ""
resume = ""
submission = ""
check = ""
predict = ""
"""


def environment(home: Path, cluster: str | None = None) -> dict[str, str]:
    """Return the environment of Flower's programs, with their files under `home`, a short path.

    `cluster` is the address of a Ray cluster to join. Flower has no flag for that.
    """
    # Ray asks cloud metadata addresses where it runs, unless it finds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    private = {
        "HOME": str(home),
        "FLWR_HOME": str(home / "flwr"),
        "RAY_TMPDIR": str(home),
        "RAY_ADDRESS": cluster or "",
        "SARTO_CACHE": str(cache_folder()),
        "HF_HOME": os.environ.get("HF_HOME", str(user_cache_path("huggingface"))),
        "PYTHONUSERBASE": str(sysconfig.get_config_var("userbase")),
    }
    if not cluster:
        # Else any user of the machine could run code through Ray's ports.
        private |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    elif (token := Path.home() / ".ray" / "auth_token").exists():
        private["RAY_AUTH_TOKEN_PATH"] = os.environ.get("RAY_AUTH_TOKEN_PATH", str(token))
    return _own_programs() | private


def served_environment(folder: DeploymentFolder) -> dict[str, str]:
    """Return the environment of a deployment's SuperLink, and of the `flwr` commands for it."""
    # Else the log gains a line for each of many requests a second.
    quiet = {"FLWR_LOG_LEVEL": "WARNING", "FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.25"}
    places = {"FLWR_HOME": str(folder.flower_home), SERVED: str(folder.path)}
    return quiet | _own_programs() | IN_SMALL_PIECES | places


def _own_programs() -> dict[str, str]:
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        **dict.fromkeys(["NO_PROXY", "no_proxy"], ",".join(filter(None, [direct, LOOPBACK]))),
    }


def write_app(folder: Path) -> Path:
    """Write a Flower app that points at the installed sarto."""
    folder.mkdir(exist_ok=True)
    (folder / "pyproject.toml").write_text(_APP)
    return folder


def free_port() -> int:
    """Return a loopback port that is free now."""
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


@dataclass(frozen=True)
class Control:
    """The `flwr` command, pointed at one SuperLink."""

    home: Path
    environment: Mapping[str, str]

    def submit(self, run_config: Mapping[str, str], federation_config: str = "") -> str:
        """Start sarto's app, and return Flower's id of the run."""
        app = write_app(self.home / "app")
        # From a file, since the flag's own syntax cannot hold every path.
        settings = self.home / "run-config.toml"
        lines = [f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in run_config.items()]
        settings.write_text("".join(lines), encoding="utf-8")
        arguments = ["run", str(app), _CONNECTION, "--run-config", str(settings)]
        if federation_config:
            arguments += ["--federation-config", federation_config]
        return str(self.ask(arguments)["run-id"])

    def status(self, run_id: str) -> tuple[str, str]:
        """Return Flower's status of a run, such as `running` or `finished:failed`, and its details."""
        run = self.ask(["ls", _CONNECTION, "--run-id", run_id])["runs"][0]
        return run["status"], run.get("status-details", "")

    def ask(self, arguments: Sequence[str]) -> dict[str, Any]:
        """Run a `flwr` command, and return its JSON."""
        done = subprocess.run(
            ["flwr", *arguments, "--format", "json"],
            env=self.environment,
            capture_output=True,
            text=True,
            check=False,
            start_new_session=True,
        )
        try:
            reply = json.loads(done.stdout)
        except ValueError:
            reply = {"error-message": (done.stdout + done.stderr).strip()}
        if not reply.get("success"):
            raise RunError(f"`flwr {arguments[0]}` failed: {reply.get('error-message')}")
        return reply


@dataclass(frozen=True)
class SuperLink:
    """A running SuperLink. Its control port is on loopback, and lets in only holders of `token`."""

    address: str
    token: str
    process: subprocess.Popen[bytes]


@contextmanager
def simulation_superlink(
    home: Path, log: Path, cluster: str | None = None
) -> Iterator[tuple[Control, subprocess.Popen[bytes]]]:
    """Run a SuperLink on loopback during the block. It and `home` are gone afterwards."""
    variables = environment(home, cluster)
    with _superlink(["--simulation"], None, variables, log, scratch=home) as superlink:
        yield Control(home, variables), superlink.process


def served_superlink(
    folder: DeploymentFolder, listen: str, *, insecure: bool
) -> AbstractContextManager[SuperLink]:
    """Run a SuperLink that nodes reach at `listen`, during the block.

    Its state is in memory, so no update reaches the disk, and none of a dead run's is delivered.
    """
    flags = []
    if not insecure:
        flags = [
            "--enable-supernode-auth",
            *("--ssl-certfile", str(folder.certificate_file)),
            *("--ssl-keyfile", str(folder.key_file)),
        ]
    write_app(folder.path / "app")
    ca = None if insecure else folder.ca_file
    variables = served_environment(folder) | {FLEET_VARIABLE: listen}
    return _superlink(flags, ca, variables, folder.log_file)


@contextmanager
def _superlink(
    flags: Sequence[str],
    ca: Path | None,
    variables: dict[str, str],
    log: Path,
    scratch: Path | None = None,
) -> Iterator[SuperLink]:
    port, token = free_port(), secrets.token_hex(32)
    address = f"{LOOPBACK}:{port}"
    _write_flower_home(Path(variables["FLWR_HOME"]), address, ca, token)
    command = [
        *(sys.executable, "-P", "-m", "sarto.flower.superlink"),
        "--disable-runtime-dependency-installation",
        *("--host", LOOPBACK, "--port", str(port)),
        *(("--ssl-ca-certfile", str(ca)) if ca else ("--insecure",)),
        *flags,
    ]
    with supervised(command, variables | {TOKEN_VARIABLE: token}, log, scratch) as process:
        _wait_for_port(port, process, log)
        yield SuperLink(address, token, process)


def _write_flower_home(home: Path, address: str, ca: Path | None, token: str) -> None:
    """A new folder, closed to other users, in which `flwr` commands find the server and the token."""
    try:
        home.mkdir(mode=0o700)
    except OSError as error:
        raise UserError(
            f"Cannot make {home} afresh ({error.strerror}). Remove it, and start the server as the "
            f"owner of {home.parent}."
        ) from error
    trust = f"root-certificates = {json.dumps(str(ca), ensure_ascii=False)}"
    write_text(
        home / "config.toml",
        f'[superlink]\ndefault = "{_CONNECTION}"\n\n[superlink.{_CONNECTION}]\n'
        f'address = "{address}"\n{trust if ca else "insecure = true"}\n',
    )
    # What `flwr login` would store. The command wants a refresh token too, and never needs it.
    login = {"authn-type": "oidc", "oidc-access-token": token, "oidc-refresh-token": "unused"}
    stored = {
        f"flower.account-auth.{address}.{key}": base64.b64encode(value.encode()).decode()
        for key, value in login.items()
    }
    write_secret(home / "credentials.yaml", yaml.safe_dump(stored).encode())


def simulated_nodes(nodes: int, workers: int, gpu_share: float) -> str:
    """Return the federation config for `nodes` clients, `workers` of them at a time."""
    return (
        f"num-supernodes={nodes} init-args-num-cpus={workers} client-resources-num-cpus=1 "
        f"client-resources-num-gpus={gpu_share}"
    )


def nodes_on_a_cluster(nodes: int, cpus: int, gpu_share: float) -> str:
    """Return the federation config for workers of this size on a Ray cluster.

    Flower starts as many workers of this size as fit. A Ray that joins refuses `init-args-num-*`.
    """
    return (
        f"num-supernodes={nodes} client-resources-num-cpus={cpus} "
        f"client-resources-num-gpus={gpu_share}"
    )


def messages_at_once() -> int:
    """Return how many messages Flower's simulation can have in work at once.

    Flower feeds each worker from a thread, in a `ThreadPoolExecutor` of the default size.
    """
    return min(32, (os.cpu_count() or 1) + 4)


def _wait_for_port(port: int, daemon: subprocess.Popen[bytes], log: Path) -> None:
    def answers() -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    wait_until(lambda: daemon.poll() is not None or answers(), _START_UP_SECONDS)
    if daemon.poll() is not None or not answers():
        raise RunError(f"Flower's SuperLink did not start. See {log}.")
