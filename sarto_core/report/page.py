"""The shell of a page, and the parts that any section may use. All text is escaped."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from jinja2 import Environment, StrictUndefined, Template
from markupsafe import Markup

from sarto_core import __version__
from sarto_core.names import printable

_STYLE = """
* { box-sizing: border-box; print-color-adjust: exact }
body { margin: 0; background: #fff; color: #1c2530; font: 16px/1.5 system-ui, sans-serif }
main { max-width: 60rem; margin: 0 auto; padding: 2rem 1.25rem 3rem; overflow-wrap: anywhere }
h1 { margin: 0; font-size: 1.9rem; line-height: 1.25 }
h2 { margin: 2.5rem 0 .5rem; padding-top: 1.25rem; border-top: 1px solid #dde2e8;
  font-size: 1.2rem; break-after: avoid }
p { margin: .5rem 0 }
.note, footer, figcaption { color: #566270; font-size: .875rem }
footer { margin-top: 3rem }
.verdict { margin-top: 1.25rem; padding: 1.1rem 1.4rem; border-radius: .6rem; background: #f2f5f8 }
.lead { margin-top: 0; font-size: 1.35rem; font-weight: 650; line-height: 1.3 }
.tally { display: flex; flex-wrap: wrap; gap: .5rem 2rem; margin: .9rem 0 0; padding: 0 }
.tally li { display: block; padding-left: .7rem; border-left: 4px solid; font-size: .875rem }
.tally b { display: block; font-size: 1.6rem; line-height: 1.15 }
.pair { display: grid; grid-template-columns: repeat(auto-fit, minmax(17rem, 1fr)); gap: 1.5rem;
  align-items: center }
figure { margin: .75rem 0; break-inside: avoid }
svg { display: block; width: 100%; font-size: 13px }
svg text { fill: #3d4854 }
.scroll { overflow-x: auto }
.scroll > svg { min-width: 40rem }
.legend { display: flex; flex-wrap: wrap; gap: .1rem 1rem; margin-top: .25rem }
.legend i { display: inline-block; width: .75em; height: .75em; margin-right: .4em;
  border-radius: 2px }
table { width: 100%; margin: .5rem 0; border-collapse: collapse; font-size: .9rem;
  font-variant-numeric: tabular-nums }
th, td { padding: .35rem .6rem; border-bottom: 1px solid #e6eaee; text-align: right;
  white-space: nowrap; overflow-wrap: normal }
thead th { color: #566270; font-weight: 600; white-space: normal; vertical-align: bottom }
tbody th { min-width: 7rem; font-weight: 500; white-space: normal; overflow-wrap: anywhere }
tr > :first-child { padding-left: 0; text-align: left }
.words td, .words th { text-align: left; white-space: normal; overflow-wrap: anywhere }
.words thead th { overflow-wrap: normal }
summary { margin: .5rem 0; color: #1f63b0; cursor: pointer }
"""

_PAGE = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="generator" content="sarto {{ version }}">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
{% if reload %}
<meta http-equiv="refresh" content="{{ reload }}">
{% endif %}
<title>{{ title }}</title>
<style>{{ style }}</style>
</head>
<body>
<main>
<h1>{{ title }}</h1>
<p class="note">{{ subtitle }}</p>
{% for section in sections %}
<section id="{{ section.id }}">
{% if section.title %}<h2>{{ section.title }}</h2>{% endif %}
{{ section.body }}
</section>
{% endfor %}
<footer>Written by sarto {{ version }}.</footer>
</main>
</body>
</html>
"""

_TABLE = """<div class="scroll"><table{% if words %} class="words"{% endif %}>
<thead><tr>{% for title in titles %}<th scope="col">{{ title }}</th>{% endfor %}</tr></thead>
<tbody>
{% for row in rows %}
<tr><th scope="row">{{ row[0] }}</th>{% for cell in row[1:] %}<td>{{ cell }}</td>{% endfor %}</tr>
{% endfor %}
</tbody></table></div>"""


@dataclass(frozen=True)
class Section:
    """One titled part of a page."""

    id: str
    title: str
    body: Markup


def render(template: str, **values: Any) -> Markup:
    """Fill a Jinja template. Only what `render` itself made goes in unescaped."""
    return Markup(_compiled(template).render(**values))


def page(title: str, subtitle: str, sections: Iterable[Section], reload: int | None = None) -> str:
    """Make a whole HTML page of some sections. It may `reload` itself every so many seconds."""
    values = {"title": title, "subtitle": subtitle, "sections": sections, "version": __version__}
    return str(render(_PAGE, style=Markup(_STYLE), reload=reload, **values))


def table(titles: Sequence[str], rows: Iterable[Sequence[Any]], *, words: bool = False) -> Markup:
    """Make a table whose first column names the rows. The others hold numbers, or `words`."""
    return render(_TABLE, titles=titles, rows=rows, words=words)


def number(value: float | None, spread: float | None = None) -> str:
    """Format a figure to three digits: of `spread` if there is one, and else of itself."""
    if value is None:
        return "-"
    size = abs(spread or value) or 1
    if not 1e-5 <= size < 1e12:
        return f"{value:.3g}"
    return f"{value:z,.{max(0, 2 - math.floor(math.log10(size)))}f}"


def with_interval(value: float | None, low: float | None, high: float | None) -> str:
    """Format a figure, with its interval in brackets if it has one."""
    if value is None or low is None or high is None:
        return number(value)
    spread = min(max(abs(value), high - low), 10 * (high - low))
    return f"{number(value, spread)} ({number(low, spread)} to {number(high, spread)})"


def paragraph(text: str) -> Markup:
    """Make a paragraph."""
    return render("<p>{{ text }}</p>", text=text)


def note(text: str) -> Markup:
    """Make a paragraph in small print."""
    return render('<p class="note">{{ text }}</p>', text=text)


def folded(summary: str, body: Markup) -> Markup:
    """Make a part that opens when its summary is clicked."""
    return render("<details><summary>{{ s }}</summary>{{ body }}</details>", s=summary, body=body)


def side_by_side(*parts: Markup) -> Markup:
    """Set parts next to each other."""
    each = '<div class="pair">{% for part in parts %}<div>{{ part }}</div>{% endfor %}</div>'
    return render(each, parts=parts)


@cache
def _compiled(template: str) -> Template:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, finalize=_shown
    )
    return environment.from_string(template)


def _shown(value: Any) -> Any:
    """Coordinates are rounded. A name's control characters could reorder the text around it."""
    if isinstance(value, float):
        return round(value, 1)
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value
