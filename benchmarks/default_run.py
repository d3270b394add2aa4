"""Times `sarto run` with no arguments, and the answer to a wrong key.

python benchmarks/default_run.py
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def seconds(*arguments: str, cwd: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "sarto", *arguments], cwd=cwd, capture_output=True)
    return time.perf_counter() - began


with tempfile.TemporaryDirectory() as folder:
    for arguments in (["run"], ["run", "train.lrr=1"], ["--help"]):
        times = [seconds(*arguments, cwd=folder) for _ in range(3)]
        spread = f"{min(times):.2f} to {max(times):.2f}"
        print(f"sarto {' '.join(arguments)}: median {statistics.median(times):.2f} s ({spread})")
    summary = json.loads(next(Path(folder).glob("runs/*/results.json")).read_text())["summary"]
    print(", ".join(f"{role} {own['accuracy']['mean']:.3f}" for role, own in summary.items()))
