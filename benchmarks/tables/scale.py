"""Time and memory of a whole command on made-up rows: 50 columns over 20 clients, with an empty cache.

python benchmarks/tables/scale.py [ROWS...]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import psutil

CLIENTS, COLUMNS = 20, 50


def write_clients(folder, rows):
    random = np.random.default_rng(0)
    for client in range(CLIENTS):
        x = random.standard_normal((rows // CLIENTS, COLUMNS), dtype=np.float32)
        odds = x[:, 0] + np.sin(2 * x[:, 1]) + x[:, 2] * x[:, 3] + x[:, 4:14].sum(axis=1) / 5
        y = odds + random.normal(0, 0.3) + random.logistic(size=len(x)) > 0
        pd.DataFrame(x).add_prefix("x").assign(y=y).to_parquet(folder / f"{client}.parquet")


def watch(folder, algorithm):
    """Seconds, and the peak memory of all the run's processes, with shared pages counted once."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = f"data.path={folder}", "data.target=y", f"algorithm={algorithm}"
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", "sarto", "run", "data=table", *settings, f"out={scratch}/run"],
            env=os.environ | {"SARTO_CACHE": scratch},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            except psutil.Error:
                pass  # one has just ended
            time.sleep(1)
        seconds = time.perf_counter() - began
        assert process.returncode == 0, f"algorithm={algorithm} failed"
        results = json.loads(Path(scratch, "run", "results.json").read_text())
    training = results["seconds"]["rounds"]
    return f"{algorithm} {seconds:.0f} s ({training:.0f} s of training), {peak / 1e9:.2f} GB"


for rows in map(int, sys.argv[1:] or (250_000, 500_000, 1_000_000)):
    with tempfile.TemporaryDirectory() as folder:
        write_clients(Path(folder), rows)
        ours = [watch(folder, algorithm) for algorithm in ("trees", "stack")]
        began, table = time.perf_counter(), pd.read_parquet(folder)
        y = table.pop("y")
        lightgbm.train({"objective": "binary", "verbose": -1}, lightgbm.Dataset(table, y))
        theirs = f"LightGBM {time.perf_counter() - began:.0f} s"
        print(f"{rows:,} rows", *ours, theirs, sep="; ", flush=True)
        del table
