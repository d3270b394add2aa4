"""Runs the exported model in this folder. It needs onnxruntime and pandas, and nothing else.

    python predict.py rows.csv        # or an image file, a .npy, or a .txt with a text on each line

From Python, `predict(rows)` takes a DataFrame, an array, or a list of image files or of texts,
and gives a DataFrame. Image files need pillow too.
"""

import json
import os
import re
import runpy
import sys
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

HERE = Path(__file__).resolve().parent


def predict(rows: Any, folder: Path = HERE) -> pd.DataFrame:
    about = json.loads((folder / "model.json").read_bytes())
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(os.fspath(folder / "model.onnx"))
    if "images" in about["inputs"]:
        feed = {
            "images": _images(rows, tuple(about["inputs"]["images"]), about["encoding"], folder)
        }
    elif "tokens" in about["inputs"]:
        feed = {"tokens": _tokens(rows, about["inputs"]["tokens"], about["encoding"], folder)}
    elif "values" in about["inputs"]:
        shape = (len(rows), *about["inputs"]["values"])
        feed = {"values": np.asarray(rows, dtype=np.float32).reshape(shape)}
    else:
        feed = _table(rows, about)
    prediction, *probabilities = session.run(None, feed)
    columns = {"prediction": prediction}
    for number, name in enumerate(about["classes"]):
        columns[f"p_{name}"] = probabilities[0][:, number]
    return pd.DataFrame(columns, index=rows.index if isinstance(rows, pd.DataFrame) else None)


def _images(rows: Any, shape: tuple[int, ...], encoding: dict, folder: Path) -> np.ndarray:
    if any(isinstance(row, str | Path) for row in rows):
        read = runpy.run_path(os.fspath(folder / "pixels.py"))["read_pixels"]
        rows = [read(file, *shape, encoding["fit"], encoding["bits"]) for file in rows]
    images = np.asarray(rows, dtype=np.float32)
    if images.shape[1:] not in (shape, shape[:2] if shape[2] == 1 else shape, (np.prod(shape),)):
        raise ValueError(f"Each image must have the shape {shape}, not {images.shape[1:]}.")
    return images.reshape(-1, *shape)


def _tokens(rows: Any, shape: list[int], encoding: dict, folder: Path) -> np.ndarray:
    if encoding.get("alphabet"):
        numbered = runpy.run_path(os.fspath(folder / "words.py"))["number_characters"]
        rows = [numbered(text, encoding["length"], encoding["alphabet"]) for text in rows]
    elif encoding["kind"] == "text":
        hashed = runpy.run_path(os.fspath(folder / "words.py"))["hash_words"]
        rows = [hashed(text, encoding["length"], encoding["vocabulary"]) for text in rows]
    elif len(shape) == 1:
        kept = shape[0] if encoding["cut"] else None
        rows = [[*row[:kept], *[0] * (shape[0] - len(row))] for row in rows]
    return np.asarray(rows, dtype=np.int64)


def _table(rows: pd.DataFrame, about: dict[str, Any]) -> dict[str, np.ndarray]:
    found = {_column_key(str(name)): name for name in rows.columns}
    cells, feed = about["cells"], {}
    for given, names in about["inputs"].items():
        columns = []
        for name in names:
            if _column_key(name) not in found:
                raise ValueError(f"The rows have no column {name!r}, which the model needs.")
            kind = about["encoding"]["features"][name]["type"]
            codes, distinct = pd.factorize(rows[found[_column_key(name)]])
            try:
                values = [_read(str(cell), kind, cells) for cell in (*distinct, "")]
            except ValueError as error:
                raise ValueError(f"Column {name}: {error}") from error
            columns.append(np.array(values, dtype=object if kind == "category" else float)[codes])
        feed[given] = np.stack(columns, axis=1)
    return feed


def _read(cell: str, kind: str, cells: dict[str, Any]) -> str | float:
    """Case and spacing do not matter, and 1.0 is the category 1."""
    key = text = _folded(cell)
    if re.fullmatch(r"[+-]?[0-9]{1,15}(\.[0-9]*)?", text):
        key = f"{float(text) + 0.0:.15g}"
    if kind == "category":
        return "" if key in cells["missing"] else key
    if key in cells["missing"] or key in cells["missing_unless_a_category"]:
        return np.nan
    if kind == "boolean" and key in cells["booleans"]:
        return cells["booleans"][key]
    if kind == "number" and re.fullmatch(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", text):
        return float(text)
    if kind == "date" and re.match(r"\d{4}-\d\d", text):
        return pd.to_datetime(text.upper(), format="ISO8601", utc=True).timestamp() / 86400
    form = {"number": "1234.5", "boolean": "yes or no", "date": "2024-01-31"}[kind]
    raise ValueError(f"{cell!r} is not a plain {kind}. Write it as {form}.")


def _folded(text: str) -> str:
    visible = re.sub("[\0\u200b\ufeff]", "", text)
    return unicodedata.normalize("NFKC", " ".join(visible.split())).casefold()


def _column_key(name: str) -> str:
    return re.sub(r"(?<!\d) | (?!\d)", "", re.sub(r"[ _]+", " ", _folded(name)))


def _main(path: str) -> None:
    about = json.loads((HERE / "model.json").read_bytes())
    if path.endswith(".npy"):
        table = predict(np.load(path))
    elif about["encoding"]["kind"] == "image":
        table = predict([path])
    elif about["encoding"]["kind"] == "text":
        table = predict(Path(path).read_text("utf-8-sig").removesuffix("\n").split("\n"))
    else:
        table = predict(pd.read_csv(path, dtype=str, keep_default_na=False, index_col=False))
    spelled = about["classes_in_csv"]
    table["prediction"] = [spelled.get(label, label) for label in table["prediction"]]
    table.to_csv(sys.stdout.buffer, index=False, lineterminator="\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python predict.py FILE")
    try:
        _main(sys.argv[1])
    except (OSError, ValueError) as problem:
        sys.exit(f"Error: {problem}")
