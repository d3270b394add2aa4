"""The images, built from docker/Dockerfile, and the compose files' services as real containers."""

import json
import os
import re
import shlex
import signal
import subprocess
import uuid
from contextlib import ExitStack

import pytest
import yaml

from sarto.deploy.membership import initialise
from sarto_core import __version__
from tests.deployment.container_engine import LIMITS, Engine
from tests.deployment.federations import PATIENT, bridged
from tests.deployment.test_docker import DOCKER, with_defaults, write_sites
from tests.processes import assert_same_scores, copy_checkout, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]
FULL, SITE = f"sarto:{__version__}", f"sarto:{__version__}-site"


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    engine = Engine(tmp_path_factory.mktemp("images"))
    engine.build(FULL, "cpu")
    engine.build(SITE, "tables")
    return engine


class Compose:
    """Does what `docker compose` would with a file. The services' network is a bridge of its own."""

    def __init__(self, engine, file, stack, images=None):
        self.services, self._images = yaml.safe_load(file.read_text())["services"], images or {}
        self._engine, self._file, self._stack = engine, file, stack
        self._project, self._networks = uuid.uuid4().hex[:8], bridged(self.services, stack)
        stack.callback(engine.podman, "volume", "prune", "--force")

    def name(self, service):
        return f"{self._project}-{service}"

    def up(self):
        lasting = [name for name, service in self.services.items() if "restart" in service]
        for name in self.services.keys() - lasting:
            self._engine.podman("run", "--rm", *self._arguments(name))
        for name in lasting:
            self._engine.podman("run", "--detach", *self._arguments(name))
            self._stack.callback(self._engine.podman, "rm", "--force", "--time=5", self.name(name))
        for name in lasting:
            self.await_health(name)

    def await_health(self, service):
        check = [*self._engine.podman_command, "healthcheck", "run", self.name(service)]
        wait_until(lambda: subprocess.run(check, capture_output=True).returncode == 0, service)

    def execute(self, service, *command):
        return self._engine.podman("exec", self.name(service), *command)

    def state(self, service):
        return self._engine.inspect(self.name(service))

    def train(self, out, *extra):
        """By the command in the file's own heading."""
        heading = self._file.read_text().replace("\\\n#", "")
        command = shlex.split(re.search(r"exec server\s+(sarto run .*)", heading)[1])
        self.execute("server", *command, *PATIENT, *extra, f"out=/work/{out}")
        return json.loads(self.execute("server", "cat", f"/work/{out}/results.json"))

    def _arguments(self, name):
        service = self.services[name]
        flags = ["--name", self.name(name), "--pull=never", *LIMITS, *["--init"] * service["init"]]
        flags += [f"--network=ns:/proc/{self._networks[name].pid}/ns/net"]
        flags += [f"--add-host={other}:10.0.0.{n}" for n, other in enumerate(self.services, 1)]
        flags += [f"--cap-drop={capability}" for capability in service["cap_drop"]]
        flags += [f"--{key}={service[key]}" for key in ("user", "restart") if key in service]
        flags += [f"--volume={self._mount(volume)}" for volume in service["volumes"]]
        if "healthcheck" in service:  # with no interval, since podman's timers need systemd
            check = shlex.join(service["healthcheck"]["test"][1:])
            flags += [f"--health-cmd={check}", "--health-interval=disable"]
        image = self._images.get(name, service["image"])
        return [*flags, f"localhost/{image}", *map(with_defaults, service["command"])]

    def _mount(self, volume):
        if isinstance(volume, str):
            return f"{self._project}-{volume}"
        if volume["type"] == "bind":
            source = self._file.parent / with_defaults(volume["source"])
        else:  # this podman has no `subpath`
            found = self._engine.podman("volume", "inspect", self.name(volume["source"]))
            source = f"{json.loads(found)[0]['Mountpoint']}/{volume['volume']['subpath']}"
        return f"{source}:{volume['target']}:{'ro' if volume['read_only'] else 'rw'}"


def test_the_trial_federation_trains_and_a_killed_container_comes_back(engine, train):
    with ExitStack() as stack:
        trial = Compose(engine, DOCKER / "compose.yaml", stack)
        trial.up()
        assert {trial.execute(name, "id", "-u") for name in ("server", "client-0")} == {"1000"}
        assert trial.execute("client-0", "ls", "/fed") == ""
        first = trial.train("first", "rounds=3")
        for name in ("server", "client-1"):
            os.kill(trial.state(name)["State"]["Pid"], signal.SIGKILL)
            wait_until(lambda name=name: trial.state(name)["RestartCount"] == 1, "the restart")
            trial.await_health(name)
        trial.execute("server", "sarto", "resume", "/work/first", "rounds=4")
        assert "report.html" in trial.execute("client-1", "sarto", "report", "/site")
        local = "partition.clients=3", "rounds=3", "secure=true"
        inside = "sarto", "run", *local, "threads=1", "device=cpu", "out=/work/local"
        trial.execute("server", *inside)
        same_build = json.loads(trial.execute("server", "cat", "/work/local/results.json"))
    assert first["secure"] and first["clients"] == same_build["clients"]
    for name, client in train(*local).results["clients"].items():  # this may be another torch
        assert first["clients"][name]["test"]["final"] == pytest.approx(
            client["test"]["final"], abs=1e-3
        )


def test_sites_on_the_small_image_get_the_local_engines_models(engine, tmp_path, train):
    names = write_sites(tmp_path / "data")
    folder = initialise(tmp_path / "fed", "fl.example.org", 8443, names)
    clients = yaml.safe_load(folder.compose_file.read_text())["services"].keys() - {"server"}
    with ExitStack() as stack:
        written = Compose(engine, folder.compose_file, stack, dict.fromkeys(clients, SITE))
        written.up()
        deployed = written.train("run", "rounds=2")
        predicted = written.execute("client-north", "sarto", "predict", "/site", "/data.csv")
        with pytest.raises(AssertionError, match="needs torch, and this site has the install for"):
            written.train("network", "algorithm=ditto")
    local = train("data=table", f"data.path={tmp_path / 'data'}", "data.target=y", "rounds=2")
    assert (deployed["algorithm"], deployed["secure"]) == ("stack", True)
    assert_same_scores(deployed, local.results)
    assert len(predicted.splitlines()) == 81


def test_a_change_of_the_code_installs_no_dependency_again(engine, tmp_path):
    changed = copy_checkout(tmp_path / "checkout")
    (changed / "sarto" / "changed.py").write_text("")
    engine.build("changed", "tables", changed)
    old, new = (engine.inspect(f"localhost/{tag}")["RootFS"]["Layers"] for tag in (SITE, "changed"))
    engine.podman("rmi", "localhost/changed")
    assert old[:-2] == new[:-2] and old[-1] != new[-1]
