"""PA, RI, bytes and the server's seconds, scaled to two cores.

python benchmarks/onboarding/gains.py methods|schedules [KEY=VALUE…]

For the paper's scale, add: data.limit=null rounds=100, and larger onboarding.batches.
"""

import sys
from pathlib import Path
from statistics import fmean, stdev

import sarto


def spread(values: list[float]) -> str:
    return f"{fmean(values):+.1f}" + (f" ± {stdev(values):.1f}" if len(values) > 1 else "")


name, *overrides = sys.argv[1:]
compared = sarto.compare(*overrides, config=Path(__file__).with_name(f"{name}.yaml"))
by_method: dict[str, list[dict]] = {}
for cell, run in compared.runs.items():
    by_method.setdefault(cell.rpartition(", seed=")[0], []).append(run.results)

print("| | on arrival | PA | RI | RI without veto | MB | server, s | of that, replay |")
for method, results in by_method.items():
    gains, seconds = [r["details"]["onboarding"] for r in results], [r["seconds"] for r in results]
    arrivals = [batch["arrival"] for gain in gains for batch in gain["batches"][1:]]
    cells = (
        f"{100 * fmean(arrivals):.1f}",
        *(spread([gain[key] for gain in gains]) for key in ("pa", "ri", "ri_without_veto")),
        f"{fmean(sum(r['traffic'].values()) for r in results) / 1e6:,.0f}",
        f"{fmean(spent['server'] for spent in seconds):.1f}",
        f"{fmean(sum(spent['closing']) for spent in seconds):.1f}",
    )
    print(f"| {method} | {' | '.join(cells)} |")
