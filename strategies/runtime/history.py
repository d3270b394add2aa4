"""The record of a round, which becomes a line of `history.jsonl`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from sarto_core.evaluation.results import Validation
from sarto_core.protocol.messages import TrainResult


@dataclass
class RoundRecord:
    """What happened in one round."""

    round: int
    clients: int
    loss: float | None = None
    val: dict[str, dict[str, float]] = field(default_factory=dict)
    numbers: dict[str, float] = field(default_factory=dict)
    dropped: dict[str, str] = field(default_factory=dict)
    declined: dict[str, str] = field(default_factory=dict)
    left_out: list[str] = field(default_factory=list)
    far_off: list[str] = field(default_factory=list)
    """By a robust aggregator: the updates that it did not use, and those far from its result."""
    up_bytes: int = 0
    down_bytes: int = 0
    seconds: float = 0.0
    converged: bool = False
    """The strategy made this round its last."""

    def note(self, results: Mapping[str, TrainResult], faults: Mapping[str, str]) -> None:
        """Add what the clients reported in one training exchange, and who dropped out of it."""
        self.dropped |= faults
        self.declined |= {n: r.declined[:200] for n, r in results.items() if r.declined}
        losses = _means([{"loss": result.loss} for result in results.values()], ["loss"])
        self.loss = losses.get("loss", self.loss)
        numbers = [result.numbers for result in results.values()]
        self.numbers |= _means(numbers, {key for reported in numbers for key in reported})

    def note_validation(self, reports: Sequence[Validation], metric: str) -> None:
        """Add the clients' mean validation loss and `metric`."""
        for role in ("federated", "global"):
            scores = [report.scores[role] for report in reports if role in report.scores]
            if found := _means(scores, {metric, "loss"}):
                self.val[role] = found


def _means(reports: Sequence[Mapping[str, float | None]], keys: Iterable[str]) -> dict[str, float]:
    found = {}
    for key in sorted(keys):
        if values := [value for report in reports if (value := report.get(key)) is not None]:
            found[key] = fmean(max(-1e300, min(value, 1e300)) for value in values)
    return found
