"""An installed sarto runs from any folder. The dependencies are those already here."""

import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.processes import copy_checkout

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("route", "workers"), [("wheel", 2), ("git", 1)])
def test_an_installed_copy_runs_from_another_folder(route, workers, tmp_path):
    def call(*command, cwd=tmp_path):
        clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return subprocess.check_output(command, cwd=cwd, env=clean, text=True)

    clone = copy_checkout(tmp_path / "clone")
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    python = tmp_path / "env" / "bin" / "python"
    packages = call(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    # A folder that a .pth file names is searched last, and its own .pth files are not read.
    (tmp_path / packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = "-q", "--no-deps", "--no-index", "--no-build-isolation"
    if route == "wheel":
        call(python, "-m", "pip", "wheel", *offline, "-w", "dist", clone)
        (package,) = (tmp_path / "dist").iterdir()
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
            call("git", *arguments, cwd=clone)
        package = f"git+file://{clone}"
    call(python, "-m", "pip", "install", *offline, "--ignore-installed", package)
    shutil.rmtree(clone)
    assert call(python, "-c", "from sarto_core.config.groups import CONF; print(CONF)").startswith(
        packages
    )
    small = "rounds=1", "data.limit=200", "partition.clients=2", f"engine.workers={workers}"
    assert "Run folder:" in call(python.with_name("sarto"), "run", *small)
