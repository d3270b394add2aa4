"""A table of coefficients, as it is stored and as users get it."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sarto_core.config.fields import StrictModel
from sarto_core.names import spreadsheet_text
from sarto_core.storage import write_text

if TYPE_CHECKING:
    import pandas as pd

FILE = "coefficients.csv"
INTERCEPT = "intercept"
_NAMES = "outcome", "term", "reference"


class Coefficient(StrictModel):
    """One term of a linear model, on the link's scale. One with no finite estimate has no figures."""

    outcome: str | None = None
    """The class or the target, if there are several."""
    term: str
    estimate: float | None = None
    se: float | None = None
    low: float | None = None
    high: float | None = None
    p: float | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    spread: float | None = None
    """Its standard deviation between clients."""
    reference: str | None = None


def shared_coefficients(results: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the federation's coefficients in a run's results, if it has any."""
    glm = results.get("details", {}).get("glm")
    return glm.get("coefficients", []) if isinstance(glm, dict) else []


def as_frame(rows: Sequence[Mapping[str, Any]]) -> "pd.DataFrame":
    """Return stored coefficients, indexed by the term, and first by the outcome if there are several."""
    import pandas as pd

    columns = _columns(rows)
    table = pd.DataFrame(rows, columns=columns)
    table = table.astype({name: float for name in columns if name not in _NAMES})
    return table.set_index(columns[: columns.index("term") + 1])


def write_coefficients(folder: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write `coefficients.csv`, if there are any."""
    if rows:
        columns = _columns(rows)
        write_csv(folder / FILE, [columns, *([row[name] for name in columns] for row in rows)])


def write_csv(path: Path, rows: Iterable[Iterable[Any]]) -> None:
    """Write a table in which no text is a formula to a spreadsheet."""
    safe = ([spreadsheet_text(c) if isinstance(c, str) else c for c in row] for row in rows)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(safe)
    write_text(path, text.getvalue())


def _columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    def is_unused(name: str) -> bool:
        return name.startswith(("outcome", "ratio")) and all(row[name] is None for row in rows)

    return [name for name in Coefficient.model_fields if not is_unused(name)]
