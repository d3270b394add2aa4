"""What each part of pFedDSH gives the earlier clients, when 12 newcomers follow 8.

python benchmarks/onboarding/replay.py [KEY=VALUE…]

For the paper's scale, add: data.limit=null rounds=100 model=resnet18.
"""

import json
import shutil
import sys
from pathlib import Path
from statistics import fmean, stdev

import sarto

OUT, SEEDS = Path("benchmarks/results/replay"), (0, 1, 2)
COMMON = (
    *("data=cifar10", "data.limit=6000", "model=cnn_bn", "partition.alpha=0.5", "rounds=15"),
    *("partition.clients=20", "onboarding.batches=[8]", "eval_every=0", "baseline=false"),
)
DSH, ONLY_REPLAY = ("algorithm=pfeddsh",), "algorithm.union=false"
CASES = {
    "pFedDSH": (DSH, ()),
    "replay only": (DSH, (ONLY_REPLAY,)),
    "with 100 steps of inversion": (DSH, (ONLY_REPLAY, "algorithm.inversion_steps=100")),
    "into the hypernetwork, from the newest": (
        DSH,
        (ONLY_REPLAY, "algorithm.replay_into=hypernetwork", "algorithm.teachers=newest"),
    ),
    "replaying noise": (DSH, ("algorithm.replay=noise",)),
    "learned capacity": ((*DSH, "algorithm.claim=auto"), ()),
    "pFedHN": (("algorithm=pfedhn",), ()),
    "pFedHN, replaying every round": (
        (f"algorithm={Path(__file__).with_name('every_round.yaml')}",),
        (),
    ),
}
"""The settings of the first batch, and those that change for the second."""


def results(case: str, seed: int) -> dict:
    """Run a case unless it is stored. Cases with the same first batch share it."""
    first, later = CASES[case]
    start, run = OUT / f"first-{Path(first[-1]).name}-{seed}", OUT / f"{case}-{seed}"
    if not (stored := run.with_suffix(".json")).exists():
        if start.exists():
            sarto.resume(start, progress=False)
        else:
            sarto.run(*COMMON, *first, *sys.argv[1:], seed=seed, out=start, progress=False)
        shutil.copytree(start, run, dirs_exist_ok=True)
        stored.write_text(json.dumps(sarto.onboard(run, *later, progress=False).results))
        shutil.rmtree(run)
    return json.loads(stored.read_text())


def with_error(values: list[float]) -> str:
    return f"{fmean(values):+.1f} ± {stdev(values) / len(values) ** 0.5:.1f}"


if __name__ == "__main__":
    print("| | RI | without veto | newcomers | channels used | reused | server, s |")
    for case in CASES:
        runs = [results(case, seed) for seed in SEEDS]
        gains = [run["details"]["onboarding"] for run in runs]
        shares = [run["details"]["capacity"][1] for run in runs if "capacity" in run["details"]]
        cells = (
            *(with_error([gain[key] for gain in gains]) for key in ("ri", "ri_without_veto")),
            f"{100 * fmean(gain['batches'][1]['scores'][0] for gain in gains):.1f}",
            *(
                f"{fmean(s[key] for s in shares):.0%}" if shares else ""
                for key in ("used", "reused")
            ),
            f"{fmean(run['seconds']['server'] for run in runs):.0f}",
        )
        print(f"| {case} | {' | '.join(cells)} |", flush=True)
