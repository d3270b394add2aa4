"""Bars, survival curves, and the small plots of a description."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from sarto_core.report.charts import GREY, PALETTE, WIDTH, Axis, figure, short
from sarto_core.report.page import render

_HALF, _MOST_NAMED, _STEP, _TALLEST = 450, 16, 15, 150
_INK = "#1c2530"

_BARS = """{% for name, share in shares.items() %}{% set y = loop.index0 * 20 %}
<g class="row"><title>{{ name }}</title><text x="0" y="{{ y + 13 }}">{{ short(name, 22) }}</text>
<rect x="175" y="{{ y + 2 }}" width="{{ share * scale }}" height="14" fill="{{ colour }}"/>
<text x="{{ 181 + share * scale }}" y="{{ y + 13 }}">{{ "{:.0%}".format(share) }}</text></g>
{% endfor %}"""

_SURVIVAL = """{% for at, label in y.ticks %}
<path d="M{{ x.start }} {{ at }}H{{ x.end }}" stroke="#e6eaee"/>
<text x="{{ x.start - 8 }}" y="{{ at + 4 }}" text-anchor="end">{{ label }}</text>
{% endfor %}
{% for at, label in x.ticks %}
<text x="{{ at }}" y="{{ y.start + 18 }}" text-anchor="middle">{{ label }}</text>
{% endfor %}
<text x="0" y="13" font-weight="600">Free of the event, %</text>
<text x="{{ (x.start + x.end) / 2 }}" y="{{ y.start + 38 }}" text-anchor="middle">{{ time }}</text>
<polygon points="{{ band }}" fill="#1c2530" opacity=".12"/>
{% for name, colour, width, points in curves %}
<polyline fill="none" stroke="{{ colour }}" stroke-width="{{ width }}" points="{{ points }}">
<title>{{ name }}</title></polyline>
{% endfor %}"""

_RANGES = """{% for at, label in x.ticks %}
<path d="M{{ at }} 0V{{ bottom }}" stroke="#e6eaee"/>
<text x="{{ at }}" y="{{ bottom + 14 }}" text-anchor="middle">{{ label }}</text>
{% endfor %}
{% for name, y, height, (low, middle, high) in rows %}{% set colour = ink if loop.first else blue %}
<g class="row" stroke="{{ colour }}" fill="{{ colour }}"><title>{{ name }}</title>
{% if height >= 10 %}<text x="0" y="{{ y + 11 }}" stroke="none">{{ short(name, 14) }}</text>{% endif %}
<path d="M{{ x(low) }} {{ y + height / 2 }}H{{ x(high) }}" opacity=".45"
 stroke-width="{{ 5 if height >= 10 else [height, 0.6] | max }}"/>
<circle cx="{{ x(middle) }}" cy="{{ y + height / 2 }}" r="{{ 3 if height >= 10 else 0.7 }}"/></g>
{% endfor %}"""

_STACKS = """{% for name, y, height, parts in rows %}
<g class="row"><title>{{ name }}</title>
{% if height >= 10 %}<text x="0" y="{{ y + 11 }}">{{ short(name, 14) }}</text>{% endif %}
{% for colour, start, share in parts %}<rect x="{{ 120 + 330 * start }}" y="{{ y }}" fill="{{ colour }}"
 width="{{ 330 * share }}" height="{{ height - 2 if height >= 10 else height + 0.2 }}"/>{% endfor %}</g>
{% endfor %}"""


def bar_chart(shares: Mapping[str, float], about: str) -> Markup:
    """Draw a bar for each share."""
    scale = 230 / max(shares.values())
    marks = render(_BARS, shares=shares, scale=scale, short=short, colour=PALETTE[0])
    return figure(marks, _HALF, 20 * len(shares), about, {})


def survival_chart(
    pooled: Sequence[Mapping[str, float]],
    clients: Mapping[str, Sequence[Mapping[str, float]]],
    time: str,
) -> Markup:
    """Draw the curve of all rows with its band, over the clients' curves.

    The points are joined by straight lines, since the times of the steps between them are not known.
    """
    every = [point for curve in (pooled, *clients.values()) for point in curve]
    x = Axis([0, *(point["time"] for point in every)], 58, WIDTH - 24)
    y = Axis([100, 100 * pooled[-1]["low"], *(100 * p["survival"] for p in every)], 296, 30)

    def line(curve: Sequence[Mapping[str, float]], key: str = "survival") -> list[str]:
        points = [(0.0, 1.0), *((point["time"], point[key]) for point in curve)]
        return [f"{x(when):.1f},{y(100 * share):.1f}" for when, share in points]

    named = len(clients) < len(PALETTE)
    colours = dict(zip(clients, PALETTE, strict=False)) if named else {}
    curves: list[tuple[Any, ...]] = [
        (name, colours.get(name, GREY), 1.5 if named else 0.5, " ".join(line(curve)))
        for name, curve in clients.items()
    ]
    curves.append(("All rows", _INK, 3, " ".join(line(pooled))))
    band = " ".join([*line(pooled, "high"), *line(pooled, "low")[::-1]])
    marks = render(_SURVIVAL, x=x, y=y, time=time, band=band, curves=curves)
    legend = {"All rows": _INK} | (colours if named else {"a client": GREY})
    return figure(marks, WIDTH, 340, "Kaplan–Meier curves", legend)


def range_chart(rows: Sequence[tuple[str, tuple[float, float, float]]], about: str) -> Markup:
    """Draw a line with a dot for each row. The first is of all rows."""
    placed, bottom = _placed(rows, lambda three: three[1])
    x = Axis([value for _, three in rows for value in three], 130, _HALF - 30)
    colours = {"ink": _INK, "blue": PALETTE[0]}
    marks = render(_RANGES, rows=placed, x=x, bottom=bottom, short=short, **colours)
    return figure(marks, _HALF, bottom + 18, about, {})


def stack_chart(
    rows: Sequence[tuple[str, Mapping[str, float]]], colours: Mapping[str, str], about: str
) -> Markup:
    """Draw a bar for each row, divided into its shares. The first is of all rows."""

    def parts(shares: Mapping[str, float]) -> list[tuple[str, float, float]]:
        listed, start = [], 0.0
        for name, colour in colours.items():
            listed += [(colour, start, shares[name])] if shares.get(name) else []
            start += shares.get(name, 0)
        return listed

    placed, bottom = _placed(rows, lambda shares: [shares.get(name, 0) for name in colours])
    marks = render(_STACKS, rows=[(*row[:3], parts(row[3])) for row in placed], short=short)
    return figure(marks, _HALF, bottom, about, colours)


def _placed(rows: Sequence[tuple[str, Any]], order: Any) -> tuple[list[tuple[Any, ...]], float]:
    """Each row's name, top, height and content. Many rows are thin, unnamed and sorted."""
    first, *rest = rows
    step = _STEP if len(rest) <= _MOST_NAMED else min(_TALLEST / len(rest), 6)
    rest = rest if step == _STEP else sorted(rest, key=lambda row: order(row[1]))
    placed = [(name, _STEP + 5 + n * step, step, content) for n, (name, content) in enumerate(rest)]
    return [(first[0], 0, _STEP, first[1]), *placed], _STEP + 5 + step * len(rest)
