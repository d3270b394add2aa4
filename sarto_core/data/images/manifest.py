"""Lists the images of a manifest: a table with a row for each image."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from sarto_core.config.data import NO_GROUP, Split, TableData
from sarto_core.config.user_data import ImagesData
from sarto_core.data.column_names import find_columns
from sarto_core.data.images.folders import Listing
from sarto_core.data.normalisation import MISSING, column_key, label_key, text_key
from sarto_core.data.samples.pool import SPLITS_BY_NAME
from sarto_core.data.tables.cells.columns import BadCell, Column, cell_style, column_of, is_filled
from sarto_core.data.tables.outcomes import read_target
from sarto_core.data.tables.profiling.groups import names_something, person_by_name
from sarto_core.data.tables.reading.formats import parse_rowwise, read_file, read_table
from sarto_core.errors import UserError
from sarto_core.tasks import takes_numbers

_USUAL_NAMES = {
    "data.path_column": ("path", "file", "filename", "filepath", "image", "imagepath"),
    "data.target": ("label", "class"),
    "data.client_column": ("client",),
    "split.group": ("group", "patient", "patientid"),
    "split": ("split",),
}
_SEVERAL = "Several labels for an image are not supported"


class Manifest:
    """A table that lists images."""

    def __init__(self, path: Path, data: ImagesData, *, rowwise: bool = False) -> None:
        """If `rowwise`, a row with a wrong cell is left out, and the warnings say so."""
        self._path, self._data = path, data
        written = TableData(target=data.target, encoding=data.encoding, sheet=data.sheet)
        expect = [data.path_column] if data.path_column else _USUAL_NAMES["data.path_column"]
        if rowwise:
            self._table = parse_rowwise(read_file(path), str(path), written, TableData())
        else:
            self._table = read_table(path, written, expect=[*expect, *_USUAL_NAMES["data.target"]])
        self.warnings: list[str] = list(self._table.attrs.get("warnings", []))
        if self._table.empty:
            raise UserError(f"{path} lists no images. It needs a row for each, below its header.")

    def files(self) -> list[str]:
        """Return each row's file. A path is taken from the manifest's folder, and may use backslashes."""
        name = self._name("data.path_column", self._data.path_column, needed=True)
        cells = self._table[name].astype(object).fillna("").tolist()
        files = [self._locate(str(cell)) for cell in cells]
        if not all(files):
            problem = f"is not a file. Give its path from {self._path.parent}, or delete the row"
            raise self._text(name).format_error(np.array(files) == "", problem)
        return files

    def labels(self, task: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the labels of the rows that have one, and those rows' places."""
        name = self._name("data.target", self._data.target, needed=True)
        column = read_target(column_of(self._table, name, MISSING), task, cell_style(self._table))
        places = np.flatnonzero(is_filled(column))
        if not len(places):
            raise UserError(f"{self._path} has no label in its column {name}. Fill it in.")
        if (column := column.take(places)).codes is None:
            whole = not (column.values % 1).any() and not takes_numbers(task)
            return column.values.astype(np.int64) if whole else column.values, places
        names, codes = column.identities()
        declared, keys = set(map(label_key, self._data.classes or ())), set(map(label_key, names))
        several = [_is_several(name, keys) and label_key(name) not in declared for name in names]
        if any(several):
            problem = f"looks like a list. {_SEVERAL}: keep one, or name it in data.classes"
            raise column.format_error(np.array(several)[codes], problem)
        return np.array(names)[codes], places

    def listing(self, split: Split) -> Listing:
        """List the images with their labels, clients and groups."""
        while True:
            try:
                return self._listing(split)
            except BadCell as error:
                if not self._table.attrs.get("rowwise"):
                    raise
                self.warnings.append(f"{error} Such rows are left out: {len(error.rows)}.")
                self._table = self._table.drop(index=list(error.rows))

    def _listing(self, split: Split) -> Listing:
        files, (labels, places) = self.files(), self.labels(self._data.task)
        if (again := pd.Series(files).duplicated().to_numpy()).any():
            column = self._text(self._name("data.path_column", self._data.path_column))
            raise column.format_error(again, f"is listed twice. {_SEVERAL}: keep one row")
        if unlabelled := len(files) - len(places):
            self.warnings.append(f"Images with no label are left out: {unlabelled:,}.")
        owners = self._filled("data.client_column", self._data.client_column, places)
        groups = self._groups(split, places)
        if groups is not None and owners is not None:  # two sites may each have a patient 1
            groups = np.char.add(np.char.add(owners, "/"), groups)
        dates, row_splits = self._dates(split.by, places), self._row_splits(places)
        files = [files[place] for place in places]
        return Listing(files, labels, owners, groups, dates, row_splits, self.warnings)

    def _name(self, key: str, given: str | None, *, needed: bool = False) -> str | None:
        columns, origin = self._table.columns, str(self._path)
        if given:
            return find_columns([given], columns, origin, f"{key} names")[0]
        by_key = {column_key(name): name for name in columns}
        found = next((by_key[name] for name in _USUAL_NAMES[key] if name in by_key), None)
        if needed and not found:
            note = f" {_SEVERAL}." if key == "data.target" and len(columns) > 2 else ""
            raise UserError(
                f"{origin} has no column {_USUAL_NAMES[key][0]!r}. Give it a header with one, or "
                f"name the column in {key}.{note}"
            )
        return found

    def _text(self, name: str | None) -> Column:
        return column_of(self._table, name, frozenset(), as_text=True)

    def _filled(self, key: str, given: str | None, places: np.ndarray) -> np.ndarray | None:
        if not (name := self._name(key, given)):
            return None
        column = self._text(name).take(places)
        if (blank := ~is_filled(column)).any():
            raise column.format_error(blank, f"is missing, and {key} needs it. Fill it in")
        names, codes = column.identities()
        return np.array(names)[codes]

    def _groups(self, split: Split, places: np.ndarray) -> np.ndarray | None:
        if split.group == NO_GROUP:
            return None
        name = self._name("split.group", split.group)
        if not name and split.follows == "content":
            taken = self._name("data.client_column", self._data.client_column)
            found = person_by_name(
                self._text(name)
                for name in self._table.columns
                if name != taken and names_something(name)
            )
            name = found.name if found else None
        return self._filled("split.group", name, places) if name else None

    def _dates(self, by: str, places: np.ndarray) -> np.ndarray | None:
        if by in ("random", "order"):
            return None
        column = column_of(self._table, self._name("split.by", by), MISSING).take(places)
        style = cell_style(self._table)
        dates = column.floats("number" if column.recognise(style) == "number" else "date", style)
        if (blank := np.isnan(dates)).any():
            raise column.format_error(blank, "is missing, and split.by needs it. Fill it in")
        return dates

    def _row_splits(self, places: np.ndarray) -> np.ndarray | None:
        if not (name := self._name("split", None)):
            return None
        names, codes = (column := self._text(name).take(places)).labels
        row_splits = np.array([SPLITS_BY_NAME.get(text_key(name), -1) for name in names], np.int8)[
            codes
        ]
        if (row_splits < 0).any():
            raise column.format_error(row_splits < 0, "is not train, val or test. Correct it")
        return row_splits if len(set(row_splits)) > 1 else None

    def _locate(self, cell: str) -> str:
        for spelling in dict.fromkeys((cell, cell.strip(), cell.strip().replace("\\", "/"))):
            # Strings, since a Path for each of a million rows takes seconds.
            file = os.path.normpath(os.path.join(self._path.parent, spelling))  # noqa: PTH118
            if os.path.isfile(file):  # noqa: PTH113
                return file
        return ""


def join_listings(listings: Sequence[Listing], names: Sequence[str]) -> Listing:
    """Join the listings of several manifests. One that names no clients is a client itself."""
    columns: dict[str, list[np.ndarray]] = {
        "owners": [],
        "groups": [],
        "dates": [],
        "row_splits": [],
    }
    for name, listing in zip(names, listings, strict=True):
        owners = np.full(len(listing.files), name) if listing.owners is None else listing.owners
        groups = listing.groups
        if groups is not None and listing.owners is None:
            groups = np.char.add(f"{name}/", groups)
        for key, column in zip(
            columns, (owners, groups, listing.dates, listing.row_splits), strict=True
        ):
            columns[key] += [] if column is None else [column]
    for key, title in (("groups", "group"), ("row_splits", "split")):
        if len(columns[key]) not in (0, len(listings)):
            raise UserError(f"Only some manifests have a {title} column. Give it to all, or none.")
    labels = [listing.labels for listing in listings]
    if any(label.dtype.kind == "U" for label in labels):
        labels = [
            label if label.dtype.kind == "U" else np.char.mod("%.15g", label) for label in labels
        ]
    return Listing(
        [file for listing in listings for file in listing.files],
        np.concatenate(labels),
        warnings=[text for listing in listings for text in listing.warnings],
        **{key: np.concatenate(parts) if parts else None for key, parts in columns.items()},
    )


def _is_several(label: str, keys: set[str]) -> bool:
    """As in `cat|dog`, or in `cat, dog` where each is a label too."""
    parts = [label_key(part) for part in label.split(",")]
    return bool(re.search(r"\w ?[|;] ?\w|^\[.*,", label)) or (len(parts) > 1 and set(parts) <= keys)
