"""An installed sarto runs from any folder."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from tests.processes import ROOT, copy_checkout, loopback_only

pytestmark = pytest.mark.slow


def caller(folder):
    clean = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return lambda *command: subprocess.check_output(command, cwd=folder, env=clean, text=True)


def install(route, folder, *flags):
    """Into `folder`/env, from a copy of the checkout that is then deleted."""
    call, clone = caller(folder), copy_checkout(folder / "clone")
    pip = folder / "env" / "bin" / "python", "-m", "pip"
    if route == "wheel":
        call(*pip, "wheel", "-q", "--no-deps", *flags, "-w", "dist", clone)
        (package,) = (folder / "dist").iterdir()
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
        for arguments in (["init", "-q"], ["add", "."], [*identity, "commit", "-qm", "Copy"]):
            call("git", "-C", clone, *arguments)
        package = f"git+file://{clone}"
    call(*pip, "install", "-q", *flags, "--ignore-installed", package)
    shutil.rmtree(clone)


@pytest.mark.parametrize(("route", "workers"), [("wheel", 2), ("git", 1)])
def test_an_installed_copy_runs_beside_the_dependencies_that_are_here(route, workers, tmp_path):
    call, python = caller(tmp_path), tmp_path / "env" / "bin" / "python"
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    packages = call(python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))").strip()
    # A folder that a .pth file names is searched last, and its own .pth files are not read.
    (tmp_path / packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    install(route, tmp_path, "--no-deps", "--no-index", "--no-build-isolation")
    found = call(python, "-c", "from sarto_core.config.groups import CONF; print(CONF)")
    assert found.startswith(packages)
    small = "rounds=1", "data.limit=200", "partition.clients=2", f"engine.workers={workers}"
    assert "Run folder:" in call(python.with_name("sarto"), "run", *small)


@pytest.mark.exhaustive
@pytest.mark.parametrize(("route", "python"), [("git", "python3.11"), ("wheel", "python3.13")])
def test_a_fresh_install_trains_and_predicts(route, python, tmp_path):
    if not shutil.which(python) or subprocess.call([python, "-c", ""]):
        pytest.skip(f"needs {python}")
    call, sarto = caller(tmp_path), (*loopback_only(), tmp_path / "env" / "bin" / "sarto")
    call(python, "-m", "venv", "env")
    install(route, tmp_path)
    call("env/bin/python", ROOT / "examples/clinics/make_sites.py")
    call(*sarto, "run", "data=table", "data.path=sites", "data.target=readmitted", "out=clinics")
    predicted = call(*sarto, "predict", "clinics", "--client", "island", "new_patients.csv")
    assert predicted.startswith("prediction,p_no,p_yes")
    call(*sarto, "run", "out=digits")
    summary = json.loads((tmp_path / "digits/results.json").read_text())["summary"]
    assert summary["final"]["accuracy"]["mean"] > 0.9
    shutil.rmtree(tmp_path / "env")  # it takes 6 GB
