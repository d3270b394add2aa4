"""Reads `partition=file`: a CSV of `index,client,split`."""

from pathlib import Path

import numpy as np
import pandas as pd

from sarto_core.data.column_names import find_columns
from sarto_core.data.normalisation import text_key
from sarto_core.data.pipeline.position_split import SPLIT_NAMES
from sarto_core.data.tables.cells.columns import cell_style, column_of
from sarto_core.data.tables.reading.formats import read_table
from sarto_core.errors import UserError

COLUMNS = ("index", "client", "split")


def read_partition(path: Path, pool_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each listed row's number in the pool, its client, and its split, in the pool's order."""
    table = read_table(path, expect=COLUMNS)
    names = find_columns(COLUMNS, table.columns, str(path), "partition=file needs")
    if table.empty:
        raise UserError(f"{path} needs at least one row below {','.join(COLUMNS)}.")
    index, client, split = (column_of(table, name, frozenset(), as_text=True) for name in names)
    number = index.floats("number", cell_style(table))
    row_splits = [
        SPLIT_NAMES.index(n) if n in SPLIT_NAMES else -1 for n in map(text_key, split.values)
    ]
    clients, places = client.identities()
    code, owners = np.array(row_splits, np.int8)[split.codes], np.array(clients)[places]
    for column, wrong, fix in (
        (
            index,
            ~np.isin(number, np.arange(pool_size)),
            f"Use a whole number from 0 to {pool_size - 1}",
        ),
        (index, pd.Series(number).duplicated().to_numpy(), "List each row once"),
        (client, owners == "", "Name a client"),
        (split, code < 0, "Use train, val or test"),
    ):
        if wrong.any():
            raise column.format_error(wrong, f"is wrong. {fix}")
    order = np.argsort(number)
    return number.astype(np.int64)[order], owners[order], code[order]
