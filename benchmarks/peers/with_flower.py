"""Runs `flower_app.py` in Flower's simulation, with `flwr run`. The caller ends its SuperLink.

python with_flower.py FOLDER PORT CORES CORES_FOR_A_CLIENT
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

from task import Task

PROJECT = """\
[project]
name = "stock"
version = "1.0.0"
description = "FedAvg on a workload that sarto has exported"
license = "Apache-2.0"

[tool.flwr.app]
publisher = "sarto"

[tool.flwr.app.components]
serverapp = "flower_app:server"
clientapp = "flower_app:client"

[tool.flwr.app.config]
folder = {folder}
"""
CONNECTION = '[superlink.own]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'


def start_superlink(port: str) -> None:
    """The one that `flwr run` would start writes to SQLite, and is given only 15 s to come up."""
    options = ["--insecure", "--simulation", "--disable-runtime-dependency-installation"]
    daemon = subprocess.Popen(["flower-superlink", *options, "--host", "127.0.0.1", "--port", port])
    give_up = time.monotonic() + 300
    while daemon.poll() is None and time.monotonic() < give_up:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", int(port))) == 0:
                return
        time.sleep(0.2)
    sys.exit("Flower's SuperLink did not start.")


def main(folder: str, port: str, cores: str, each: str) -> None:
    app, home = Path.home() / "stock", Path(os.environ["FLWR_HOME"])
    app.mkdir()
    for name in ("flower_app.py", "task.py"):
        shutil.copy(Path(__file__).with_name(name), app)
    (app / "pyproject.toml").write_text(PROJECT.format(folder=json.dumps(folder)))
    home.mkdir(exist_ok=True)
    (home / "config.toml").write_text(CONNECTION.format(port=port))
    start_superlink(port)
    nodes = (
        f"num-supernodes={len(Task.load(folder).train)} init-args-num-cpus={cores} "
        f"client-resources-num-cpus={each}"
    )
    command = ["flwr", "run", ".", "own", "--stream", "--federation-config", nodes]
    subprocess.run(command, cwd=app, check=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
