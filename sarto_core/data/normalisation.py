"""Which spellings mean the same: of a column's name, of a label, of yes, no and nothing.

An export carries a copy of this file, so it imports nothing of sarto's.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal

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


def tidy(text: str) -> str:
    """Normalise a text's Unicode form and spacing, and drop invisible characters."""
    if not (text.isascii() and text.isprintable()):
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def text_key(text: str) -> str:
    """Return a key that is equal for texts that differ only in case, spacing or Unicode form."""
    return unicodedata.normalize("NFKC", tidy(text)).casefold()


def folded(text: str) -> str:
    """Return a tidy text as numbers and dates are parsed from it."""
    return (text if text.isascii() else unicodedata.normalize("NFKC", text)).lower()


def label_key(label: str) -> str:
    """Return a key that is equal for labels that differ only in case, spacing, or as 1 does from 1.0."""
    key = text_key(label)
    return f"{float(key) + 0.0:.15g}" if _DECIMAL.fullmatch(key) else key


def cell_text(value: object) -> str:
    """Return a cell of any type as text that has one reading. A fourth decimal rules out thousands."""
    if isinstance(value, str):
        return tidy(value)
    if isinstance(value, float):
        text = "" if math.isnan(value) else repr(float(value) + 0.0).removesuffix(".0")
    elif isinstance(value, Decimal):
        text = f"{value:f}"
    else:
        return tidy(value.decode(errors="replace") if isinstance(value, bytes) else str(value))
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text


def column_key(name: str) -> str:
    """Return a key that is equal for `Heart Rate`, `heart_rate` and `HeartRate`, but not for `x1_1`
    and `x11`.
    """
    spaced = re.sub(r"[ _]+", " ", text_key(name))
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


def missing_keys(extra: Iterable[str] | None, *, categories: bool = False) -> frozenset[str]:
    """Return the keys of missing cells. Among declared `categories`, NA may be North America."""
    usual = MISSING - {"na", "nan", "nat", "null"} if categories else MISSING
    return usual | {label_key(marker) for marker in extra or ()}


def has_twins(labels: Iterable[str]) -> bool:
    """Say whether two labels differ only as numbers may: 0420 and 420, or 3.1 and 3.10.

    Among whole numbers, 1 and 1.0 are one label that two programs wrote.
    """
    numeric = {key for label in labels if _DECIMAL.fullmatch(key := text_key(label))}
    if all(float(key).is_integer() for key in numeric):
        numeric = {key.partition(".")[0] for key in numeric}
    return len(set(map(label_key, numeric))) < len(numeric)


def key_among(labels: Iterable[str], *, exact: bool = False) -> Callable[[str], str]:
    """Return the key by which a cell is matched to these labels."""
    return text_key if exact or has_twins(labels) else label_key


def find_labels(
    labels: Iterable[str], names: Sequence[str], aliases: Mapping[str, str], *, exact: bool = False
) -> list[int]:
    """Return each label's place among `names`, or −1. `aliases` are other words for some of them."""
    key = key_among(names, exact=exact)
    places = {key(name): place for place, name in enumerate(names)}
    places = {key(word): places.get(key(name), -1) for word, name in aliases.items()} | places
    return [places.get(key(label), -1) for label in labels]


def is_yes_and_no(labels: Iterable[str]) -> bool:
    """Say whether labels mean yes and no. T, F and N do not: a letter may mean something else."""
    keys = set(map(label_key, labels))
    letters = {key[0] for key in keys if key.isalpha()}
    one_pair = letters <= {"t", "f"} or letters <= {"y", "n"}
    return keys <= BOOLEANS.keys() and (one_pair or not keys & {"t", "f", "y", "n"})
