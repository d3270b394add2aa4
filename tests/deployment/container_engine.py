"""Builds images with buildah and runs them with podman, with no daemon and no image registry.

The base is bootstrapped from Debian's packages. SARTO_TEST_IMAGES may name a folder that keeps the
images between runs.
"""

import json
import os
import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from tests.processes import ROOT

PROGRAMS = "buildah", "podman", "runc", "catatonit", "mmdebstrap"
TRUSTED = "/etc/ssl/certs/ca-certificates.crt"
# Podman's own limits are above what some hosts allow.
LIMITS = "--ulimit", "nofile=1024:1024", "--ulimit", "nproc=4096:4096"


def output_of(*command, **options):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout.strip()


def local_wheels(pattern):
    """Those in the folders that pip is told to look in."""
    folders = os.environ.get("PIP_FIND_LINKS", "").split()
    return [wheel for folder in folders for wheel in sorted(Path(folder).glob(pattern))]


class Engine:
    def __init__(self, scratch):
        if missing := [program for program in PROGRAMS if not shutil.which(program)]:
            pytest.skip(f"needs {', '.join(missing)}")
        if os.geteuid():
            pytest.skip("needs root, to bootstrap a base image")
        self.home = Path(os.environ.get("SARTO_TEST_IMAGES", scratch))
        self.home.mkdir(parents=True, exist_ok=True)
        self._storage = "--root", self.home / "root", "--runroot", self.home / "run"
        self._storage += "--storage-driver", "overlay"
        plain = "--cgroup-manager", "cgroupfs", "--events-backend", "none", "--runtime", "runc"
        self.podman_command = [*map(str, ["podman", *self._storage, *plain])]

    def buildah(self, *arguments):
        return output_of("buildah", *self._storage, *arguments)

    def podman(self, *arguments):
        return output_of(*self.podman_command, *arguments)

    def inspect(self, name):
        return json.loads(self.podman("inspect", name))[0]

    def base(self, name="base", packages="python3,python3-venv,ca-certificates"):
        """Debian with Python. It trusts what this machine does, in case pip goes through a mirror."""
        if f"localhost/{name} " not in self.buildah("images"):
            archive = self.home / f"{name}.tar"
            output_of("mmdebstrap", "--variant=apt", f"--include={packages}", "bookworm", archive)
            made = self.buildah("from", "scratch")
            self.buildah("add", made, archive, "/")
            self.buildah("copy", made, ssl.get_default_verify_paths().cafile or TRUSTED, TRUSTED)
            self.buildah("config", "--env", f"PIP_CERT={TRUSTED}", made)
            self.buildah("commit", "--rm", made, name)
            archive.unlink()
        return f"localhost/{name}"

    def build(self, tag, kind, context=ROOT):
        """Returns the build's log. A CPU wheel of torch on this machine stands in for PyTorch's index."""
        arguments = {"BASE": self.base(), "KIND": kind}
        flags = ["--layers", "--isolation", "chroot", "--pull-never", "--tag", tag]
        if kind == "cpu" and (wheels := local_wheels("torch-*+cpu-*.whl")):
            flags += ["--volume", f"{wheels[-1].parent}:/wheels:ro"]
            arguments["TORCH"] = f"/wheels/{wheels[-1].name}"
        flags += [f"--build-arg={key}={value}" for key, value in arguments.items()]
        return self.buildah("bud", *flags, "--file", context / "docker" / "Dockerfile", context)
