"""A comparison's one table, as text, CSV and LaTeX."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd
from rich.filesize import decimal

from sarto.experiments.ranking import Row
from sarto_core.names import printable, spreadsheet_text
from sarto_core.tasks import all_metrics

TITLES = (
    "method",
    "federated",
    "lead",
    "final",
    "worst decile",
    "worse than alone",
    "bytes",
    "seconds",
    "seeds",
    "picked",
)
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}


def _has_units(row: Row) -> bool:
    return bool(row.metric) and not all_metrics()[row.metric].is_share


def by_scenario(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """Group rows under headings that name the scenario and its score."""
    blocks: dict[str, list[Row]] = {}
    for row in rows:
        score = f"test {row.metric.replace('_', ' ')}" + ", %" * (not _has_units(row))
        parts = printable(row.scenario), score if row.metric else ""
        blocks.setdefault(": ".join(filter(None, parts)), []).append(row)
    return blocks


def cells(row: Row) -> list[str]:
    """Format a row's cells as text."""

    def score(value: float | None, spread: float | None = None) -> str:
        plain = _has_units(row)
        shown = [
            f"{v:.{digits}g}" if plain else f"{100 * v:.1f}"
            for v, digits in ((value, 4), (spread, 2))
            if v is not None
        ]
        return " ± ".join(shown) or "-"

    return [
        printable(row.method),
        score(row.federated, row.federated_spread) if row.seeds else "failed",
        ("+" if (row.lead or 0) > 0 else "") + score(row.lead, row.lead_error),
        score(row.final, row.final_spread),
        score(row.worst_decile),
        "-" if row.worse_than_alone is None else f"{row.worse_than_alone:.0%}",
        "-" if row.bytes is None else decimal(round(row.bytes)).removesuffix(" bytes"),
        "-" if row.seconds is None else f"{row.seconds:.1f}",
        str(row.seeds),
        printable(row.setting),
    ]


def columns(rows: Sequence[Row]) -> list[int]:
    """List the places in `TITLES` of the columns that have something to show."""
    used = {
        "lead": any(row.lead is not None for row in rows),
        "picked": any(row.setting for row in rows),
    }
    return [place for place, title in enumerate(TITLES) if used.get(title, True)]


def as_text(rows: Sequence[Row]) -> str:
    """Format the table as aligned plain text."""
    shown = columns(rows)
    widths = [max(map(len, column)) for column in zip(TITLES, *map(cells, rows), strict=True)]

    def line(texts: Sequence[str]) -> str:
        words = (0, len(TITLES) - 1)
        padded = (
            texts[n].ljust(widths[n]) if n in words else texts[n].rjust(widths[n]) for n in shown
        )
        return "  ".join(padded).rstrip()

    blocks = [
        "\n".join([heading, line(TITLES), *(line(cells(row)) for row in block)])
        for heading, block in by_scenario(rows).items()
    ]
    return "\n\n".join(blocks) + "\n"


def as_records(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Return the rows as dictionaries."""
    return [{key: value for key, value in asdict(row).items() if key != "runs"} for row in rows]


def as_csv(records: Sequence[dict[str, Any]]) -> str:
    """Write records as CSV, in which no text can run as a formula."""
    table = pd.DataFrame(records).map(lambda v: spreadsheet_text(v) if isinstance(v, str) else v)
    return table.to_csv(index=False, lineterminator="\n")


def as_latex(rows: Sequence[Row]) -> str:
    """Return a `tabular` for the booktabs package."""
    shown, escapes = columns(rows), str.maketrans(_LATEX)
    aligned = "".join("l" if n in (0, len(TITLES) - 1) else "r" for n in shown)

    def line(texts: Sequence[str]) -> str:
        return " & ".join(texts[n].translate(escapes) for n in shown) + r" \\"

    lines = [rf"\begin{{tabular}}{{{aligned}}}", r"\toprule", line(TITLES)]
    for heading, block in by_scenario(rows).items():
        title = rf"\multicolumn{{{len(shown)}}}{{l}}{{\emph{{{heading.translate(escapes)}}}}} \\"
        lines += [r"\midrule", title, *(line(cells(row)) for row in block)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
