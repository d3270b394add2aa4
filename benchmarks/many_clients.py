"""What a round and the memory cost as a federation grows: Ditto on small clients, 100 a round.

python benchmarks/many_clients.py [KEY=VALUE ...]

Each client has 40 made-up rows of 10 numbers. A round's time is the clock's, checkpoints included,
and memory is the proportional set size summed over the run's processes (Linux only).
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

SETTINGS = (
    "data=table data.client_column=client data.target=y model=mlp model.hidden=32 algorithm=ditto "
    "algorithm.lam=0.1 clients_per_round=100 rounds=200 eval_every=0 baseline=false device=cpu"
)
ROWS, FEATURES, WARM_UP = 40, 10, 10


def write_table(clients: int, path: Path) -> None:
    random = np.random.default_rng(0)
    slopes = random.normal(size=FEATURES) + 0.3 * random.normal(size=(clients, FEATURES))
    x = random.normal(size=(clients * ROWS, FEATURES))
    y = (x * slopes.repeat(ROWS, axis=0)).sum(axis=1) > 0
    table = pd.DataFrame(x).add_prefix("x")
    table.assign(client=np.arange(clients).repeat(ROWS), y=y).to_parquet(path)


def megabytes(run: psutil.Popen) -> float:
    total = 0
    with suppress(psutil.Error):
        for process in (run, *run.children(recursive=True)):
            total += process.memory_full_info().pss
    return total / 1e6


def measure(clients: int, folder: Path) -> float:
    """Prints a row of the table, and returns the seconds of a round."""
    write_table(clients, table := folder / f"{clients}.parquet")
    history, began = folder / str(clients) / "history.jsonl", time.monotonic()
    settings = *SETTINGS.split(), f"data.path={table}", f"out={history.parent}", *sys.argv[1:]
    run = psutil.Popen([sys.executable, "-m", "sarto", "run", *settings], stdout=subprocess.DEVNULL)
    seen, peak, looked_at = {}, 0.0, 0.0
    while run.poll() is None:
        time.sleep(0.1)
        if time.monotonic() - looked_at > 2:  # reading the memory maps is not free
            memory, looked_at = megabytes(run), time.monotonic()
        done = history.read_bytes().count(b"\n") if history.exists() else 0
        seen.setdefault(done, (time.monotonic(), memory))
        peak = max(peak, memory)
    if run.returncode:
        sys.exit(run.returncode)
    first, last = min(number for number in seen if number >= WARM_UP), max(seen)
    seconds = (seen[last][0] - seen[first][0]) / (last - first)
    along = [seen[min(n for n in seen if n >= last * share)][1] for share in (0.1, 0.5, 1)]
    memory = " | ".join(f"{size:,.0f}" for size in (*along, peak))
    print(
        f"| {clients:,} | {seconds:.3f} | {memory} | {time.monotonic() - began:.0f} |", flush=True
    )
    return seconds


print("| clients | s a round | MB after a tenth | half | all rounds | peak MB | s in all |")
print("| --- " * 7 + "|")
with tempfile.TemporaryDirectory() as scratch:
    few, many = (measure(clients, Path(scratch)) for clients in (1_000, 10_000))
print(f"With ten times the clients, a round costs {many / few:.2f} times as much.")
