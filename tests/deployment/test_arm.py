"""An emulated aarch64 device, which systemd starts from the project's unit, among x86 sites."""

import re
import shutil
import sys
import uuid

import pytest

from tests.deployment.container_engine import LIMITS, Engine, output_of
from tests.deployment.federations import federation
from tests.deployment.test_docker import write_sites
from tests.processes import ROOT, assert_same_scores
from tools.install import requirements

pytestmark = [pytest.mark.slow, pytest.mark.exhaustive]
PLATFORMS = "--platform=manylinux_2_28_aarch64", "--platform=manylinux2014_aarch64"
TORCH = "torch==2.10.0"  # later builds for aarch64 bring CUDA along
PROGRAM = """#!/bin/sh
export PYTHONHOME=/opt/sarto/root/usr PYTHONPATH=/opt/sarto/packages:/opt/source
exec /opt/sarto/qemu-aarch64-static -L /opt/sarto/root $PYTHONHOME/bin/python3.11 -m sarto "$@"
"""
# The steps of docs/edge-devices.md, and then the boot.
SET_UP = """
useradd --system sarto
install -D -o sarto -m 600 /given/kit.zip /etc/sarto/kit.zip
install -D -o sarto -m 600 /given/data.csv /srv/sarto/data.csv
cp /opt/source/docker/sarto-join.service /etc/systemd/system/
exec /lib/systemd/systemd --unit=sarto-join.service
"""


def install_for_arm(to):
    """Debian's Python and the pinned packages for aarch64, and QEMU to run them."""
    if (to / "bin" / "sarto").exists():
        return to
    shutil.rmtree(to, ignore_errors=True)
    (to / "bin").mkdir(parents=True)
    extract = "--variant=extract", "--arch=arm64", "--skip=check/qemu"
    output_of(
        "mmdebstrap", *extract, "--include=python3,libstdc++6,libgomp1", "bookworm", to / "root"
    )
    output_of("apt-get", "download", "qemu-user-static", cwd=to)
    output_of("dpkg-deb", "--extract", *to.glob("*.deb"), to / "qemu")
    (to / "qemu/usr/bin/qemu-aarch64-static").rename(to / "qemu-aarch64-static")
    shutil.rmtree(to / "qemu")
    pins = re.sub(r"(?m)^torch==.*", "", (ROOT / "constraints.txt").read_text())
    (to / "pins.txt").write_text(pins)
    pip, target = (sys.executable, "-m", "pip"), ("--target", to / "packages", *PLATFORMS)
    output_of(
        *pip, "wheel", "-c", to / "pins.txt", "-w", to, "antlr4-python3-runtime"
    )  # it has none
    wheels = "install", *target, "--only-binary=:all:", "-c", to / "pins.txt", "--find-links", to
    output_of(*pip, *wheels, *requirements("tables"), "sympy", "networkx", "fsspec")
    # Pip would judge torch's need of CUDA by this machine's processor.
    output_of(*pip, *wheels, "--no-deps", "--upgrade", TORCH)
    (to / "bin" / "sarto").write_text(PROGRAM)
    (to / "bin" / "sarto").chmod(0o755)
    return to


def test_it_trains_trees_and_a_network_under_masks_within_the_units_limits(tmp_path, train):
    engine, device = Engine(tmp_path / "images"), f"device-{uuid.uuid4().hex[:8]}"
    image, installed = engine.base("systemd", "systemd"), install_for_arm(engine.home / "arm")
    *others, name = names = write_sites(data := tmp_path / "data")
    with federation(tmp_path, names) as fed:
        fed.serve()
        for other in others:
            fed.join(other, "data.target=y", data=data / f"{other}.csv")
        mounts = {installed: "/opt/sarto", ROOT: "/opt/source"}
        mounts |= {fed.folder.kit(name): "/given/kit.zip", data / f"{name}.csv": "/given/data.csv"}
        engine.podman(
            *("run", "--detach", "--name", device, "--pull=never", *LIMITS, "--memory=1500m"),
            # Systemd needs this right to set up the unit's sandbox.
            *(
                "--systemd=always",
                "--cap-add=SYS_ADMIN",
                f"--network=ns:/proc/{fed.network.pid}/ns/net",
            ),
            *(f"--volume={source}:{target}:ro" for source, target in mounts.items()),
            *(image, "sh", "-ec", SET_UP),
        )
        fed.stack.callback(engine.podman, "rm", "--force", "--time=10", device)
        fed.await_online(names)

        settings, results = ("data=table", "data.target=y", "rounds=2"), {}
        for out, more in {"trees": (), "network": ("model=mlp",)}.items():
            process, folder = fed.run(out, *settings, *more)
            process.ends_with(0)
            results[out] = folder.results()
            assert results[out]["secure"]

        shown = engine.podman("exec", device, "systemctl", "show", "sarto-join")
        unit = dict(line.split("=", 1) for line in shown.splitlines())
        assert (unit["ActiveState"], unit["NRestarts"]) == ("active", "0")
        status, mounted, loaded = (
            engine.podman("exec", "--privileged", device, "cat", f"/proc/{unit['MainPID']}/{file}")
            for file in ("status", "mounts", "maps")
        )
        assert re.search(r"CapBnd:\s+0+\n.*NoNewPrivs:\s+1", status, re.DOTALL)
        assert re.search(r"(?m)^\S+ / \S+ ro,", mounted)
        assert "_multiarray_umath.cpython-311-aarch64-linux-gnu.so" in loaded

    local = *settings, f"data.path={data}"
    assert_same_scores(results["trees"], train(*local).results)
    expected = train(*local, "model=mlp").results["clients"][name]["test"]["federated"]
    assert results["network"]["clients"][name]["test"]["federated"] == pytest.approx(
        expected, abs=1e-4
    )
