"""Cordial's linear variant after 20,000 steps, beside least squares alone and on all inputs.

python benchmarks/cordial/linear.py [KEY=VALUE…]
"""

import sys
from statistics import fmean

import numpy as np

import sarto
from sarto_core.config import Config
from sarto_core.data.sources import open_dataset
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder


def least_squares(run: sarto.Run, config: Config) -> float:
    """The clients' mean squared error on test rows. No training of a linear model does better."""
    source, schema, losses = (
        open_dataset(config),
        Federation.load(RunFolder(run.path)).data_schema,
        [],
    )
    for name in source.names:
        train, _, test = source.rows(name, schema)
        losses.append(((test.x @ np.linalg.lstsq(train.x, train.y)[0] - test.y) ** 2).mean())
    return fmean(losses)


compared = sarto.compare(
    *("algorithm=cordial", "data=cordial_linear", "data.distribution=gaussian,laplacian"),
    *("seed=0,1,2,3,4,5,6,7,8,9", "baseline=false", "eval_every=0", *sys.argv[1:]),
    out="benchmarks/results/cordial-linear",
)
for cell, run in compared.runs.items():
    config, results = run.config, run.results
    central = config.model_copy(update={"data": config.data.model_copy(update={"central": True})})
    loss = results["summary"]["federated"]["loss"]["mean"]
    print(
        f"{cell}: {loss / least_squares(run, config):.2%} of the loss alone, "
        f"{loss / least_squares(run, central):.2f} times the central one, "
        f"{results['details']['steps'] / results['seconds']['rounds']:.0f} steps a second"
    )
