"""How often a client with nothing to gain is told that it clearly gains.

python benchmarks/tables/no_gain.py [RUNS]

Each run has 4 clients of 200 rows and 8 columns, and is made anew from its seed.
"""

import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import sarto
from sarto_core.evaluation.summary import Conclusion, ResultSummary

CASES = {
    "the target is noise": lambda random, common: np.zeros(8),
    "each client has a rule of its own": lambda random, common: random.normal(0, 0.5, 8),
    "for contrast, all share one rule": lambda random, common: common,
}


def verdicts(case, two_classes, seed):
    random, sites = np.random.default_rng(seed), {}
    common = random.normal(0, 0.5, 8)
    for name in "abcd":
        x = random.normal(size=(200, 8))
        y = x @ CASES[case](random, common) + random.logistic(size=200) + random.normal(0, 0.5)
        sites[name] = pd.DataFrame(x).add_prefix("x").assign(y=y > 0 if two_classes else y)
    with tempfile.TemporaryDirectory() as folder:
        settings = "data.target=y", "engine.workers=1", f"seed={seed}", f"out={folder}/run"
        summary = ResultSummary(sarto.run(*settings, data=sites, progress=False).results)
    on_average = summary.mean_gain_in(summary.scale.metric).low > 0
    return summary.counts + Counter(on_average=int(on_average))


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    with ProcessPoolExecutor() as pool:
        for case in CASES:
            for two_classes in (True, False):
                jobs = [pool.submit(verdicts, case, two_classes, seed) for seed in range(runs)]
                counts = sum((job.result() for job in jobs), Counter())
                print(
                    f"{case}, {'two classes' if two_classes else 'regression'}:",
                    f"{counts[Conclusion.BETTER] / (4 * runs):.1%} of clients are told that they gain,",
                    f"{counts[Conclusion.TOO_FEW] / (4 * runs):.1%} that their rows are too few,",
                    f"and {counts['on_average'] / runs:.0%} of runs say that clients gain on average",
                    flush=True,
                )
