"""Summarises one client's columns. Statistics come from its training rows only."""

import re
from collections import Counter

import numpy as np

from sarto_core.config.data import TableData
from sarto_core.config.tables import MOST_CATEGORIES, MOST_CLASSES
from sarto_core.data.tables.columns import Column
from sarto_core.data.tables.description import (
    FEWEST_ROWS_NAMED,
    LONGEST_NAME,
    MOST_NUMBERED_CLASSES,
    ColumnFacts,
    Doubt,
    Moments,
    TargetFacts,
)
from sarto_core.data.tables.encoding import is_filled
from sarto_core.data.tables.spelling import NO_VALUE, label_key
from sarto_core.data.tables.targets import merge_spellings
from sarto_core.errors import UserError

_FEW_VALUES = 20
_ROWS_TO_JUDGE = 10
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|mrn)$|^id[\W_])|[a-z](Id|ID)$")
_COUNTER_NAME = re.compile(
    r"(?i)^(unnamed: \d+|index|idx|#|patient|subject|case|sample|customer)$|id$"
    r"|(^|[\W_])(row|record|serial|key|code|no|nr|num|number)\.?$"
)


def count_labels(column: Column) -> dict[str, int]:
    """Rows for each label, under its commonest spelling."""
    labels, codes = column.labels
    counts = np.bincount(codes, minlength=len(labels)).tolist()
    return merge_spellings(
        (label, count) for label, count in zip(labels, counts, strict=True) if label and count
    )


def describe_target(column: Column, train: np.ndarray, data: TableData) -> TargetFacts:
    moments, values = None, None
    if column.kind == "number" or column.recognise() == "number":
        numbers = column.floats("number") if data.task != "classification" else None
        moments = None if numbers is None else _moments(numbers[train])
    if moments is None or data.positive:
        values = list(count_labels(column))
    elif data.task == "auto":
        distinct = np.unique(column.floats("number"))
        if len(distinct) <= (2 if (distinct % 1).any() else MOST_NUMBERED_CLASSES):
            values = list(count_labels(column))
    if values and (len(values) > MOST_CLASSES or max(map(len, values)) > LONGEST_NAME):
        raise UserError(
            f"{column.origin}: the target {column.name} has {len(values):,} different values, and the "
            f"limit is {MOST_CLASSES:,} classes of {LONGEST_NAME:,} characters. Check data.target."
        )
    return TargetFacts(name=column.name, values=values and sorted(values), moments=moments)


def describe_column(whole: Column, train: np.ndarray, target: Column, typed: bool) -> ColumnFacts:
    """`target` has the training rows only. A `typed` column is one whose type the user gave."""
    column = whole.take(train)
    filled = is_filled(column)
    if not filled.any():
        return ColumnFacts(kind="empty", gaps=True)
    doubt = (None if typed else _oddity(whole)) or ("copy" if _copies(column, target) else None)
    if column.kind == "category":
        blank = all(label.casefold() in NO_VALUE for label in column.values[:20] if label)
        kind = "empty" if blank else "category"
        named = {} if doubt == "text" else _common(column)
        return ColumnFacts.model_validate(
            {"kind": kind, "gaps": blank or not filled.all(), "categories": named, "doubt": doubt}
        )
    values = column.floats(column.kind)
    distinct = np.unique(values[np.isfinite(values)])
    few = column.kind != "date" and len(distinct) <= _FEW_VALUES and not (distinct % 1).any()
    return ColumnFacts(
        kind=column.kind,
        moments=_moments(values),
        gaps=bool(np.isnan(values).any()),
        binary=set(distinct[:3].tolist()) <= {0.0, 1.0},
        timed=column.kind == "date" and bool((distinct % 1).any()),
        categories=_common(column) if few else None,
        doubt=doubt,
    )


def _moments(values: np.ndarray) -> Moments:
    values = values[np.isfinite(values)]
    if not len(values):
        return Moments()
    return Moments(count=len(values), mean=float(values.mean()), std=float(values.std()))


def _common(column: Column) -> dict[str, int]:
    counts = Counter(count_labels(column)).most_common()
    named = [pair for pair in counts if pair[1] >= FEWEST_ROWS_NAMED]
    named = [pair for pair in named if len(pair[0]) <= LONGEST_NAME]
    return dict(sorted(named[:MOST_CATEGORIES]))


def _oddity(column: Column) -> Doubt | None:
    """Whether the column names or describes single rows, where a feature would measure them."""
    rows = int(is_filled(column).sum())
    if rows < _ROWS_TO_JUDGE or column.kind in ("date", "boolean"):
        return None
    if column.kind == "number":
        distinct = np.unique(column.values[np.isfinite(column.values)])
        if (distinct % 1).any():
            return None
        unique = len(distinct) == rows and bool(_COUNTER_NAME.search(column.name))
        steps = np.diff(column.values)
        dense = distinct[-1] - distinct[0] < 1.1 * rows or (steps == steps[0]).all()
        if len(distinct) == rows and dense and not unique and not _ID_NAME.search(column.name):
            return "counter"
    else:
        distinct = column.values[column.values != ""]
        wordy = np.mean([label.count(" ") for label in distinct[:200]]) >= 3
        if wordy and len(distinct) > rows / 2:
            return "text"
        unique = len(distinct) >= 0.9 * rows
    if unique or (_ID_NAME.search(column.name) and len(distinct) > rows / FEWEST_ROWS_NAMED):
        return "identifier"
    if column.kind == "category" and len(distinct) <= _FEW_VALUES:
        numeric = np.array([label_key(label).isdigit() for label in column.values])
        words = rows - int(numeric[column.codes].sum())
        return "mixed" if 0 < words < min(FEWEST_ROWS_NAMED, rows / 2) else None
    return None


def _copies(column: Column, target: Column) -> bool:
    """The column is the target on another scale, or under other names."""
    filled = is_filled(column)
    if filled.sum() < _ROWS_TO_JUDGE:
        return False
    if column.kind == target.kind == "number":
        x, y = column.values[filled], target.values[filled]
        if x.std() > 0 and y.std() > 0 and abs(np.corrcoef(x / x.std(), y / y.std())[0, 1]) > 0.999:
            return True
    own, classes = (
        np.unique((c.values if c.codes is None else c.codes)[filled], return_inverse=True)[1]
        for c in (column, target)
    )
    levels, count = own.max() + 1, classes.max() + 1
    if count < 2 or not 2 <= levels <= min(3 * count, len(own) / 4) or count > MOST_CLASSES:
        return False
    table = np.bincount(own * count + classes, minlength=levels * count).reshape(levels, count)
    # Against always guessing the commonest class, knowing the column leaves almost no errors.
    errors, blind = (len(own) - t for t in (table.max(axis=1).sum(), table.sum(axis=0).max()))
    return bool(blind >= 3 and errors <= 0.02 * blind)
