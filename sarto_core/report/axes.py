"""A linear axis with round ticks."""

import math
from collections.abc import Iterable


class Axis:
    """Spans `values` between the pixels `start` and `end`. Call it for a value's pixel."""

    def __init__(
        self, values: Iterable[float], start: float, end: float, *, whole: bool = False
    ) -> None:
        listed = list(values) or [0.0]
        low, high = min(listed), max(listed)
        if high - low <= 1e-9 * max(abs(high), 1e-100):
            reach = 1 if whole else abs(high) / 10 or 1
            low, high = low - reach, high + reach
        power = 10.0 ** math.floor(math.log10((high - low) / 6))
        self._step = next(n * power for n in (1, 2, 5, 10, 20) if (high - low) / (n * power) <= 6.5)
        if whole:
            self._step = max(1.0, self._step)
        first, last = math.floor(low / self._step + 1e-9), math.ceil(high / self._step - 1e-9)
        self._ticks = [number * self._step for number in range(first, last + 1)]
        self.low, self.high = self._ticks[0], self._ticks[-1]
        self.start, self.end = start, end

    def __call__(self, value: float) -> float:
        """A value beyond the axis is put at its end."""
        share = min(1.0, max(0.0, (value - self.low) / (self.high - self.low)))
        return self.start + share * (self.end - self.start)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        """Each tick's pixel and label."""
        decimals = max(0, -math.floor(math.log10(self._step) + 1e-9))
        short = decimals <= 4 and max(-self.low, self.high) < 1e6
        style = f",.{decimals}f" if short else ".3g"
        return [(self(tick), format(tick, style)) for tick in self._ticks]
