"""Puts each site of a federation in a network namespace of its own, behind a slow and lossy link."""

import subprocess
import sys
from pathlib import Path

from tests.deployment.federations import Network
from tests.processes import SARTO, loopback_only


def are_possible():
    probe = [*loopback_only(), "ip", "tuntap", "add", "probe", "mode", "tun"]
    return bool(loopback_only()) and subprocess.call(probe, stderr=subprocess.DEVNULL) == 0


class BadLink:
    """By default a round trip takes 150 ms, 1% of packets are lost, and each way has 5 Mbit/s."""

    def __init__(self, fed, number, *, ms=150, loss=0.01, mbit=5, congestion="cubic"):
        self._fed, self._server = fed, f"10.9.{number}.1"
        self._site = Network(fed.stack, [*fed.network.prefix, "unshare", "-n"])
        near, far, site = f"near{number}", f"far{number}", f"10.9.{number}.2"
        script = [
            sys.executable,
            Path(__file__).with_name("relay.py"),
            near,
            far,
            ms / 2,
            loss,
            mbit,
        ]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        command = [*fed.network.prefix, *map(str, script)]
        self._relay = fed.stack.enter_context(subprocess.Popen(command, **pipes))
        self._relay.stdout.readline()
        fed.network.call(f"ip link set {far} netns {self._site.pid}")
        for network, name, own, other in (
            (fed.network, near, self._server, site),
            (self._site, far, site, self._server),
        ):
            network.call(
                f"ip address add {own}/32 dev {name}; ip link set {name} up; "
                f"ip route add {other} dev {name} congctl {congestion}"
            )

    def join(self, name, *flags, data="digits"):
        inside = ["nsenter", f"--target={self._site.pid}", "-n", *SARTO]
        return self._fed.join(name, "--server", self._server, *flags, data=data, program=inside)

    def order(self, word):
        """Returns the bytes that have gone down to the site, and up."""
        print(word, file=self._relay.stdin, flush=True)
        return tuple(map(int, self._relay.stdout.readline().split()))
