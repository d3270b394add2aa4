"""Which spellings mean the same: of a column's name, of a label, of yes, no and nothing."""

import re
import unicodedata
from collections.abc import Iterable

from sarto_core.errors import UserError, suggest
from sarto_core.names import printable

MISSING = frozenset(
    {"", "?", "na", "n/a", "n.a.", "nan", "nat", "<na>", "null", "\\n"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
"""Missing in any column."""
NO_VALUE = frozenset({"none", "nil", "unknown", "missing", "-", "--", "–", "—", "."})
"""Missing among numbers, dates and booleans. Among categories, each is a category."""
BOOLEANS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y"), 1),
    **dict.fromkeys(("0", "false", "f", "no", "n"), 0),
}
_DECIMAL = re.compile(r"[+-]?[0-9]{1,15}(\.[0-9]*)?")
_INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\ufeff"))


class NoSuchColumn(UserError):
    """A table lacks a column. `discreet` is the message without the names that it does have."""

    discreet = ""


def tidy(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def text_key(text: str) -> str:
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def label_key(label: str) -> str:
    """Equal for labels that differ only in case, spacing, or as 1 does from 1.0."""
    key = text_key(label)
    return f"{float(key) + 0.0:.15g}" if _DECIMAL.fullmatch(key) else key


def column_key(name: str) -> str:
    """Equal for `Heart Rate`, `heart_rate` and `HeartRate`, but not for `x1_1` and `x11`."""
    spaced = re.sub(r"[ _]+", " ", text_key(name))
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


def missing_keys(extra: Iterable[str] | None) -> frozenset[str]:
    return MISSING | {label_key(marker) for marker in extra or ()}


def find_columns(wanted: Iterable[str], names: Iterable[str], where: str, why: str) -> list[str]:
    """Each of `wanted`, as `names` spells it. `why` says who asks, as in "data.target names"."""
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
