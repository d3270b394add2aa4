"""Forest plots: a row for each estimate, with its interval."""

import math
from collections.abc import Iterable, Sequence

from markupsafe import Markup

from sarto_core.report.charts import MOST_NAMED, WIDTH, Axis, Interval, figure, short
from sarto_core.report.page import render

_LETTERS, _WIDEST_RATIO = 38, 1000.0

_FOREST = """{% for at, text in x.ticks %}
<path d="M{{ at }} 0V{{ bottom }}" stroke="#e6eaee"/>
<text x="{{ at }}" y="{{ bottom + 16 }}" text-anchor="middle">{{ text }}</text>
{% endfor %}
{% if line is not none %}<path d="M{{ x(line) }} 0V{{ bottom }}" stroke="#1c2530"/>{% endif %}
<text x="{{ (x.start + x.end) / 2 }}" y="{{ bottom + 36 }}" text-anchor="middle">{{ label }}</text>
{% for row, y, named in rows %}
<g class="row" fill="{{ row.colour }}" stroke="{{ row.colour }}">
<title>{{ row.name }}: {{ row.remark }}</title>
{% if row.low is not none %}<path d="M{{ x(row.low) }} {{ y }}H{{ x(row.high) }}"
 stroke-width="{{ 2.5 if named else 1 }}" opacity="{{ '.7' if named else '.45' }}"/>{% endif %}
{% if row.value is not none %}
<circle cx="{{ x(row.value) }}" cy="{{ y }}" r="{{ 3.5 if named else 1 }}"/>{% endif %}
{% if named %}<g stroke="none"><text x="0" y="{{ y + 4 }}">{{ short(row.name, letters) }}</text>
{% if wide %}<text x="{{ x.end + 24 }}" y="{{ y + 4 }}">{{ row.remark }}</text>{% endif %}</g>
{% endif %}</g>
{% endfor %}"""


class _RatioAxis(Axis):
    """A logarithmic axis, on which a ratio and its inverse lie equally far from 1."""

    def __init__(self, values: Iterable[float], start: float, end: float) -> None:
        held = [min(max(value, 1 / _WIDEST_RATIO), _WIDEST_RATIO) for value in values]
        self.low, self.high = math.log(min(held) / 1.1), math.log(max(held) * 1.1)
        self.start, self.end = start, end

    def __call__(self, value: float) -> float:
        return super().__call__(math.log(max(value, 1e-300)))

    @property
    def ticks(self) -> list[tuple[float, str]]:
        span = self.high - self.low
        steps = (1,) if span > 7 else (1, 2, 5) if span > 1.5 else (1, 1.2, 1.5, 2, 3, 5, 6, 8, 9)
        ticks = (step * 10.0**power for power in range(-3, 4) for step in steps)
        return [(self(t), f"{t:g}") for t in ticks if self.low <= math.log(t) <= self.high]


def forest_chart(
    rows: Sequence[Interval],
    label: str,
    line: float | None,
    *,
    ratios: bool = False,
    wide: bool = True,
    summary: Sequence[Interval] = (),
) -> Markup:
    """Draw `rows`, and below them the `summary`. Beside a summary, many rows go without their names."""
    named = len(rows) <= MOST_NAMED or not summary
    step = 20 if named else 260 / len(rows)
    placed = [(row, (number + 0.5) * step, named) for number, row in enumerate(rows)]
    placed += [(row, step * len(rows) + 16 + 20 * n, True) for n, row in enumerate(summary)]
    values = [row.value for row in (*rows, *summary) if row.value is not None]
    values += [] if line is None else [line]
    # One very long interval must not squeeze all the others.
    widths = sorted(r.high - r.low for r in rows if r.high is not None and r.low is not None)
    for row in (*rows, *summary):
        if row.low is not None and row.high is not None:
            is_usual = row.high - row.low <= 20 * widths[len(widths) // 2] if widths else True
            values += [row.low, row.high] * is_usual
    left, right, width = (290, 700, WIDTH) if wide else (130, 430, 450)
    bottom = placed[-1][1] + 12
    marks = render(
        _FOREST,
        x=(_RatioAxis if ratios else Axis)(values, left, right),
        letters=_LETTERS if wide else 15,
        **{"rows": placed, "line": line, "label": label, "bottom": bottom},
        **{"wide": wide, "short": short},
    )
    return figure(marks, width, bottom + 42, label, {})
