"""Reads a target: one column, or a time with its event, a count with its exposure, or several labels."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from sarto_core.config.data import NO_TARGET
from sarto_core.config.tables import CellStyle
from sarto_core.data.column_names import find_columns
from sarto_core.data.descriptions import MOST_NUMBERED_CLASSES
from sarto_core.data.inputs import TableTarget
from sarto_core.data.normalisation import column_key, find_labels, has_twins
from sarto_core.data.tables.cells.columns import BadCell, Column, column_of, is_filled
from sarto_core.errors import UserError
from sarto_core.tasks import all_tasks, takes_classes, takes_numbers

OUTCOME = "outcome "
"""The start of the role of each column of a target that has several."""


def read_outcomes(
    frame: pd.DataFrame,
    target: TableTarget,
    task: str,
    missing: frozenset[str],
    style_of: Callable[[str], CellStyle],
    reader: int = 2,
) -> dict[str, Column]:
    """Return the target's columns by their roles.

    That of `target` is empty in the rows that cannot be used. It stands for the whole target where
    clients are compared or rows are partitioned: as the time, the rate, or the number of yeses.
    """
    origin = frame.attrs.get("origin", "The table")
    names = {str(name): name for name in frame.columns}

    def cells(name: str, key: str) -> Column:
        (found,) = find_columns([name], names, origin, f"{key} names")
        return column_of(frame, names[found], missing)

    def numbers(name: str, values: float | np.ndarray) -> Column:
        return Column(name, frame.index, np.zeros(len(frame)) + values, None, "number", origin)

    if target.column == NO_TARGET:
        return {"target": numbers(NO_TARGET, 0)}
    if target.labels:
        held = set(map(column_key, names))
        if held.isdisjoint(map(column_key, target.labels)):
            find_columns(target.labels, names, origin, "data.target names")
        parts = [
            _yes_or_no(cells(name, "data.target"))
            if column_key(name) in held
            else numbers(name, np.nan)
            for name in target.labels
        ]
        labels = np.column_stack([part.values for part in parts])
        yeses = np.where(np.isnan(labels).all(axis=1), np.nan, np.nansum(labels, axis=1))
        return _roles(numbers(target.column, yeses), parts)
    first = read_target(cells(target.column, "data.target"), task, style_of(target.column), reader)
    if target.event:
        event = _events(cells(target.event, "data.event"), target.positive)
        return _roles(replace(first, values=first.values + 0 * event.values), [first, event])
    if target.exposure:
        exposure = read_exposure(cells(target.exposure, "data.exposure"), style_of(target.exposure))
        return _roles(replace(first, values=first.values / exposure.values), [first, exposure])
    return {"target": first}


def outcomes_among(roles: Mapping[str, Column]) -> list[Column]:
    """Return the columns that a target was read from."""
    return [c for role, c in roles.items() if role.startswith(OUTCOME)] or [roles["target"]]


def read_exposure(column: Column, style: CellStyle) -> Column:
    """Read the time, the people or whatever else a count was taken over."""
    column = column.read_as("number", style)
    wrong = (column.values < 1e-30) | (column.values > 1e30)
    return _refusing(column, wrong, "is no exposure, which lies above 0. Correct it")


def _roles(target: Column, parts: list[Column]) -> dict[str, Column]:
    return {"target": target} | {f"{OUTCOME}{number}": part for number, part in enumerate(parts)}


def _refusing(column: Column, wrong: np.ndarray, problem: str) -> Column:
    """A column that is read row by row refuses nothing: its wrong cells are missing."""
    if wrong.any() and not column.rowwise:
        raise column.format_error(wrong, problem)
    return replace(column, values=np.where(wrong, np.nan, column.values))


def _yes_or_no(column: Column) -> Column:
    return replace(column, values=column.floats("boolean"), codes=None, kind="number")


def _events(column: Column, positive: list[str]) -> Column:
    labels, codes = column.labels
    if positive:
        named = np.array(find_labels(labels, positive, {}), dtype=int) >= 0
        values = np.where(is_filled(column), named[codes], np.nan)
        return replace(column, values=values, codes=None, kind="number")
    try:
        return _yes_or_no(column)
    except BadCell as error:
        fix = "Correct it, or name the values that mean the event, as in data.positive=dead"
        wrong = np.isin(column.rows, error.rows)
        raise column.format_error(wrong, f"is not 1, 0, yes or no. {fix}") from None


def read_target(column: Column, task: str, style: CellStyle, reader: int = 2) -> Column:
    """Read a target as numbers where it can be. Classes such as 007 and 3.10 keep their spelling."""
    if takes_numbers(task):
        column = column.read_as("number", style)
        wrong = all_tasks()[task].impossible(column.values)
        return _refusing(column, wrong, f"does not fit data.task={task}. Correct it")
    if column.rowwise or column.recognise(style, reader) != "number":
        return column.read_as("category")
    if column.codes is not None and _spelling_matters(column, task, style, reader):
        return column
    try:
        return column.read_as("number", style)
    except UserError:
        if task == "auto":
            raise
        return column.read_as("category")


def _spelling_matters(target: Column, task: str, style: CellStyle, reader: int) -> bool:
    labels = target.values.tolist()
    few = len(labels) <= MOST_NUMBERED_CLASSES
    padded = all(label.isdigit() and len(label) == len(labels[0]) for label in labels)
    if padded and few and any(label[0] == "0" != label for label in labels):
        return True
    labels = [label for label in labels if label]
    dotted = all(re.fullmatch(r"\d+(\.\d+)?", label) for label in labels)
    if reader == 1 or not dotted or not any(float(label) % 1 for label in labels):
        return False
    # With four decimals, a 0 at the end marks a workbook's number.
    if style.decimal == "comma" or not any(re.search(r"\.\d{0,2}0$", label) for label in labels):
        return False
    two_as_numbers = len(set(map(float, labels))) <= 2
    repeated = few and len(target.rows) >= 4 * len(labels)
    return takes_classes(task) or two_as_numbers or (repeated and has_twins(labels))
