"""The name under which real sites keep a run. It stays when the run's folder is moved."""

import re
import secrets
import time

from sarto_core.runs.folder import RunFolder
from sarto_core.storage import read_json, write_json

FILE = "sites.json"


def name_at_sites(folder: RunFolder) -> str:
    """Made at the first call. Names sort by time, and two runs never share one."""
    if not (folder.path / FILE).exists():
        label = re.sub(r"^\d{8}-\d{6}-", "", folder.path.name.lower())
        label = re.sub(r"[^a-z0-9]+", "-", label)[:32].strip("-")
        parts = time.strftime("%Y%m%d-%H%M%S"), label, secrets.token_hex(4)
        write_json(folder.path / FILE, {"run": "-".join(filter(None, parts))})
    return read_json(folder.path / FILE)["run"]


def named_before(run: str | None) -> str | None:
    """`None` also for a run that was trained on one machine, of which sites have nothing."""
    if run is None or not (RunFolder(run).path / FILE).exists():
        return None
    return name_at_sites(RunFolder(run))
