"""Writes samples to a folder one at a time, and opens that folder as a pool."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from sarto_core.config.user_data import MOST_TOKENS, SampleData
from sarto_core.data.cache import writing_to
from sarto_core.data.inputs import ArrayInputs, TextInputs, TokenInputs, as_array
from sarto_core.data.samples.labels import merge_labels
from sarto_core.data.samples.pool import Pool, RowFile, mark_of
from sarto_core.errors import UserError
from sarto_core.names import printable
from sarto_core.storage import flush, read_json, write_json

log = logging.getLogger("sarto")
SampleInputs = ArrayInputs | TokenInputs | TextInputs
NO_SPLIT = -1
_WORDS, _HASHES = 40, 1 << 13


class Sample(NamedTuple):
    """One input with its label, its client and its split."""

    x: Any
    y: Any
    owner: str
    side: int
    where: str
    """For a message."""


@dataclass(frozen=True)
class _Written:
    rows: RowFile
    known_marks: np.ndarray

    def read(self, numbers: np.ndarray) -> np.ndarray:
        return self.rows.read(numbers)

    def marks(self, numbers: np.ndarray) -> np.ndarray:
        return self.known_marks[numbers]


def is_stored(folder: Path) -> bool:
    """Say whether a folder holds samples that were written in full."""
    return (folder / "samples.json").exists()


def store_samples(
    samples: Iterable[Sample],
    data: SampleData,
    folder: Path,
    variable: str,
    *,
    rowwise: bool = False,
) -> None:
    """Write samples to `folder`. `variable` is the environment variable that would move it.

    If `rowwise`, a sample that does not fit is left out, and the log says so.
    """
    inputs, file, highest = None, None, 1
    columns: dict[str, list] = {"labels": [], "owners": [], "row_splits": [], "marks": []}
    for sample in samples:
        number = len(columns["labels"])
        try:
            inputs = inputs or _inputs_like(sample.x, data)
            row, label = inputs.row(sample.x), _label(sample.y)
            if (
                number
                and not rowwise
                and isinstance(label, str) != isinstance(columns["labels"][0], str)
            ):
                raise ValueError("the labels mix texts and numbers, and should be of one kind")
        except (TypeError, ValueError) as error:
            if rowwise and inputs:
                log.warning("%s is left out: %s.", printable(sample.where), printable(str(error)))
                continue
            ragged = isinstance(inputs, TokenInputs) and "shape" in str(error)
            hint = " Set data.length to pad and cut sequences." if ragged else ""
            raise UserError(printable(f"{sample.where}: {error}.{hint}")) from error
        with writing_to(folder, variable):
            file = file or RowFile(folder / "rows", row.shape, row.dtype.str)
            file.write(number, row)
        highest = max(highest, int(row.max())) if isinstance(inputs, TokenInputs) else highest
        values = label, sample.owner, sample.side, mark_of(row)
        for column, value in zip(columns.values(), values, strict=True):
            column.append(value)
    if inputs is None:
        raise UserError(f"data={data.name} has no rows. Check what it reads.")
    if isinstance(inputs, TokenInputs):
        inputs = inputs.model_copy(update={"vocabulary": data.vocabulary or highest + 1})
    with writing_to(folder, variable):
        arrays: dict[str, Any] = columns | {"marks": np.array(columns["marks"], dtype=np.uint64)}
        np.savez(folder / "columns.npz", **arrays)
        if file:
            file.flush()
        flush(folder / "columns.npz")
        write_json(folder / "samples.json", {"inputs": inputs.model_dump()})  # last: all is there


def open_samples(folder: Path, data: SampleData, *, rowwise: bool = False) -> Pool:
    """Open a folder that `store_samples` wrote."""
    about = read_json(folder / "samples.json")
    inputs: SampleInputs = TypeAdapter(SampleInputs).validate_python(about["inputs"])
    rows = RowFile(folder / "rows", inputs.shape, "f4" if inputs.kind == "array" else "i4")
    with np.load(folder / "columns.npz") as columns:
        y, classes = merge_labels(columns["labels"], data, rowwise=rowwise)
        owners, row_splits, x = (
            columns["owners"],
            columns["row_splits"],
            _Written(rows, columns["marks"]),
        )
    if NO_SPLIT in row_splits and row_splits.max() != NO_SPLIT:
        raise UserError("Only some rows come with a train and test split. Split all, or none.")
    given = row_splits.astype(np.int8) if len(np.unique(row_splits)) > 1 else None
    return Pool(inputs, x, y, classes, owners if (owners != "").any() else None, row_splits=given)


def _inputs_like(first: Any, data: SampleData) -> SampleInputs:
    inputs: SampleInputs
    if isinstance(first, str):
        inputs = TextInputs(length=data.length or _WORDS, vocabulary=data.vocabulary or _HASHES)
        unused = ["shape"]
    elif (x := np.atleast_1d(as_array(first))).dtype.kind not in "biuf" or not x.size:
        raise ValueError("an input should be one text, or one tensor or array of numbers")
    elif data.inputs == "tokens" or (data.inputs == "auto" and _may_be_tokens(x, data)):
        shape = (data.length,) if data.length else x.shape
        inputs = TokenInputs(
            shape=shape, vocabulary=data.vocabulary or MOST_TOKENS, cut=bool(data.length)
        )
        unused = ["shape"]
    else:
        inputs, unused = ArrayInputs(shape=tuple(data.shape or x.shape)), ["length", "vocabulary"]
    if given := [key for key in unused if getattr(data, key)]:
        raise ValueError(f"data.{given[0]} has no effect on {inputs.kind} inputs. Leave it out")
    return inputs


def _may_be_tokens(x: np.ndarray, data: SampleData) -> bool:
    """JSON has no types: a blank image is all integers. So only a tensor's own type counts."""
    return data.name == "custom" and x.dtype.kind == "i" and x.itemsize >= 4


def _label(value: Any) -> str | int | float:
    if not isinstance(value, str | int | float):
        if (array := as_array(value)).size != 1:
            raise ValueError(
                f"its label has {array.size} values, and several labels for a row are not "
                "supported. Give one class or one number"
            )
        value = array.item()
    if isinstance(value, str):
        return value
    if not isinstance(value, int | float) or not abs(value) < 1e18:
        raise ValueError("its label is missing, or is neither a class nor a finite number")
    return value + 0
