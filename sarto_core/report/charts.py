"""Charts, as inline SVG. A mark's `<title>` shows on hovering, with no script."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from markupsafe import Markup

from sarto_core.names import printable
from sarto_core.report.page import render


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
        plain = decimals <= 4 and max(-self.low, self.high) < 1e6
        style = f",.{decimals}f" if plain else ".3g"
        return [(self(tick), format(tick, style)) for tick in self._ticks]


# Okabe and Ito's colours, which stay apart under colour blindness, and three more.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#e3d534"),
    *("#5b3f96", "#8c6239", "#1c2530"),
)
GREY = "#8b96a3"
MOST_NAMED = 40
"""A chart of more clients than this draws each as a thin, unnamed line."""
_NARROW = frozenset("abcdefghijklnopqrstuvxyz0123456789 _-.,")
WIDTH, _NAME_LETTERS, _MOST_POINTS = 920, 24, 400

_FIGURE = """<figure><div{% if wide %} class="scroll"{% endif %}>
<svg viewBox="0 0 {{ width }} {{ height }}" role="img" aria-label="{{ about }}">
{{ marks }}</svg></div>
{% if legend %}<figcaption class="legend">{% for name, colour in legend.items() %}
<span><i style="background:{{ colour }}"></i>{{ name }}</span>
{% endfor %}</figcaption>{% endif %}</figure>"""

_LINES = """{% for at, label in y.ticks %}
<path d="M{{ x.start }} {{ at }}H{{ x.end }}" stroke="#e6eaee"/>
<text x="{{ x.start - 8 }}" y="{{ at + 4 }}" text-anchor="end">{{ label }}</text>
{% endfor %}
{% for at, label in x.ticks %}
<text x="{{ at }}" y="{{ y.start + 18 }}" text-anchor="middle">{{ label }}</text>
{% endfor %}
<text x="0" y="13" font-weight="600">{{ y_label }}</text>
<text x="{{ (x.start + x.end) / 2 }}" y="{{ y.start + 38 }}" text-anchor="middle">{{ x_label }}</text>
{% for line, colour, points in lines %}
<g><title>{{ line.name }}</title>
<polyline fill="none" stroke="{{ colour }}" stroke-width="2" stroke-linejoin="round"
{% if line.dashed %} stroke-dasharray="5 4"{% endif %}
 points="{% for a, b in points %}{{ x(a) }},{{ y(b) }} {% endfor %}"/>
{% if points | length <= 12 and not line.dashed %}{% for a, b in points %}
<circle cx="{{ x(a) }}" cy="{{ y(b) }}" r="3.5" fill="{{ colour }}"/>
{% endfor %}{% endif %}</g>
{% endfor %}"""

_INTERVALS = """{% for at, label in x.ticks %}
<path d="M{{ at }} 22V{{ bottom }}" stroke="#e6eaee"/>
<text x="{{ at }}" y="{{ bottom + 16 }}" text-anchor="middle">{{ label }}</text>
{% endfor %}
<text x="{{ x(0) - 8 }}" y="14" text-anchor="end">{{ sides[0] }}</text>
<text x="{{ x(0) + 8 }}" y="14">{{ sides[1] }}</text>
<text x="{{ (x.start + x.end) / 2 }}" y="{{ bottom + 36 }}" text-anchor="middle">{{ label }}</text>
{% for row in rows %}{% set y = 24 + (loop.index0 + 0.5) * step %}
<g class="row" fill="{{ row.colour }}" stroke="{{ row.colour }}">
<title>{{ row.name }}: {{ row.remark }}</title>
{% if row.low is not none %}<path d="M{{ x(row.low) }} {{ y }}H{{ x(row.high) }}"
{% if named %} stroke-width="3" stroke-linecap="round" opacity=".6"/>
{% else %} stroke-width="{{ [step * 0.6, 0.4] | max }}" opacity=".45"/>{% endif %}{% endif %}
{% if row.value is not none %}
<circle cx="{{ x(row.value) }}" cy="{{ y }}" r="{{ 5 if named else 1.3 }}"/>{% endif %}
{% if named %}<g stroke="none">
<text x="0" y="{{ y + 4 }}">{{ short(row.name) }}</text>
<text x="{{ x.end + 24 }}" y="{{ y + 4 }}">{{ row.remark }}</text></g>{% endif %}</g>
{% endfor %}
<path d="M{{ x(0) }} 4V{{ bottom }}" stroke="#1c2530"/>"""

_SHARES = """{% for name, parts in bars %}{% set y = loop.index0 * step %}
<g class="row"{% if not named %} shape-rendering="crispEdges"{% endif %}>
{% if named %}<text x="0" y="{{ y + 14 }}">{{ short(name) }}</text>
{% else %}<title>{{ name }}</title>{% endif %}
{% for part, start, width, share in parts %}
<rect x="{{ start }}" y="{{ y }}" width="{{ width }}" height="{{ 18 if named else step + 0.2 }}"
 fill="{{ colours[part] }}">{% if named %}<title>{{ part }}: {{ share }}</title>{% endif %}</rect>
{% if named and width > 46 %}<text x="{{ start + 6 }}" y="{{ y + 13.5 }}"
 style="fill:{{ '#fff' if colours[part] in dark else '#111' }};font-size:12px">{{ share }}</text>
{% endif %}{% endfor %}</g>
{% endfor %}"""

_GRID = """<rect x="{{ left }}" width="{{ right - left }}" height="{{ bottom }}" fill="#f2f5f8"/>
{% for name, remark, cells in rows %}{% set y = loop.index0 * step %}
<g class="row"><title>{{ name }} {{ remark }}</title>
{% if named %}<text x="0" y="{{ y + 14 }}">{{ short(name) }}</text>
<text x="{{ right + 10 }}" y="{{ y + 14 }}">{{ remark }}</text>
{% elif remark %}<rect x="{{ right + 4 }}" y="{{ y }}" width="3" height="{{ step + 0.2 }}"/>
{% if loop.first %}<text x="{{ right + 12 }}" y="14">{{ remark }}s</text>{% endif %}{% endif %}
{% for colour, group in cells.items() | groupby(1) %}
<path stroke="{{ colour }}" stroke-width="{{ step - 2 if named else step + 0.1 }}" d="
{%- for column, _ in group %}M{{ left + column * width }} {{ y + step / 2 }}h{{ width - 1 }}{% endfor %}"/>
{% endfor %}</g>
{% endfor %}
<text x="{{ left }}" y="{{ bottom + 16 }}">{{ ends[0] }}</text>
<text x="{{ right }}" y="{{ bottom + 16 }}" text-anchor="end">{{ ends[1] }}</text>"""

_MATRIX = """{% for name, cells in rows %}{% set y = 2 + loop.index0 * step %}
<g class="row" fill="{{ colour }}" shape-rendering="crispEdges">
{% if named %}<text x="0" y="{{ y + step / 2 + 4 }}">{{ short(name) }}</text>{% endif %}
{% for other, share, shade in cells %}{% if shade %}
<rect x="{{ left + loop.index0 * step }}" y="{{ y }}" width="{{ step }}" height="{{ step }}"
 opacity="{{ shade }}%">{% if named %}<title>{{ name }} from {{ other }}: {{ share }}</title>{% endif %}
</rect>{% endif %}{% endfor %}</g>
{% endfor %}
{% for first, size in frames %}
<rect x="{{ left + first * step }}" y="{{ 2 + first * step }}" width="{{ size * step }}"
 height="{{ size * step }}" fill="none" stroke="#1c2530"/>
{% endfor %}"""


@dataclass(frozen=True)
class Line:
    """One curve of a line chart."""

    name: str
    points: Sequence[tuple[float, float]]
    colour: str | None = None
    dashed: bool = False


@dataclass(frozen=True)
class Interval:
    """One row of an interval chart."""

    name: str
    value: float | None
    low: float | None
    high: float | None
    colour: str
    remark: str


def line_chart(lines: Sequence[Line], x_label: str, y_label: str, *, wide: bool = False) -> Markup:
    """Draw curves, at half of the page's width (see `side_by_side`) or all of it."""
    width, height = WIDTH if wide else 450, 290
    xs, ys = ([point[side] for line in lines for point in line.points] for side in (0, 1))
    x = Axis(xs, 58, width - 18, whole=all(isinstance(value, int) for value in xs))
    colours = [line.colour or PALETTE[n % len(PALETTE)] for n, line in enumerate(lines)]
    thinned = [line.points[:: -1 - len(line.points) // _MOST_POINTS][::-1] for line in lines]
    marks = render(
        _LINES,
        lines=zip(lines, colours, thinned, strict=True),
        x=x,
        y=Axis(ys, height - 44, 30),
        x_label=x_label,
        y_label=y_label,
    )
    legend = {line.name: colour for line, colour in zip(lines, colours, strict=True)}
    return figure(marks, width, height, f"{y_label} by {x_label}", legend)


def interval_chart(
    rows: Sequence[Interval], label: str, sides: tuple[str, str], legend: Mapping[str, str]
) -> Markup:
    """Draw a row for each estimate, about a line at zero whose two `sides` are named."""
    named = len(rows) <= MOST_NAMED
    step = 28 if named else 440 / len(rows)
    ends = sorted(v for row in rows for v in (row.value, row.low, row.high) if v is not None)
    if not named:  # a few tiny clients must not squeeze all the others
        ends = ends[len(ends) // 100 : len(ends) - len(ends) // 100]
    reach = max((abs(end) for end in ends), default=0) / 5
    start, end = (_names_width([row.name for row in rows]) + 10, 640) if named else (24, 896)
    bottom = 26 + step * len(rows)
    values = {"rows": rows, "step": step, "named": named, "bottom": bottom, "short": short}
    x = Axis([-reach, reach, *ends], start, end)
    marks = render(_INTERVALS, x=x, label=label, sides=sides, **values)
    return figure(marks, WIDTH, bottom + 42, label, {} if named else legend)


def share_chart(
    counts: Mapping[str, Mapping[str, int]], colours: Mapping[str, str], about: str
) -> Markup:
    """Draw a bar for each name, divided by its counts of the parts that `colours` lists."""
    named = len(counts) <= MOST_NAMED
    step, left = (24, _names_width(list(counts))) if named else (320 / len(counts), 0)
    bars = []
    for name, by_label in counts.items():
        parts, start, total = [], float(left), sum(by_label.values())
        for part in (part for part in colours if by_label.get(part)):
            share = by_label[part] / total
            parts.append((part, start, share * (WIDTH - left), f"{share:.0%}"))
            start += parts[-1][2]
        bars.append((name, parts))
    values = {"bars": bars, "step": step, "named": named, "short": short}
    marks = render(_SHARES, colours=colours, dark=(PALETTE[0], *PALETTE[7:]), **values)
    return figure(marks, WIDTH, step * len(bars), about, colours)


def grid_chart(
    rows: Sequence[tuple[str, str, Mapping[int, str]]],
    columns: int,
    ends: tuple[str, str],
    legend: Mapping[str, str],
) -> Markup:
    """Draw a grid. Each row has a name, a remark, and the colours of its marked columns."""
    named = len(rows) <= MOST_NAMED
    step, left = (20, _names_width([row[0] for row in rows])) if named else (360 / len(rows), 0)
    right, bottom = WIDTH - 90, step * len(rows)
    frame = {"left": left, "right": right, "bottom": bottom, "width": (right - left) / columns}
    marks = render(_GRID, rows=rows, step=step, named=named, short=short, ends=ends, **frame)
    return figure(marks, WIDTH, bottom + 22, "Clients by rounds", legend)


def matrix_chart(
    names: Sequence[str], shares: Sequence[Sequence[float]], blocks: Sequence[int], about: str
) -> Markup:
    """Draw a square of shares, with a frame around each of the `blocks` along its diagonal."""
    named = len(names) <= MOST_NAMED
    step, left = min(44, 600 // len(names)), _names_width(names) if named else 2
    largest = max(map(max, shares)) or 1
    rows = [
        (
            name,
            [
                (n, f"{s:.1%}", round(100 * (s / largest) ** 0.5))
                for n, s in zip(names, row, strict=True)
            ],
        )
        for name, row in zip(names, shares, strict=True)
    ]
    frames = zip(accumulate(blocks, initial=0), blocks, strict=False)
    values = {"step": step, "left": left, "named": named, "short": short, "colour": PALETTE[0]}
    marks = render(_MATRIX, rows=rows, frames=frames, **values)
    return figure(marks, WIDTH, step * len(names) + 4, about, {})


def figure(
    marks: Markup, width: int, height: float, about: str, legend: Mapping[str, str]
) -> Markup:
    """Frame some marks as a chart, with a legend of colours by name."""
    values = {"marks": marks, "width": width, "height": height, "about": about, "legend": legend}
    return render(_FIGURE, wide=width == WIDTH, **values)


def short(name: str, letters: int = _NAME_LETTERS) -> str:
    """Cut out the middle of a long name, since such names tend to differ at their ends."""
    half = letters // 2
    return name if len(name) <= letters else f"{name[:half]}…{name[1 - half :]}"


def _names_width(names: Sequence[str]) -> int:
    """Generous, since the reader's font is not known."""
    letters = (printable(short(name)) for name in names)
    widths = (sum(8 if c in _NARROW else 13 for c in name) for name in letters)
    return 16 + min(max(widths), 13 * _NAME_LETTERS)
