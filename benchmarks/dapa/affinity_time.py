"""The server's time from 500 noisy sketches of 10 classes to every client's weights.

python benchmarks/dapa/affinity_time.py
"""

import time

import numpy as np
import torch

from strategies.dapa import affinity

CLIENTS, CLASSES, DIMENSIONS, NOISE = 500, 10, 16, 2.0
random = np.random.default_rng(0)
counts = 300 * random.dirichlet(np.full(CLASSES, 0.5), CLIENTS)
means = random.normal(0, 0.15, (CLASSES, DIMENSIONS))
sketches = [
    {
        part: torch.from_numpy(random.normal(exact, NOISE))
        for part, exact in (
            ("counts", per_class),
            ("sums", per_class[:, None] * means),
            ("squares", per_class[:, None] * (means**2 + 0.04)),
        )
    }
    for per_class in counts
]
rows, began = counts.sum(axis=1), time.perf_counter()
mixtures = affinity.mixtures(sketches, rows, NOISE)
costs = affinity.distances(mixtures, 0.5)
domains, labels = affinity.find_domains(mixtures), affinity.find_clusters(costs)
affinity.two_level(affinity.affinities(affinity.over_median(costs, 0.5), rows, 0.3), labels, rows)
print(f"{time.perf_counter() - began:.1f} s")
