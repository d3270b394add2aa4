"""Reads the images that `predict` and `evaluate` are given."""

from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from PIL import Image, ImageOps

from sarto_core.data.images import ImageInputs
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError, suggest


def read_images(path: Path, inputs: ImageInputs) -> tuple[np.ndarray, np.ndarray | None]:
    """The images, and the labels that a `.npz` may hold."""
    try:
        if path.suffix.lower() not in (".npy", ".npz"):
            return _one_image(path, inputs), None
        stored = np.load(path, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored, None
        with stored:
            return stored["x"], stored.get("y")
    except UserError:
        raise
    except (
        OSError,
        ValueError,
        KeyError,
        EOFError,
        BadZipFile,
        Image.DecompressionBombError,
    ) as error:
        raise UserError(
            f"Cannot read {path} ({getattr(error, 'strerror', None) or error}). This model takes "
            "an image file, a .npy of images, or a .npz with images as x and their labels as y."
        ) from error


def class_numbers(labels: Any, count: int, schema: Schema) -> np.ndarray:
    """From the classes' names or, where the names are not numbers themselves, their numbers."""
    if labels is None or np.shape(labels) != (count,):
        raise UserError(
            f"Scores need a label for each of the {count:,} images. "
            "Give a .npz with images as x and labels as y or, in Python, labels=."
        )
    known = {name: number for number, name in enumerate(schema.classes)}
    if not any(name.isdigit() for name in schema.classes):
        known |= {str(number): number for number in range(schema.outputs)}
    given = [f"{v:g}" if isinstance(v, float) else str(v) for v in np.asarray(labels).tolist()]
    for row, label in enumerate(given, 1):
        if label not in known:
            hint = suggest(label, schema.classes)
            raise UserError(f"The label of image {row} is {label!r}, which is not a class. {hint}")
    return np.array([known[label] for label in given], dtype=np.int64)


def _one_image(path: Path, inputs: ImageInputs) -> np.ndarray:
    with Image.open(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.size != (inputs.width, inputs.height):
            raise UserError(
                f"{path} is {image.width}x{image.height} pixels, and this model takes "
                f"{inputs.width}x{inputs.height}. Resize it."
            )
        return np.array(image.convert("L" if inputs.channels == 1 else "RGB"))[None]
