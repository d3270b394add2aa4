"""Real federations for tests: the `sarto` commands as processes, in a network of their own."""

import json
import shlex
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

import sarto
from sarto.deploy.status import server_status
from sarto.flower.launch import free_port
from sarto_core.runs.deployment import DeploymentFolder
from sarto_core.runs.folder import RunFolder
from tests.processes import (
    SARTO,
    as_an_ordinary_user,
    environment,
    heed_ctrl_c,
    loopback_only,
    wait_until,
)

# Longer than any start-up on a loaded machine. No test waits it out.
PATIENT = ("engine.wait=600", "threads=1", "device=cpu")


class Network:
    """A namespace with loopback only, where the system allows one. `prefix` runs a command in it."""

    def __init__(self, stack, maker=None):
        self.prefix, self.pid = [], None
        if maker := maker or loopback_only():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            holder = stack.enter_context(
                subprocess.Popen([*maker, "sh", "-c", "echo; cat"], **pipes)
            )
            holder.stdout.readline()
            self.pid = holder.pid
            self.prefix = ["nsenter", f"--target={self.pid}", "-U", "-n", "--preserve-credentials"]

    def call(self, script):
        subprocess.run([*self.prefix, "sh", "-ec", script], check=True)


def bridged(names, stack):
    """A namespace for each name, on one bridge. The nth has the address 10.0.0.n."""
    bridge, networks = Network(stack), {}
    bridge.call("ip link add name bridge0 type bridge; ip link set bridge0 up")
    for number, name in enumerate(names, 1):
        namespace = networks[name] = Network(stack, [*bridge.prefix, "unshare", "-n"])
        bridge.call(
            f"ip link add name port{number} type veth peer name eth0 netns {namespace.pid}; "
            f"ip link set port{number} master bridge0 up"
        )
        namespace.call(
            f"ip link set lo up; ip address add 10.0.0.{number}/24 dev eth0; ip link set eth0 up"
        )
    return networks


class Process(subprocess.Popen):
    """Its standard output and error go to one file."""

    def __init__(self, command, log, cwd, **variables):
        self.log = log
        with log.open("wb") as output:
            super().__init__(
                [str(part) for part in command],
                cwd=cwd,
                env=environment(**variables),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                preexec_fn=heed_ctrl_c,
            )

    @property
    def output(self):
        return self.log.read_text()

    def ends_with(self, status):
        assert self.wait(timeout=900) == status, self.output
        return self.output

    def await_text(self, text):
        wait_until(lambda: text in self.output or self.poll() is not None, text, 600)
        assert text in self.output, self.output

    def descendant(self, program):
        for child in psutil.Process(self.pid).children(recursive=True):
            with suppress(psutil.Error):
                if any(Path(part).name == program for part in child.cmdline()[:4]):
                    return child
        raise AssertionError(f"no {program} is running")

    def stop(self):
        self.kill()
        self.wait()


class Federation:
    def __init__(self, root, stack, names):
        self.root, self.stack, self.network = root, stack, Network(stack)
        self.folder, self.port = DeploymentFolder(root / "fed"), free_port()
        self.server, self.clients, self._started = None, {}, iter(range(10**6))
        if names is not None:  # else the folder is there already
            where = ("--host", "127.0.0.1", "--port", self.port)
            self.sarto("deploy", "init", "fed", *where, "--clients", ",".join(names)).ends_with(0)

    def start(self, *command, **variables):
        log = self.root / f"process{next(self._started)}.log"
        process = Process([*self.network.prefix, *command], log, self.root, **variables)
        self.stack.callback(process.stop)
        return process

    def sarto(self, *arguments, **variables):
        return self.start(*SARTO, *arguments, **variables)

    def serve(self, *flags):
        self.server = self.start(*as_an_ordinary_user(), *SARTO, "serve", "fed", *flags)
        self.server.await_text("Listening")

    def join(self, name, *flags, data="digits", program=SARTO):
        place = ("--data", data, "--dir", self.site(name))
        self.clients[name] = self.start(*program, "join", self.folder.kit(name), *place, *flags)
        return self.clients[name]

    def join_all(self, names, data="digits", **variables):
        """As forks of one process, and returns once they are online."""
        script = Path(__file__).with_name("forked.py")
        forks = self.start(sys.executable, script, "fed", "sites", data, *names, **variables)
        self.await_online(names)
        return forks

    def approve_everything(self):
        """From now on, each site's operator approves whatever study comes."""
        over = threading.Event()

        def approve():
            while not over.wait(0.3):
                for flags in self.root.glob("sites/*/site.json"):
                    sarto.approve(flags.parent, yes=True)

        threading.Thread(target=approve, daemon=True).start()
        self.stack.callback(over.set)

    def site(self, name):
        return self.root / "sites" / name

    def sent(self, name):
        return [json.loads(line) for line in (self.site(name) / "sent.jsonl").open()]

    def online(self):
        status, keys = server_status(self.folder), self.folder.registry().clients
        return {name for name, key in keys.items() if status and status.nodes.get(key)}

    def await_online(self, names):
        wait_until(lambda: self.online() == set(names), f"exactly {names} to be online", 600)

    def run(self, out, *overrides):
        engine = ("engine=deployment", "engine.dir=fed")
        process = self.sarto("run", *engine, *PATIENT, f"out={out}", *overrides)
        return process, RunFolder(self.root / out)

    def run_in_turn(self, runs):
        """One process for all of `runs`, which has the overrides for each `out`."""
        app = self.root / f"app{next(self._started)}"
        app.mkdir()
        stock = (self.folder.path / "app" / "pyproject.toml").read_text()
        (app / "pyproject.toml").write_text(
            stock.replace("server_app.app:", "tests.deployment.several_runs:")
        )
        folders = {out: RunFolder(self.root / out) for out in runs}
        listed = [shlex.join([*PATIENT, *runs[out], f"out={folders[out].path}"]) for out in runs]
        (app / "runs.json").write_text(json.dumps(listed))
        flags = "--stream", "--run-config", f'overrides="{app / "runs.json"}"'
        return self.start(
            "flwr", "run", app, *flags, FLWR_HOME=str(self.folder.flower_home)
        ), folders


@contextmanager
def federation(root, names):
    with ExitStack() as stack:
        yield Federation(root, stack, names)


def finished(process, folder):
    """The results of one of the runs of `run_in_turn`."""
    said = process.ends_with(0)
    assert folder.results_file.exists(), said
    assert folder.results()["status"] == "finished", folder.results()
    return folder.results()


def await_round(process, folder, wanted=lambda record: True):
    """The first round from now on that is `wanted`."""
    done = len(folder.history())

    def found():
        ended = process.poll() is not None
        record = next(filter(wanted, folder.history()[done:]), None)
        assert record or not ended, process.output
        return record

    return wait_until(found, "a round", 600)
