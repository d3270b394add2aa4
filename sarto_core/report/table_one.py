"""A description of the clients' columns: as Table 1, as CSV and as a page."""

from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup

from sarto_core.describing.messages import FIGURES
from sarto_core.report.charts import GREY, PALETTE
from sarto_core.report.data import listed
from sarto_core.report.page import Section, folded, note, number, page, paragraph, render, table
from sarto_core.report.small_charts import range_chart, stack_chart
from sarto_core.report.validation import survival_section

Entry = Mapping[str, Any]
LEGEND = (
    "A dash hides a count of 1 to 4, a figure from which one would follow, or a client's own figure that "
    "it does not share. Figures beside a hidden count are rounded. “Difference” is the largest "
    "standardised difference between one client and the rest, or a lower bound where that one is hidden."
)
_ALL, _MOST_BESIDE, _MOST_CATEGORIES = "All", 4, 12
_REST = "hidden, missing or other"
_GRID = """<div class="pair"
 style="align-items:start;grid-template-columns:repeat(auto-fill,minmax(min(24rem,100%),1fr))">
{% for name, remark, body in columns %}
<div style="min-width:0"><b>{{ name }}</b> <span class="note">{{ remark }}</span>{{ body }}</div>
{% endfor %}</div>"""


def csv_rows(described: Mapping[str, Any]) -> Iterator[list[Any]]:
    """Yield the header, and a row for each column, group of rows and category. Hidden cells are empty."""
    keys = "rows", "missing", *FIGURES, "smd"
    yield ["column", "type", "client", "outcome", "category", "count", *keys]
    for name, column in described["columns"].items():
        groups = [(None, None, column["all"] | {"smd": column["smd"]})]
        groups += [(None, outcome, entry) for outcome, entry in column.get("outcomes", {}).items()]
        groups += [(client, None, entry) for client, entry in column["clients"].items()]
        for client, outcome, entry in groups:
            for pair in entry.get("counts", {None: None}).items():
                yield [name, column["type"], client, outcome, *pair, *map(entry.get, keys)]


def overview(described: Mapping[str, Any]) -> list[list[list[str]]]:
    """Return Table 1 with its titles. If the clients are few, they are side by side in another."""
    columns = described["columns"]
    first = next(iter(columns.values()))
    outcomes = [f"{described['by']}={outcome}" for outcome in first.get("outcomes", ())]
    groups = {"outcomes": outcomes} if outcomes else {}
    if len(first["clients"]) in range(2, _MOST_BESIDE + 1) and _has_own_figures(columns):
        groups["clients"] = list(first["clients"])
    tables = [_beside(columns, *pair) for pair in (groups or {"outcomes": []}).items()]
    for row, smd in zip(tables[0], _differences(columns), strict=True):
        row.append(smd)
    return tables


def _beside(columns: Mapping[str, Entry], group: str, titles: list[str]) -> list[list[str]]:
    def entries(column: Entry) -> list[Entry]:
        return [column["all"], *column.get(group, {}).values()]

    first = next(iter(columns.values()))
    rows = [["", _ALL, *titles], ["Rows", *(_count(entry["rows"]) for entry in entries(first))]]
    for name, column in columns.items():
        lines = [_lines(column, entry) for entry in entries(column)]
        rows += [[f"{name}: {label}", *(line[label] for line in lines)] for label in lines[0]]
    return rows


def _differences(columns: Mapping[str, Entry]) -> Iterator[str]:
    """A cell for each row of Table 1."""
    yield from ("Difference", "")
    for column in columns.values():
        yield "-" if column["smd"] is None else f"{column['smd']:.2f}"
        yield from [""] * (len(_lines(column, column["all"])) - 1)


def describe_page(described: Mapping[str, Any]) -> str:
    """Make `describe.html`."""
    columns = described["columns"]
    tables = Markup().join(table(titles, rows) for titles, *rows in overview(described))
    first = next(iter(columns.values()))
    plots = [(name, _remark(column), _plot(name, column)) for name, column in columns.items()]
    introduction = (
        "The columns on which clients differ most come first. A line runs from the first quartile to the "
        "third, with a dot at the median, or for a yes-or-no number at its mean."
    )
    if not _has_own_figures(columns):
        introduction += " No client shows figures of its own: see `sarto join --share-description`."
    warnings = described["warnings"]
    sections = [
        Section("notices", "Check the data first", listed(warnings)) if warnings else None,
        Section("columns", "Each column", paragraph(introduction) + render(_GRID, columns=plots)),
        survival_section(described.get("survival"), described.get("time")),
        Section("table", "Table 1", tables + note(LEGEND)),
    ]
    counts = f"{len(first['clients']):,} clients · {_count(first['all']['rows'])} rows"
    return page(
        "The clients' columns", f"{counts} · {len(columns):,} columns", filter(None, sections)
    )


def _has_own_figures(columns: Mapping[str, Entry]) -> bool:
    return any(
        e["smd"] is not None for column in columns.values() for e in column["clients"].values()
    )


def _count(count: int | None, rows: int | None = None) -> str:
    if count is None:
        return "-"
    return f"{count:,} ({count / rows:.1%})" if rows else f"{count:,}"


def _figure(value: float | str | None, sd: float | None) -> str:
    """A figure that is whole, or has been rounded, gets no zeros that it does not have."""
    if isinstance(value, str):
        return value
    text = number(value, sd)
    is_exact = value is not None and float(text.replace(",", "")) == value
    return text.rstrip("0").rstrip(".") if is_exact and "." in text and "e" not in text else text


def _lines(column: Entry, entry: Entry) -> dict[str, str]:
    """The lines of Table 1 for one column, by their labels."""
    if "counts" in entry:
        pooled = column["all"]["counts"]
        commonest = sorted(pooled, key=lambda name: -(pooled[name] or 0))[:_MOST_CATEGORIES]
        lines = {n: _count(entry["counts"][n], entry["rows"]) for n in pooled if n in commonest}
    else:
        mean, sd, q1, median, q3 = (_figure(entry[key], entry["sd"]) for key in FIGURES)
        lines = {
            "mean (SD)": "-" if entry["mean"] is None else f"{mean} ({sd})",
            "median [quartiles]": "-" if entry["median"] is None else f"{median} [{q1}, {q3}]",
        }
        if _is_flag(column):
            del lines["median [quartiles]"]
    if column["all"]["missing"] != 0:
        lines["no value"] = _count(entry["missing"], entry["rows"])
    return lines


def _is_flag(column: Entry) -> bool:
    """Whether a column of numbers holds only 0 and 1, as its deviation then shows."""
    mean, sd = column["all"].get("mean"), column["all"].get("sd")
    if (
        column["type"] != "number"
        or None in (mean, sd)
        or {column["all"]["q1"], column["all"]["q3"]} - {0, 1}
    ):
        return False
    return abs(sd**2 - mean * (1 - mean)) <= 0.02 * sd**2


def _remark(column: Entry) -> str:
    missing, rows = column["all"]["missing"], column["all"]["rows"]
    parts = [
        "" if column["smd"] is None else f"difference {column['smd']:.2f}",
        f"{missing / rows:.1%} missing" if missing else "",
    ]
    return " · ".join(filter(None, parts))


def _plot(name: str, column: Entry) -> Markup:
    entries, body = [(_ALL, column["all"]), *column["clients"].items()], Markup()
    if "counts" in column["all"]:
        pooled = column["all"]["counts"]
        commonest = sorted(pooled, key=lambda one: -(pooled[one] or 0))[: len(PALETTE) - 1]
        colours = dict(zip((one for one in pooled if one in commonest), PALETTE, strict=False))
        stacks = []
        for label, entry in entries:
            if any(counts := [entry["counts"][one] or 0 for one in colours]):
                shares = {
                    one: count / entry["rows"] for one, count in zip(colours, counts, strict=True)
                }
                stacks.append((label, shares | {_REST: 1 - sum(counts) / entry["rows"]}))
        colours |= {_REST: GREY} if any(shares[_REST] for _, shares in stacks) else {}
        body = stack_chart(stacks, colours, name) if stacks and stacks[0][0] == _ALL else body
    elif column["all"]["median"] is not None:
        keys = ("mean",) * 3 if _is_flag(column) else ("q1", "median", "q3")
        ranges: list[Any] = [
            (label, tuple(_position(entry[key]) for key in keys))
            for label, entry in entries
            if entry["median"] is not None
        ]
        body = range_chart(ranges, name)
    shown = {
        client: entry for client, entry in column["clients"].items() if entry["smd"] is not None
    }
    if shown:
        titles = ["Client", "Rows", *_lines(column, column["all"]), "Difference"]
        rows = [
            [client, _count(entry["rows"]), *_lines(column, entry).values(), f"{entry['smd']:.2f}"]
            for client, entry in shown.items()
        ]
        body += folded(f"Show {len(shown):,} of {len(entries) - 1:,} clients", table(titles, rows))
    return body or note("Its figures are hidden.")


def _position(value: float | str) -> float:
    """A date lies at its year, with the rest as a fraction."""
    if not isinstance(value, str):
        return value
    year, month, day = map(int, value.rsplit("-", 2))
    return year + (month - 1) / 12 + (day - 1) / 365
