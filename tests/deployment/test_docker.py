"""The compose files. No Docker engine is needed: their commands run as processes."""

import json
import re
import shlex
import shutil
import subprocess
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from sarto.deploy.membership import initialise
from sarto_core import __version__
from sarto_core.runs.folder import RunFolder
from tests.deployment.federations import PATIENT, Process, bridged
from tests.processes import ROOT, SARTO, assert_same_scores, loopback_only, wait_until

DOCKER = ROOT / "docker"


def with_defaults(text):
    return re.sub(r"\$\{\w+:-(.*?)}", r"\1", text)


class Containers:
    """Each service has a network namespace on one bridge, and sees its volumes by their paths."""

    def __init__(self, file, root, stack):
        self.services = yaml.safe_load(file.read_text())["services"]
        self._file, self._root, self._stack, self._logs = file, root, stack, count()
        self._networks = bridged(self.services, stack)
        hosts = [f"10.0.0.{number} {name}\n" for number, name in enumerate(self.services, 1)]
        (root / "hosts").write_text("127.0.0.1 localhost\n" + "".join(hosts))

    def mounts(self, service):
        found = {}
        for volume in self.services[service]["volumes"]:
            if isinstance(volume, str):
                volume = dict(zip(("source", "target"), volume.split(":"), strict=True))
            if volume.get("type") == "bind":
                place = self._file.parent / with_defaults(volume["source"])
            else:
                place = self._root / "volumes" / volume["source"]
                place.mkdir(parents=True, exist_ok=True)
            found[volume["target"]] = place
        return found

    def start(self, service, command=None):
        mounts = self.mounts(service)
        paths = "|".join(map(re.escape, mounts))
        command = [
            re.sub(
                rf"(?<![\w.])({paths})", lambda found: str(mounts[found[0]]), with_defaults(part)
            )
            for part in command or self.services[service]["command"]
        ]
        command = [*SARTO, *command[1:]] if command[0] == "sarto" else command
        named = ["unshare", "-m", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"']
        whole = [*self._networks[service].prefix, *named, self._root / "hosts", *command]
        log = self._root / f"{service}{next(self._logs)}.log"
        process = Process(whole, log, mounts.get("/work", self._root))
        self._stack.callback(process.stop)
        return process

    def healthy(self, service):
        kind, *command = self.services[service]["healthcheck"]["test"]
        assert kind == "CMD"
        return self.start(service, command).wait() == 0

    def up(self):
        assert not any(self.healthy(name) for name in self.services)
        self.processes = started = {name: self.start(name) for name in self.services}
        for name, process in started.items():
            process.await_text("Listening" if name == "server" else "Connected")
            wait_until(lambda name=name: self.healthy(name), f"{name} to be healthy")

    def train(self, *extra):
        """By the command in the file's own heading."""
        heading = self._file.read_text().replace("\\\n#", "")
        command = shlex.split(re.search(r"exec server\s+(sarto run .*)", heading)[1])
        self.start("server", [*command, *PATIENT, *extra, "out=/work/run"]).ends_with(0)
        return RunFolder(self.mounts("server")["/work"] / "run").results()


@pytest.fixture
def containers(tmp_path):
    needs = "ip link add name b type bridge && ip link add name v type veth && unshare -m true"
    if not loopback_only() or subprocess.call([*loopback_only(), "sh", "-c", needs]):
        pytest.skip("needs network and mount namespaces, bridges and veth")
    with ExitStack() as stack:
        yield lambda file: Containers(file, tmp_path, stack)


def write_sites(folder):
    folder.mkdir()
    random = np.random.default_rng(0)
    for name in (names := ("north", "south", "St Mary's")):
        x = random.normal(size=80)
        rows = pd.DataFrame({"x": x, "y": x > random.normal(size=80)})
        rows.to_csv(folder / f"{name}.csv", index=False)
    return names


@pytest.mark.slow
def test_a_written_compose_file_trains_the_users_clients(containers, tmp_path, train):
    names = write_sites(tmp_path / "data")
    folder = initialise(tmp_path / "fed", "fl.example.org", 8443, names)
    started = containers(folder.compose_file)
    started.up()
    local = train("data=table", f"data.path={tmp_path / 'data'}", "data.target=y", "rounds=2")
    deployed = started.train("rounds=2")
    assert deployed["secure"]
    assert_same_scores(deployed, local.results)
    loaded = Path(f"/proc/{started.processes['client-north'].pid}/maps").read_text()
    assert "/pyarrow/" in loaded
    assert not re.findall("/(torch|ray|matplotlib)/", loaded)


def resolved(*files):
    if not shutil.which("docker-compose"):
        pytest.skip("docker-compose is not installed")
    flags = [part for file in files for part in ("-f", file)]
    command = ["docker-compose", *flags, "config", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert not done.stderr
    return json.loads(done.stdout)["services"]


def test_compose_accepts_the_trial_file_and_its_gpu_override():
    services = resolved(DOCKER / "compose.yaml", DOCKER / "compose.gpu.yaml")
    assert {service["image"] for service in services.values()} == {f"sarto:{__version__}-cuda"}
    assert services["init"]["build"]["context"] == str(ROOT)
    assert services["init"]["build"]["args"] == {"KIND": "gpu"}
    on_gpus = [name for name, service in services.items() if "nvidia" in json.dumps(service)]
    assert on_gpus == ["client-0", "client-1", "client-2"]


def test_compose_accepts_a_written_file_whatever_the_names(tmp_path):
    names = ["Zürich West", "cost$HOME", "no", "007", "a#b"]
    folder = initialise(tmp_path / "fed", "fl.example.org", 443, names)
    services = resolved(folder.compose_file)
    assert services.pop("server")["ports"][0]["published"] == "443"
    # `config` prints a dollar sign as it must be written.
    kits = {service["volumes"][0]["source"].replace("$$", "$") for service in services.values()}
    assert kits == {str(folder.kit(name)) for name in names}


def test_the_image_has_this_version_and_no_root_user():
    for file in ("Dockerfile", "compose.yaml", "compose.gpu.yaml"):
        assert set(re.findall(r"sarto:([\d.]+)", (DOCKER / file).read_text())) == {__version__}
    assert re.findall(r"(?m)^USER (.*)", (DOCKER / "Dockerfile").read_text()) == ["1000"]
