"""The stored results of one scale, as a Markdown table."""

import statistics
from collections.abc import Iterable, Iterator, Sequence

from cells import ALGORITHMS
from environments import PINS
from workloads import WORKLOADS

_HEADINGS = (
    "workload",
    "algorithm",
    "system",
    "set-up",
    "s a round",
    "test score",
    "time ÷ floor's",
    "fastest peer's ÷ time",
)


def round_time(result: dict) -> float:
    """The first round is left out, since it holds the warm-up."""
    return statistics.median(result["seconds"][1:])


def markdown(results: Sequence[dict], workloads: Iterable[str]) -> str:
    lines = [_HEADINGS, ["---"] * 4 + ["---:"] * 4]
    for workload in workloads:
        for algorithm in ALGORITHMS["sarto"]:
            lines += _lines(
                [r for r in results if (r["workload"], r["algorithm"]) == (workload, algorithm)]
            )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _lines(results: Sequence[dict]) -> Iterator[list[str]]:
    """Every set-up of sarto's, and each peer's fastest."""
    floor = min((round_time(r) for r in results if r["system"] == "floor"), default=None)
    peer = min((round_time(r) for r in results if r["system"] in PINS), default=None)
    for system in ALGORITHMS:
        of_system = [result for result in results if result["system"] == system]
        for result in of_system if system == "sarto" else sorted(of_system, key=round_time)[:1]:
            seconds = round_time(result)
            yield [
                *(result["workload"], result["algorithm"], system, result["way"] or "defaults"),
                f"{seconds:.3f}",
                score(result),
                f"{seconds / floor:.2f}" if floor else "",
                f"{peer / seconds:.2f}" if peer else "",
            ]


def score(result: dict) -> str:
    if result["score"] is None:
        return ""
    regression = WORKLOADS[result["workload"]].data == "table"
    return f"RMSE {result['score']:.2f}" if regression else f"{result['score']:.1%}"
