"""Runs the exported model in this folder. It needs onnxruntime and pandas, and nothing else.

    python predict.py rows.csv        # or an image file, a .npy, or a .txt with a text on each line

From Python, `predict(rows)` takes a DataFrame, an array, or a list of image files or of texts,
and gives a DataFrame. Image files need pillow too, and a folder with tokenizer.json needs tokenizers.
"""

import json
import os
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnxruntime
import pandas as pd

HERE = Path(__file__).resolve().parent


def predict(rows: Any, folder: Path = HERE) -> pd.DataFrame:
    """Predict each of `rows` with the model in `folder`."""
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
        feed = {"values": _arrays(rows, about["inputs"]["values"], folder)}
    else:
        feed = _table(rows, about, folder)
    columns: dict[str, np.ndarray] = {}
    for names, output in zip(about["outputs"].values(), session.run(None, feed), strict=True):
        columns.update(zip(names, output.reshape(-1, len(names)).T, strict=True))
    return pd.DataFrame(columns, index=rows.index if isinstance(rows, pd.DataFrame) else None)


def _arrays(rows: Any, shape: list[int], folder: Path) -> np.ndarray:
    if any(hasattr(row, "getbands") for row in rows):
        read = runpy.run_path(os.fspath(folder / "pixels.py"))["unit_pixels"]
        rows = [read(row, int(np.prod(shape)) // (row.width * row.height)) for row in rows]
    return np.asarray(rows, dtype=np.float32).reshape(len(rows), *shape)


def _images(rows: Any, shape: tuple[int, ...], encoding: dict, folder: Path) -> np.ndarray:
    if any(isinstance(row, str | Path) or hasattr(row, "getbands") for row in rows):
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


def _table(rows: pd.DataFrame, about: dict[str, Any], folder: Path) -> dict[str, np.ndarray]:
    """Reads each column as the client's own file was read in training."""
    reader = SimpleNamespace()
    for part in ("spelling", "numbers", "dates"):
        vars(reader).update(runpy.run_path(os.fspath(folder / f"cell_{part}.py")))
    found = {reader.column_key(str(name)): name for name in rows.columns}
    encoding, feed = about["encoding"], {}
    rules = {reader.column_key(name): rule for name, rule in encoding["rules"].items()}
    for given, names in about["inputs"].items():
        columns = []
        for name in names:
            rule = rules.get(key := reader.column_key(name), {})
            if (source := reader.column_key(rule.get("from") or name)) not in found:
                source, rule = key, {}
            if source not in found:
                raise ValueError(f"The rows have no column {name!r}, which the model needs.")
            try:
                columns.append(_column(rows[found[source]], name, rule, encoding, reader))
            except ValueError as error:
                raise ValueError(f"Column {name}: {error}") from error
        if given == "texts":
            features = [encoding["features"][name] for name in names]
            columns = [_texts(*pair, folder) for pair in zip(columns, features, strict=True)]
        feed[given] = np.column_stack(columns)
    if "exposure" in feed and not (feed["exposure"] > 0).all():
        raise ValueError("Every row needs an exposure above 0. With 1, you get the rate.")
    return feed


def _texts(texts: np.ndarray, feature: dict, folder: Path) -> np.ndarray:
    words = runpy.run_path(os.fspath(folder / "words.py"))
    if feature["kind"] == "ngrams":
        return np.stack([words["hash_ngrams"](text, feature["size"]) for text in texts])
    from tokenizers import Tokenizer

    tokenizer: Any = Tokenizer.from_file(os.fspath(folder / "tokenizer.json"))
    tokens = words["token_numbers"](tokenizer, texts, tokenizer.truncation["max_length"])
    if feature["kind"] == "tokens":
        return tokens
    encoder = onnxruntime.InferenceSession(os.fspath(folder / "encoder.onnx"))
    return np.concatenate([encoder.run(None, {"x": row[None]})[0] for row in tokens])


def _column(cells: pd.Series, name: str, rule: dict, encoding: dict, reader: Any) -> np.ndarray:
    feature = encoding["features"].get(name, {"type": "number"})  # an exposure is no feature
    style = encoding["styles"].get(name, {})
    if str(cells.dtype).lower() in ("float32", "float[pyarrow]"):
        cells = cells.astype(str).astype(float)  # 0.1, as it is printed
    codes, distinct = pd.factorize(cells)
    texts = [*map(reader.cell_text, distinct.to_numpy(object).tolist()), ""]
    markers = [*encoding["missing"], *(rule.get("missing") or ())]
    missing = reader.missing_keys(markers, categories=feature["type"] in ("category", "text"))
    key = reader.key_among(rule.get("values") or {}, exact=reader.has_twins(texts))
    renamed = {key(old): new or "" for old, new in (rule.get("values") or {}).items()}
    texts = [renamed.get(key(text), text) for text in texts]
    texts = ["" if reader.label_key(text) in missing else text for text in texts]
    if feature["type"] == "text":
        return np.array(texts, dtype=object)[codes]
    scaled = rule.get("multiply") is not None or rule.get("add") is not None
    if feature["type"] == "number" or scaled:
        values = _values(texts, "number", style | ({"unit": None} if scaled else {}), reader)
        values[np.isin(values, reader.parse_numbers(markers, "point").values)] = np.nan
        values = values * (rule.get("multiply") or 1) + (rule.get("add") or 0)
        if feature["type"] != "category":
            return values[codes]
        texts = [reader.cell_text(float(f"{value:.12g}")) for value in values]
    if feature["type"] != "category":
        return _values(texts, feature["type"], style, reader)[codes]
    names = feature["categories"]
    places = reader.find_labels(texts, names, feature["aliases"], exact=feature["exact"])
    return np.array([*names, ""], dtype=object)[places][codes]


def _values(cells: list[str], kind: str, style: dict, reader: Any) -> np.ndarray:
    texts = list(map(reader.folded, cells))
    unclear = np.zeros(len(texts), dtype=bool)
    if kind == "number":
        values, unclear, _, units = reader.parse_numbers(texts, style.get("decimal", "point"))
        if style.get("unit") is not None:
            unclear = unclear | reader.other_units(units, style["unit"])
    elif kind == "date":
        order, last_year = style.get("dates", "auto"), style.get("last_year")
        values, unclear, *_ = reader.parse_dates(texts, order, last_year)
    else:
        values = np.array([reader.BOOLEANS.get(reader.label_key(t), np.nan) for t in texts], float)
    filled = np.array([bool(text) and text not in reader.NO_VALUE for text in texts])
    if (wrong := unclear | (np.isnan(values) & filled)).any():
        form = {"number": "1234.5", "boolean": "yes or no", "date": "2024-01-31"}[kind]
        raise ValueError(f"{cells[wrong.argmax()]!r} is not a plain {kind}. Write it as {form}.")
    return values


def _read_csv(path: str, about: dict[str, Any]) -> pd.DataFrame:
    """The separator is the commonest of the usual ones in the header."""
    with Path(path).open(encoding=about["text_encoding"]) as file:
        separator = max(",;\t|", key=file.readline().count)
        file.seek(0)
        return pd.read_csv(file, sep=separator, dtype=str, keep_default_na=False, index_col=False)


def _main(path: str) -> None:
    about = json.loads((HERE / "model.json").read_bytes())
    if path.endswith(".npy"):
        table = predict(np.load(path))
    elif about["encoding"]["kind"] == "image":
        table = predict([path])
    elif about["encoding"]["kind"] == "text":
        table = predict(Path(path).read_text("utf-8-sig").removesuffix("\n").split("\n"))
    else:
        table = predict(_read_csv(path, about))
    if spelled := about["classes_in_csv"]:
        table["prediction"] = [spelled.get(label, label) for label in table["prediction"]]
    table.to_csv(sys.stdout.buffer, index=False, lineterminator="\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("Usage: python predict.py FILE")
    try:
        _main(sys.argv[1])
    except (OSError, ValueError) as problem:
        sys.exit(f"Error: {problem}")
