"""A frozen body's features, computed once for each client."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from client_app.training.loader import Embedded
from client_app.training.trainer import Trainer
from sarto_core.data.rows import Rows, Splits
from sarto_core.storage import replacing


def embedded(rows: Splits, trainer: Trainer, folder: Path, *, augmented: bool) -> Splits:
    """`rows` with features for inputs. Rows that are augmented must pass the body at every step."""
    return Splits._make(
        own
        if augmented and split == "train"
        else replace(own, x=_features(own, trainer, folder, split))
        for split, own in rows._asdict().items()
    )


def _features(rows: Rows, trainer: Trainer, folder: Path, split: str) -> np.ndarray:
    path = folder / f"features-{split}.npy"
    if not len(rows):
        return rows.x
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial, partial.open("wb") as file:
            np.save(file, trainer.features(trainer.initial, rows.x).numpy())
    return np.load(path, mmap_mode="c").view(Embedded)
