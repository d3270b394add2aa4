"""`data.key`: which rows of different clients are the same, and how that is said without the keys."""

import hashlib
import hmac
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from sarto_core.data.column_names import find_columns
from sarto_core.data.normalisation import MISSING, text_key
from sarto_core.data.tables.cells.columns import BadCell, Column, cell_style, column_of, is_filled
from sarto_core.errors import UserError
from sarto_core.names import printable

Key = tuple[tuple[bool, Any], ...]
"""For each column, whether its cell is text, and its value. So any two keys have an order."""
SHORTEST_SECRET, _LONGEST_SECRET = 16, 4096
_LONGEST_NUMBER = 100
_MILLISECONDS_A_DAY = 86_400_000


def key_columns(frame: pd.DataFrame, names: Sequence[str]) -> list[Column]:
    """Return each cell in one spelling: 007 as 7, a date as its moment, a word in lower case."""
    origin, columns = frame.attrs.get("origin", "The table"), []
    for name in find_columns(names, frame.columns, origin, "data.key names"):
        column, style = column_of(frame, name, MISSING - {"na"}, as_text=True), cell_style(frame)
        (labels, codes), kind = column.labels, column.recognise(style, reader=1)
        values = np.full(len(labels), np.nan)
        try:
            values[codes] = column.floats(kind, style) if kind in ("number", "date") else np.nan
        except BadCell:
            if kind == "date":
                raise
        spelled = [
            _spelled(*cell, dated=kind == "date") for cell in zip(labels, values, strict=True)
        ]
        merged, distinct = pd.factorize(np.array(spelled, dtype=object))
        columns.append(Column(name, column.rows, distinct, merged[codes], origin=origin))
    return columns


def _spelled(cell: str, value: float, *, dated: bool) -> str:
    if cell.isdecimal() and len(cell) <= _LONGEST_NUMBER and not dated:
        return str(int(cell))  # a float would merge identifiers of more than 15 digits
    if np.isnan(value):
        return text_key(cell)
    if dated:
        moment = np.datetime64(round(value * _MILLISECONDS_A_DAY), "ms")
        return str(moment).removesuffix(".000").removesuffix("T00:00:00")
    return repr(float(value) + 0.0).removesuffix(".0")


def keys_of(columns: Sequence[Column]) -> list[Key]:
    """Return each row's key. Raises `UserError` for a row with none, or two with the same."""
    parts = []
    for column in columns:
        if (blank := ~is_filled(column)).any():
            raise column.format_error(blank, "is missing, and data.key needs it. Fill it in")
        labels, codes = column.labels
        parts.append(list(map([_ordered(label) for label in labels].__getitem__, codes.tolist())))
    keys: list[Key] = list(zip(*parts, strict=True))
    first: dict[Key, int] = {}
    for place, key in enumerate(keys):
        if (earlier := first.setdefault(key, place)) != place:
            raise _twice(columns, earlier, place)
    return keys


def _ordered(cell: str) -> tuple[bool, Any]:
    if len(cell) <= _LONGEST_NUMBER and cell.removeprefix("-").replace(".", "", 1).isdecimal():
        return False, float(cell) if "." in cell else int(cell)
    return True, cell


def _twice(columns: Sequence[Column], earlier: int, later: int) -> BadCell:
    where = printable(
        f"{columns[0].where(earlier)} and {columns[0].where(later).rpartition(', ')[2]}"
    )
    cells = ", ".join(
        f"{column.name} {column.labels[0][column.labels[1][later]][:60]}" for column in columns
    )
    fix = "Delete one, or add a column that tells them apart to data.key."
    error = BadCell(f"{where} have the same key: {printable(cells)}. {fix}")
    error.discreet = f"{where} have the same key. {fix}"
    return error


@dataclass(frozen=True, repr=False)
class Secret:
    """What the sites know and the server does not."""

    value: bytes = b"a simulation, whose one operator has every row"

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """Read a secret's file. However it was saved, the same words are the same secret."""
        fix = "Make one with `openssl rand -hex 32 > secret.txt`, and give a copy to each site."
        try:
            with Path(path).open("rb") as file:
                content = file.read(_LONGEST_SECRET + 1)
        except OSError as error:
            raise UserError(f"--secret: cannot read the file ({error.strerror}). {fix}") from error
        coding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        words = " ".join(content.decode(coding, "backslashreplace").replace("\x1a", "").split())
        if len(words) < SHORTEST_SECRET or len(content) > _LONGEST_SECRET:
            raise UserError(
                f"--secret: the file must hold {SHORTEST_SECRET} to {_LONGEST_SECRET:,} characters. {fix}"
            )
        return cls(words.encode())

    @property
    def mark(self) -> str:
        """A short value that is equal at sites with the same secret, and does not reveal it."""
        return self._derived("mark")[:8].hex()

    def hashes(self, keys: Sequence[Any]) -> np.ndarray:
        """Hash keys by HMAC-SHA-256, cut to 64 bits."""
        secret = self._derived("keys")
        cut = (hmac.digest(secret, json.dumps(key).encode(), "sha256")[:8] for key in keys)
        return np.frombuffer(b"".join(cut), "<i8").astype(np.int64)

    def seal(self, value: Any, context: str) -> str:
        """Encrypt a value so that only the sites can read it."""
        return self._cipher().encrypt(json.dumps(value).encode(), [context.encode()]).hex()

    def unseal(self, sealed: str, context: str) -> Any:
        """Decrypt a value, or return `None` if it was sealed under another secret or context."""
        from cryptography.exceptions import InvalidTag

        try:
            return json.loads(self._cipher().decrypt(bytes.fromhex(sealed), [context.encode()]))
        except (InvalidTag, ValueError):
            return None

    def _cipher(self) -> Any:
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        return AESSIV(self._derived("seal"))

    def _derived(self, purpose: str) -> bytes:
        return hmac.digest(self.value, purpose.encode(), hashlib.sha256)
