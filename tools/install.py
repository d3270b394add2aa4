"""Installs this clone of sarto in a virtual environment, with the versions in constraints.txt.

    python3 tools/install.py FOLDER tables   a site that fits glm, trees and stack, and no network
    python3 tools/install.py FOLDER cpu      everything, with torch from PyTorch's index of CPU builds
    python3 tools/install.py FOLDER gpu      everything, with PyPI's torch, which brings CUDA along

With `--only dependencies` and then `--only sarto`, an image keeps the first as a layer.
"""

import argparse
import re
import shutil
import subprocess
import tempfile
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CPU_INDEX = "https://download.pytorch.org/whl/cpu"
FOR_NETWORKS = "torch", "opacus"
FOR_SERVERS = "uv", "sqlalchemy", "alembic", "fastapi", "uvloop", "prompt-toolkit"
"""Flower asks for these, and only its SuperLink and its commands load them."""
UNUSED = (
    *(f"{package}/**/tests" for package in ("numba", "pandas", "pyarrow", "scipy", "sklearn")),
    *(
        "pyarrow/include",
        "pyarrow/src",
        *(f"pyarrow/*{part}*" for part in ("flight", "azure", "gcs", "_s3")),
    ),
)


def requirements(kind: str) -> list[str]:
    """List what sarto depends on."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    return [line for line in listed if kind != "tables" or not line.startswith(FOR_NETWORKS)]


def install_dependencies(folder: Path, kind: str, torch: str | None) -> None:
    """Make the environment. `torch` is a wheel or a requirement, in place of the pinned build."""
    venv.create(folder, with_pip=True, symlinks=True)
    pins = (ROOT / "constraints.txt").read_text()
    if kind == "cpu" and not torch:
        pip(
            folder,
            "install",
            "--no-deps",
            "--index-url",
            CPU_INDEX,
            *re.findall(r"(?m)^torch==.*", pins),
        )
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as constraints:
        constraints.write(re.sub(r"(?m)^torch==.*", "", pins) if torch else pins)
        constraints.flush()
        pip(folder, "install", "-c", constraints.name, *requirements(kind), *filter(None, [torch]))
    if kind == "tables":
        pip(folder, "uninstall", "--yes", *FOR_SERVERS)
        for pattern in UNUSED:
            for path in sorted(folder.glob(f"lib/python*/site-packages/{pattern}"), reverse=True):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def pip(folder: Path, *arguments: str) -> None:
    """Run the environment's pip, and stop if it fails."""
    if status := subprocess.call([folder / "bin" / "python", "-m", "pip", *arguments]):
        raise SystemExit(status)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("kind", choices=["tables", "cpu", "gpu"])
    parser.add_argument("--only", choices=["dependencies", "sarto"])
    parser.add_argument("--torch", help="a wheel or a requirement, such as a Jetson's own build")
    given = parser.parse_args()
    if given.kind == "tables" and given.torch:
        parser.error("an install for tables has no torch. Leave --torch out, or choose cpu.")
    if given.kind == "tables" and any(given.folder.glob("lib/python*/site-packages/torch")):
        parser.error(
            f"{given.folder} has a whole install, which this would cut. Give a new folder."
        )
    if given.only != "sarto":
        install_dependencies(given.folder, given.kind, given.torch)
    if given.only != "dependencies":
        pip(given.folder, "install", "--no-deps", str(ROOT))
