"""Whole rounds against buffered ones, on 10 real sites whose passes take from 0.3 to 3 seconds.

python benchmarks/deployment/buffer.py [SEED…]

A site trains, and sleeps for what is left of its time.
"""

import json
import sys
from statistics import fmean

import numpy as np
from costs import nodes_online, run

TASK = (
    *("data=fashion_mnist", "data.limit=12000", "model=mlp", "partition.clients=10"),
    *("partition.alpha=0.5", "eval_every=0", "baseline=false", "secure=false"),
)
WAYS = {
    "whole rounds": ["rounds=20"],
    "a buffer of 3": ["rounds=70", "server.buffer=3"],
}

if __name__ == "__main__":
    paces = json.dumps(np.geomspace(0.3, 3, 10).tolist())
    print("| way | seconds in the rounds | shared model | each client's |")
    with nodes_online(10, "fashion_mnist", SECONDS_A_PASS=paces) as fed:
        for way, settings in WAYS.items():
            runs = [
                run(fed, *TASK, *settings, f"seed={seed}").results()
                for seed in sys.argv[1:] or "012"
            ]
            shared, own = (
                100 * fmean(results["summary"][role]["accuracy"]["mean"] for results in runs)
                for role in ("global", "federated")
            )
            seconds = fmean(results["seconds"]["rounds"] for results in runs)
            print(f"| {way} | {seconds:.0f} | {shared:.1f} | {own:.1f} |", flush=True)
