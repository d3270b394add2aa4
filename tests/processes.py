"""Real processes for tests: the `sarto` command, and a network that has only loopback."""

import os
import shutil
import signal
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import pytest
from typer.testing import CliRunner

from sarto.cli import app

ROOT = Path(__file__).resolve().parents[1]
START_UP = ROOT / "tests" / "start_up"
SARTO = [sys.executable, "-m", "sarto"]


def environment(**extra):
    """Children import this checkout, and find this environment's programs."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    imports = os.pathsep.join([str(ROOT), str(START_UP)])
    return os.environ | {"PYTHONPATH": imports, "PATH": path} | extra


def sarto_command(*arguments, cwd=None, prefix=(), timeout=600, **extra):
    return subprocess.run(
        [*prefix, *SARTO, *map(str, arguments)],
        cwd=cwd,
        env=environment(**extra),
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


def command(*arguments):
    """The standard output of a `sarto` command that runs in this process."""
    done = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout


@cache
def loopback_only():
    """A prefix that runs a command with no way off this machine, where the system allows it."""
    prefix = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    allowed = shutil.which("unshare") and subprocess.call([*prefix, "true"]) == 0
    return prefix if allowed else []


def as_an_ordinary_user():
    """A prefix that drops the rights which root has, also in a namespace that `loopback_only` made."""
    can_drop = shutil.which("setpriv") and loopback_only()
    return ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if can_drop else []


def copy_checkout(to):
    """Without what a developer's own runs and tools have left in it."""
    unwanted = shutil.ignore_patterns(".venv", ".git", ".*_cache", ".hypothesis", "__pycache__")

    def ignore(folder, names):
        outputs = {ROOT: {"runs"}, ROOT / "benchmarks": {"results"}}
        return unwanted(folder, names) | outputs.get(Path(folder), set())

    return shutil.copytree(ROOT, to, ignore=ignore)


def heed_ctrl_c():
    """For `preexec_fn`: a shell's background job ignores Ctrl-C, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def wait_until(condition, what, seconds=180):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, f"gave up waiting for {what}"
        time.sleep(0.02)
    return found


def digests(results):
    return {name: client["digest"] for name, client in results["clients"].items()}


def assert_same_scores(results, expected):
    """Masked sums of doubles differ from plain ones in the last digits, and so do their models."""
    assert list(results["clients"]) == list(expected["clients"])
    for name, client in results["clients"].items():
        assert client["test"].keys() == expected["clients"][name]["test"].keys() != set()
        for role, scores in client["test"].items():
            assert scores == pytest.approx(expected["clients"][name]["test"][role], abs=1e-6)
