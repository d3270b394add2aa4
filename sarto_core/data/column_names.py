"""Finds a table's columns by the names that a user gave, however the table spells them."""

from collections.abc import Iterable

from sarto_core.data.normalisation import column_key
from sarto_core.errors import UserError, suggest
from sarto_core.names import printable


class NoSuchColumn(UserError):
    """A table lacks a column. `discreet` is the message without the names that it does have."""

    discreet = ""


def find_columns(wanted: Iterable[str], names: Iterable[str], where: str, why: str) -> list[str]:
    """Return each of `wanted`, as `names` spells it. `why` says who asks, as in "data.target names"."""
    by_key = {column_key(name): name for name in names}
    found = []
    for name in wanted:
        if column_key(name) not in by_key:
            problem = printable(f"{where} has no column {name!r}, which {why}.")
            error = NoSuchColumn(f"{problem} {printable(suggest(name, by_key.values()))}")
            error.discreet = problem
            raise error
        found.append(by_key[column_key(name)])
    return found
