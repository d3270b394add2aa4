"""A real Ray cluster on this machine: each node in a network namespace, and no way out of them."""

import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from sarto.processes.supervisor import supervised
from tests.deployment.federations import Network
from tests.processes import environment, loopback_only, wait_until

HEAD = "10.0.0.1"
ADDRESS = f"{HEAD}:6379"
_NEEDS = (
    "ip link add name b type bridge && ip link add name v type veth && "
    "unshare -m mount -t tmpfs none /tmp"
)


def has_namespaces():
    return bool(loopback_only()) and not subprocess.call([*loopback_only(), "sh", "-c", _NEEDS])


class RayCluster:
    """A head with no CPUs for tasks. `head.prefix` runs a command there, and `stack` ends it all."""

    def __init__(self, stack):
        # A short path, for Ray's sockets.
        self.home = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
        stack.callback(shutil.rmtree, self.home, ignore_errors=True)
        (self.home / "ray_bootstrap_config.yaml").write_text("{}\n")
        self.variables = {"HOME": str(self.home), "RAY_TMPDIR": str(self.home), "RAY_ADDRESS": ""}
        self._stack, self._nodes, self._bridge = stack, {}, Network(stack)
        self._bridge.call("ip link add name bridge0 type bridge; ip link set bridge0 up")
        self.head = self._start(HEAD, ["--head", "--include-dashboard=false", "--num-cpus=0"])

    def add_worker(self, hidden=None, **variables):
        """A node of one CPU, on which the folder `hidden` is an empty one. Returns its address."""
        host = f"10.0.0.{len(self._nodes) + 1}"
        hide = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', str(hidden)]
        self._start(
            host, [f"--address={ADDRESS}", "--num-cpus=1"], hide if hidden else [], variables
        )
        return host

    def kill(self, host):
        """SIGKILL to each of the node's processes, by id."""
        self._nodes[host][0].close()

    def runs(self, host):
        """`ray start --block` ends when any of a node's daemons does."""
        return self._nodes[host][1].poll() is None

    def _start(self, host, flags, prefix=(), variables=None):
        network, port = (
            Network(self._stack, [*self._bridge.prefix, "unshare", "-n"]),
            len(self._nodes),
        )
        self._bridge.call(
            f"ip link add name port{port} type veth peer name eth0 netns {network.pid}; "
            f"ip link set port{port} master bridge0 up"
        )
        network.call(f"ip link set lo up; ip address add {host}/24 dev eth0; ip link set eth0 up")
        command = [
            *network.prefix,
            *prefix,
            *(str(Path(sys.executable).with_name("ray")), "start", "--block", *flags),
            *(f"--node-ip-address={host}", "--num-gpus=0", "--object-store-memory=1000000000"),
            f"--temp-dir={self.home / str(port)}",
        ]
        variables = environment(
            RAY_USAGE_STATS_ENABLED="0",
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1",
            PYTHONUNBUFFERED="1",
            **self.variables,
            **variables or {},
        )
        life, log = self._stack.enter_context(ExitStack()), self.home / f"{host}.log"
        node = life.enter_context(supervised(command, variables, log))
        self._nodes[host] = life, node
        # One at a time: Ray gives a node 30 s to start, however busy the machine is.
        wait_until(
            lambda: "--block" in log.read_text() or node.poll() is not None, f"Ray on {host}"
        )
        assert node.poll() is None, log.read_text()
        return network
