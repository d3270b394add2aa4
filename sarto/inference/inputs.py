"""Reads the images, arrays and texts that `predict` and `evaluate` are given."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from sarto_core.config import Config
from sarto_core.config.user_data import ImagesData
from sarto_core.data.column_names import find_columns
from sarto_core.data.images.folders import image_names
from sarto_core.data.images.manifest import Manifest
from sarto_core.data.images.source import decode
from sarto_core.data.inputs import ImageInputs, TableInputs, TextInputs, as_array
from sarto_core.data.normalisation import column_key, label_key
from sarto_core.data.samples.labels import find_classes
from sarto_core.data.samples.leaf import read_leaf
from sarto_core.data.samples.pool import RowView
from sarto_core.data.schema import Schema
from sarto_core.data.tables.reading.formats import read_table
from sarto_core.errors import UserError, suggest
from sarto_core.tasks import task_of

_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".parquet", ".csv.gz", ".tsv.gz")
_FORMS = {
    "image": "an image file, a folder or a manifest of images, a .npy of images",
    "text": "a .txt with a text on each line, a table with a column text, LEAF's JSON",
}


@dataclass(frozen=True)
class NewRows:
    """The encoded inputs of new rows, and their labels if they have any."""

    x: Any
    """Encoded. Image files are decoded as they are asked for."""
    labels: Any = None
    files: list[str] | None = None
    """Where sarto chose the images' order, their names."""


def read_new(data: Any, schema: Schema, config: Config, *, labelled: bool) -> NewRows:
    """Read new rows. With `labelled`, read their labels too, and leave out rows that have none."""
    from torch.utils.data import Dataset

    inputs = schema.inputs
    assert not isinstance(inputs, TableInputs)
    if isinstance(inputs, ImageInputs) and _is_list_of_paths(data):
        return NewRows(_lazily([Path(file).expanduser() for file in data], inputs))
    if isinstance(data, Dataset):
        return _from_dataset(data, schema)
    if not isinstance(data, str | os.PathLike):
        return NewRows(inputs.encode(data))
    path = Path(data).expanduser()
    name = path.name.lower()
    if isinstance(inputs, ImageInputs) and not name.endswith((".npy", ".npz")):
        if path.is_dir():
            return _from_folder(path, inputs, schema.classes)
        if name.endswith(_TABLES):
            return _from_manifest(path, schema, config, labelled)
        return NewRows(decode(path, inputs)[None])
    if name.endswith((".json", ".json.gz")):
        samples = list(read_leaf(path))
        return NewRows(
            inputs.encode([sample.x for sample in samples]), [sample.y for sample in samples]
        )
    if isinstance(inputs, TextInputs):
        return _from_texts(path, inputs)
    x, y = _arrays(path, inputs.kind)
    return NewRows(inputs.encode(x), y)


def targets(labels: Any, count: int, schema: Schema) -> np.ndarray:
    """Encode labels: values, or classes by name or, where the names are not numbers, by number."""
    row = "image" if isinstance(schema.inputs, ImageInputs) else "row"
    shape = (count,) if schema.values == 1 else (count, schema.values)
    given = None if labels is None else as_array(labels)
    if given is None or given.shape not in (shape, (count, schema.values)):
        raise UserError(
            f"Scores need a label for each of the {count:,} {row}s. Give a .npz with {row}s as x "
            "and labels as y, a table with a column label or, in Python, labels=."
        )
    if not schema.classes:
        try:
            values = np.asarray_chkfinite(given.reshape(shape), dtype=np.float64)
        except ValueError as error:
            raise UserError("Each label must be a finite number. Correct the others.") from error
        return task_of(schema).encode(values)
    names = [f"{v:g}" if isinstance(v, float) else str(v) for v in given.reshape(-1).tolist()]
    distinct = list(dict.fromkeys(names))
    known = dict(zip(distinct, find_classes(distinct, schema.classes), strict=True))
    if not any(name.isdigit() for name in schema.classes):
        known |= {str(number): number for number in range(schema.outputs)}
    if strange := [label for label in distinct if known[label] < 0]:
        raise UserError(
            f"The label of {row} {names.index(strange[0]) + 1} is {strange[0]!r}, which is not a "
            f"class. {suggest(strange[0], schema.classes)}"
        )
    return np.array([known[label] for label in names], dtype=np.int64)


def _is_list_of_paths(data: Any) -> bool:
    return isinstance(data, list | tuple) and {isinstance(d, str | Path) for d in data} == {True}


def _lazily(files: list[Any], inputs: ImageInputs) -> RowView:
    def read(numbers: np.ndarray) -> np.ndarray:
        return np.stack([decode(files[number], inputs) for number in numbers])

    shape = (len(files), inputs.height, inputs.width, inputs.channels)
    return RowView(read, np.arange(len(files)), shape)


def _from_dataset(data: Any, schema: Schema) -> NewRows:
    from torch.utils.data import IterableDataset

    items = list(data) if isinstance(data, IterableDataset) else [data[n] for n in range(len(data))]
    rows = [item if isinstance(item, tuple | list) else (item,) for item in items]
    assert not isinstance(schema.inputs, TableInputs)
    x = schema.inputs.encode([row[0] for row in rows])
    return NewRows(x, [as_array(row[1]) for row in rows if len(row) > 1] or None)


def _from_folder(root: Path, inputs: ImageInputs, classes: list[str]) -> NewRows:
    """An image's label is the outermost of its folders that is named as a class."""
    names, keys = image_names(root), set(map(label_key, classes))
    labels = []
    for name in names:
        folders = name.split("/")[:-1] or [root.absolute().name]
        labels.append(
            next((folder for folder in folders if label_key(folder) in keys), folders[-1])
        )
    return NewRows(_lazily([root / name for name in names], inputs), labels, names)


def _from_manifest(path: Path, schema: Schema, config: Config, labelled: bool) -> NewRows:
    assert isinstance(schema.inputs, ImageInputs)
    settings = config.data if isinstance(config.data, ImagesData) else ImagesData(name="images")
    manifest = Manifest(path, settings)
    files, labels = manifest.files(), None
    if labelled:
        labels, places = manifest.labels(schema.task)
        files = [files[place] for place in places]
    return NewRows(_lazily(files, schema.inputs), labels)


def _from_texts(path: Path, inputs: TextInputs) -> NewRows:
    if path.suffix.lower() == ".txt":
        try:
            lines = path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")
        except (OSError, UnicodeError) as error:
            raise _unreadable(path, "text", error) from error
        return NewRows(inputs.encode(lines))
    if not os.path.exists(path):  # noqa: PTH110 - it may be a text, and too long for a name
        raise UserError(f"There is no file {path}. In Python, give texts as a list.")
    table = read_table(path, expect=["text", "label"])
    (text,) = find_columns(["text"], table.columns, str(path), "the model needs")
    labels = [table[name].tolist() for name in table.columns if column_key(name) == "label"]
    texts = table[text].astype(object).fillna("").map(str).tolist()
    return NewRows(inputs.encode(texts), labels[0] if labels else None)


def _arrays(path: Path, kind: str) -> tuple[np.ndarray, np.ndarray | None]:
    try:
        if path.suffix.lower() not in (".npy", ".npz"):
            raise ValueError("it is of another kind")
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored, None
        with stored:
            return stored["x"], stored.get("y")
    except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
        raise _unreadable(path, kind, error) from error


def _unreadable(path: Path, kind: str, error: Exception) -> UserError:
    forms = _FORMS.get(kind, "a .npy of rows, LEAF's JSON")
    arrays = "" if kind == "text" else ", or a .npz with them as x and their labels as y"
    cause = getattr(error, "strerror", None) or error
    return UserError(f"Cannot read {path} ({cause}). This model takes {forms}{arrays}.")
