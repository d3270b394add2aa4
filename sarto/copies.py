"""Copies of a run's files, for a draft or for a cell that need not do the same work again."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from sarto_core.storage import replacing


def duplicate(file: Path, to: Path) -> None:
    """A file that is already at `to` stays.

    Tensors are linked where that is possible, since their files are replaced and never rewritten.
    """
    to.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".safetensors":
        with suppress(OSError):
            os.link(file, to)
    if not to.exists():
        with replacing(to) as partial:
            shutil.copyfile(file, partial)
