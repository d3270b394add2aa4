"""What is written down about a round."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from sarto_core.protocol.messages import TrainResult


@dataclass
class RoundRecord:
    """A line of the history."""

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

    def note(self, receipts: Mapping[str, TrainResult], faults: Mapping[str, str]) -> None:
        self.dropped |= faults
        self.declined |= {n: r.declined[:200] for n, r in receipts.items() if r.declined}
        losses = means([{"loss": receipt.loss} for receipt in receipts.values()], ["loss"])
        self.loss = losses.get("loss", self.loss)
        numbers = [receipt.numbers for receipt in receipts.values()]
        self.numbers |= means(numbers, {key for own in numbers for key in own})


def means(reports: Sequence[Mapping[str, float | None]], keys: Iterable[str]) -> dict[str, float]:
    found = {}
    for key in sorted(keys):
        if values := [value for report in reports if (value := report.get(key)) is not None]:
            found[key] = fmean(max(-1e300, min(value, 1e300)) for value in values)
    return found
