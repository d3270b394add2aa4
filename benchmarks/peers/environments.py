"""Each peer's own virtual environment, and a way to run a program that cannot call home."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from importlib import metadata
from pathlib import Path

from sarto.flower import launch
from sarto.processes.supervisor import supervised
from sarto_core.storage import cache_folder
from sarto_core.telemetry import TELEMETRY_OFF

PINS = {
    "flower": "flwr[simulation]==1.39.0",
    "fluke": "fluke-fl==0.8.1",
    "pfl": "pfl[pytorch]==0.6.0",
}
_OFFLINE = {
    **TELEMETRY_OFF,
    "WANDB_MODE": "disabled",
    "CLEARML_OFFLINE_MODE": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "PFL_PYTORCH_DEVICE": "cpu",
    "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
}


@cache
def python_of(peer: str) -> Path:
    """Installs the peer on first use, beside the torch that sarto has."""
    folder, wanted = cache_folder() / "peers" / peer, [PINS[peer], *_our_torch()]
    python, record = folder / "bin" / "python", folder / "installed.txt"
    if not record.exists() or record.read_text().split() != wanted:
        print(f"Installing {' '.join(wanted)} in {folder}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        install = [python, "-I", "-m", "pip", "install", "--quiet", "--no-compile", *wanted]
        subprocess.run(install, check=True)
        record.write_text("\n".join(wanted))
    return python


def _our_torch() -> list[str]:
    # A build's label, such as +cpu, is not on PyPI.
    names = [name for name in ("torch", "torchvision") if any(metadata.distributions(name=name))]
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]


@cache
def loopback_only() -> list[str]:
    prefix = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if shutil.which("unshare") and subprocess.call([*prefix, "true"]) == 0:
        return prefix
    print("No network namespace here: only their switches keep the peers offline.", file=sys.stderr)
    return []


def run_offline(python: Path, arguments: Sequence[str], extra: Mapping[str, str], log: Path) -> int:
    """The exit status. Whatever it has started, such as a SuperLink, ends with it."""
    # Ray's sockets need a short path.
    home = Path(tempfile.mkdtemp(dir="/tmp"))
    variables = launch.environment(home) | _OFFLINE | dict(extra)
    variables["PATH"] = os.pathsep.join([str(python.parent), os.environ["PATH"]])
    if python != Path(sys.executable):
        # A peer sees only its own packages, and compiles each of them once.
        for name in ("PYTHONPATH", "PYTHONDONTWRITEBYTECODE"):
            variables.pop(name, None)
    command = [*loopback_only(), str(python), *arguments]
    with supervised(command, variables, log, scratch=home) as process:
        return process.wait()
