"""Times `sarto run` with no arguments, its start, and the answer to a wrong key.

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


def seconds_to_first_round(out: Path) -> float:
    """The history is made, empty, just before the first round."""
    began, command = time.perf_counter(), [sys.executable, "-m", "sarto", "run", f"out={out}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as run:
        while not (out / "history.jsonl").exists():
            if run.poll() is not None:
                sys.exit("The run failed.")
            time.sleep(0.02)
        run.terminate()
        return time.perf_counter() - began


def show(what: str, times: list[float]) -> None:
    print(f"{what}: median {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")


with tempfile.TemporaryDirectory() as folder:
    for arguments in (["run"], ["run", "train.lrr=1"], ["--help"]):
        show(f"sarto {' '.join(arguments)}", [seconds(*arguments, cwd=folder) for _ in range(3)])
    show("start to first round", [seconds_to_first_round(Path(folder, name)) for name in "abc"])
    summary = json.loads(next(Path(folder).glob("runs/*/results.json")).read_text())["summary"]
    print(", ".join(f"{role} {row['accuracy']['mean']:.3f}" for role, row in summary.items()))
