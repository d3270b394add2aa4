"""Reads `partition=file`: a CSV of `index,client,split`."""

from pathlib import Path

import numpy as np
import pandas as pd

from sarto_core.data.splits import SPLIT_NAMES
from sarto_core.errors import UserError

COLUMNS = ("index", "client", "split")


def read_partition(path: Path, pool_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each listed row's number in the pool, its client, and its split, in the pool's order."""
    try:
        table = pd.read_csv(
            path, sep=None, engine="python", dtype=str, na_filter=False, encoding="utf-8-sig"
        )
    except (OSError, ValueError) as error:
        raise UserError(f"partition.path: cannot read {path} as a CSV ({error}).") from error
    table.columns = table.columns.str.strip().str.lower()
    if not set(COLUMNS) <= set(table.columns) or table.empty:
        raise UserError(f"{path} needs the header {','.join(COLUMNS)} and at least one row.")
    index, client, split = (table[column].str.strip() for column in COLUMNS)
    number = pd.to_numeric(index, errors="coerce")
    code = split.str.lower().map({name: code for code, name in enumerate(SPLIT_NAMES)})
    for column, wrong, fix in (
        ("index", ~number.isin(range(pool_size)), f"Use a whole number from 0 to {pool_size - 1}"),
        ("index", number.duplicated(), "List each row once"),
        ("client", client == "", "Name a client"),
        ("split", code.isna(), "Use train, val or test"),
    ):
        if wrong.any():
            row = int(wrong.to_numpy().argmax())
            value = table[column].iloc[row]
            raise UserError(f"{path}, row {row + 2}, column {column}: {value!r} is wrong. {fix}.")
    order = np.argsort(number.to_numpy())
    return (
        number.to_numpy(np.int64)[order],
        client.to_numpy(str)[order],
        code.to_numpy(np.int8)[order],
    )
