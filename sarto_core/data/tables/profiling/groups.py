"""Recognises the column that says which rows are of one patient, customer or other subject.

A model that is tested on a subject that it trained on can score by memory. So such a column is
split by, and its values stay at home.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sarto_core.data.tables.cells.columns import Column, is_filled
from sarto_core.data.tables.profiling.leaks import TargetColumn

_PERSON = (
    "patient|patienten|pat|pt|subject|subj|participant|proband|person|individual|respondent|donor"
    "|customer|cust|user|member|student|pupil|employee"
)
_UNIT = "client|child|resident|household|family|case|fall|account|study|record|nhs|hospital|animal"
_TAG = "id|uid|uuid|guid|identifier|no|nr|num|number|nummer|code|key|ref|name|hash|pseudonym|#"
_OF_A_PERSON = re.compile(
    rf"(.* )?(({_PERSON}) ?({_TAG})|mrn|usubjid|ssn|empi|pseudonym|medical record ?({_TAG}))( \d+)?"
    rf"|(id|no|nr) ?({_PERSON})"
)
_MAYBE_OF_A_PERSON = re.compile(
    rf"{_PERSON}|(.* )?({_UNIT}) ?({_TAG})|(anon |pseudo )?(id|pid|uid|uuid|guid)"
    r"|case|pseudo|(full |last |sur)?name|e ?mail"
)
_OF_SOMETHING = re.compile(r"(.* )?(id|uuid|guid)|id .*")
_SERIAL = re.compile(r"(\D*)\d+|[0-9a-f-]{8,}")
_FEWEST_PEOPLE, _FEWEST_UNITS, _FEWEST_UNNAMED = 4, 10, 20
_MOST_ROWS_EACH = 50


class Grouping(NamedTuple):
    """What a table's columns say about subjects."""

    column: Column | None
    """The one to split by."""
    private: set[str]
    """The names of those whose values stay at home, that one among them."""


def names_something(name: str) -> bool:
    """Say whether a column's name says that its values are labels for rows or subjects."""
    words = _words(name)
    return any(p.fullmatch(words) for p in (_OF_A_PERSON, _MAYBE_OF_A_PERSON, _OF_SOMETHING))


def person_by_name(columns: Iterable[Column]) -> Column | None:
    """Find a column of subjects by its name alone, since under privacy rows may not decide a split."""
    named = [column for column in columns if _OF_A_PERSON.fullmatch(_words(column.name))]
    return min(named, key=lambda column: _words(column.name), default=None)


def find_grouping(columns: Iterable[Column], owners: np.ndarray) -> Grouping:
    """Find the column of subjects. `owners` numbers each row's client: two may each have a patient 1."""
    ranked, private = [], set()
    for column in columns:
        if not (names_something(column.name) or _serial(column)) or not _holds_labels(column):
            continue
        words, (levels, rows) = _words(column.name), _levels(column, owners)
        each, coded = levels / (owners.max() + 1), any(map(_has_digit, column.labels[0][:50]))
        if _OF_A_PERSON.fullmatch(words) or (re.fullmatch(_PERSON, words) and coded):
            rank, enough = 0, each >= _FEWEST_PEOPLE or 2 * levels > rows
            if enough or column.kind == "category" or _OF_A_PERSON.fullmatch(words):
                private.add(column.name)
        elif _MAYBE_OF_A_PERSON.fullmatch(words) and coded:
            rank, enough = 1, levels >= _FEWEST_UNITS and each >= 2 and levels < rows
            enough &= words == "id" or rows <= _MOST_ROWS_EACH * levels
        else:
            rank, enough = 2, levels >= _FEWEST_UNNAMED and levels < rows <= 3 * levels
        if enough:
            ranked.append((rank, levels, words, column))
            private.add(column.name)
    best = min(ranked, key=lambda entry: entry[:3], default=None)
    return Grouping(best and best[-1], private)


def looks_like_subjects(column: Column, owners: np.ndarray) -> bool:
    """Say whether a column that was not recognised holds many codes with a few rows each."""
    if not _holds_labels(column) or not (names_something(column.name) or _serial(column)):
        return False
    levels, rows = _levels(column, owners)
    return len(column.labels[0]) >= _FEWEST_UNNAMED and 1.5 <= rows / levels <= _MOST_ROWS_EACH


def fixes_the_target(column: Column, owners: np.ndarray, outcome: TargetColumn) -> bool:
    """Say whether a column has many values, and the rows of each mostly share their target."""
    if not _holds_labels(column):
        return False
    distinct, filled = len(column.labels[0]), np.flatnonzero(is_filled(column))
    classes = 2 if outcome.classes is None else outcome.classes.max() + 1
    if distinct <= max(3 * classes, _FEWEST_UNITS if column.kind == "number" else 0):
        return False
    if (
        np.bincount(column.labels[1][filled], minlength=1).max() > len(filled) / 5
    ):  # as with an amount of 0
        return False
    codes = owners[filled] * distinct + column.labels[1][filled]
    order = np.argsort(codes, kind="stable")
    same = np.diff(codes[order]) == 0
    if same.sum() < 30:
        return False
    # A row is compared with the next of its value, and with one of the next value, so that a
    # measurement that foretells the target passes. Both start from the same rows, since the target
    # may scatter more at rare values.
    known, firsts = outcome.take(filled[order]), np.flatnonzero(same)
    starts = np.flatnonzero(np.r_[True, ~same])
    sizes = np.diff(starts, append=len(filled))
    following = np.searchsorted(starts, firsts, side="right") % len(starts)
    others = starts[following] + firsts % sizes[following]
    within, between = (known.disagreement(firsts, seconds) for seconds in (firsts + 1, others))
    each = len(filled) / len(starts)
    small_groups = (
        distinct >= _FEWEST_UNNAMED and 3 <= each <= _MOST_ROWS_EACH and same.sum() >= 150
    )
    return between > 0.5 and within <= (0.6 if small_groups else 0.1) * min(between, 1)


def _words(name: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|[^\w#]|_", " ", name)
    return " ".join(spaced.casefold().split())


def _holds_labels(column: Column) -> bool:
    if column.kind == "number":
        return not (column.values % 1 > 0).any()
    return column.kind == "category"


def _has_digit(label: str) -> bool:
    return any(map(str.isdigit, label))


def _levels(column: Column, owners: np.ndarray) -> tuple[int, int]:
    """How many different values the clients hold, and in how many rows."""
    filled = is_filled(column)
    codes = column.labels[1][filled] * (owners.max(initial=0) + 1) + owners[filled]
    return len(np.unique(codes)), int(filled.sum())


def _serial(column: Column) -> bool:
    """As in P001, P002…, or hashes."""
    if column.kind != "category":
        return False
    found = [_SERIAL.fullmatch(label.casefold()) for label in column.values[:200] if label]
    prefixes = {candidate[1] for candidate in found if candidate}
    return (
        bool(found)
        and all(found)
        and "" not in prefixes
        and len(prefixes) <= max(1, len(found) // 20)
    )
