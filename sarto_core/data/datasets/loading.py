"""Decodes a data set once, into files that every worker maps instead of copying."""

import hashlib
import logging
import tarfile
import zipfile
import zlib
from pathlib import Path

import numpy as np
from filelock import FileLock

from sarto_core.data.cache import Arrays, cached
from sarto_core.data.datasets.catalogue import Benchmark, Layout
from sarto_core.data.datasets.download import fetch
from sarto_core.data.datasets.formats import Decoded
from sarto_core.errors import UserError
from sarto_core.storage import cache_folder

log = logging.getLogger("sarto")
_UNREADABLE = (
    OSError,
    ValueError,
    LookupError,
    EOFError,
    zlib.error,
    tarfile.TarError,
    zipfile.BadZipFile,
)


def load_pool(name: str, benchmark: Benchmark, path: str | None) -> tuple[Decoded, str]:
    """Return the pool, and a checksum of the files that it came from."""
    home = cache_folder() / name
    try:
        home.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(
            f"Cannot make the cache folder {home} ({error.strerror}). "
            "Set SARTO_CACHE to a folder that you can write to."
        ) from error
    with FileLock(home / ".lock"):
        if path is None:
            layout, files = benchmark.layouts[0], [fetch(r, home) for r in benchmark.remotes]
        else:
            layout, files = _find(name, benchmark, Path(path))
        checksum = _checksum(files)
        arrays = cached([name, checksum], lambda: _read(name, layout, files))
    return Decoded(**{**arrays, "classes": arrays["classes"].tolist()}), checksum


def _find(name: str, benchmark: Benchmark, path: Path) -> tuple[Layout, list[Path]]:
    if not benchmark.remotes:
        raise UserError(
            f"data={name} ships with scikit-learn and takes no data.path. "
            "Say which data the path holds, as in data=table or data=mnist."
        )
    if not path.exists():
        raise UserError(f"data.path: {path} does not exist. Check it, or leave it out to download.")
    if (path / name).is_dir():  # a folder of several data sets
        path /= name
    # The nearest folder that holds a whole layout wins, so two copies are never mixed.
    folders = [[path]] if path.is_file() else [[path], *map(path.glob, ("*/", "*/*/"))]
    for level in map(sorted, folders):
        for layout in benchmark.layouts:
            found = [files for folder in level if (files := _match(folder, layout))]
            if len(found) > 1:
                raise UserError(
                    f"data.path: both {found[0][0].parent} and {found[1][0].parent} look like "
                    f"{name}. Name the right one."
                )
            if found:
                return layout, found[0]
    wanted = "; or ".join(", ".join(layout.patterns) for layout in benchmark.layouts)
    raise UserError(f"data.path: {path} does not hold {name}. It needs {wanted}.")


def _match(place: Path, layout: Layout) -> list[Path]:
    if place.is_file():
        return [place] if all(place.match(pattern) for pattern in layout.patterns) else []
    groups = [sorted(place.glob(pattern)) for pattern in layout.patterns]
    return [file for group in groups for file in group] if all(groups) else []


def _checksum(files: list[Path]) -> str:
    total = hashlib.sha256()
    for file in files:
        with file.open("rb") as content:
            total.update(hashlib.file_digest(content, "sha256").digest())
    return total.hexdigest()


def _read(name: str, layout: Layout, files: list[Path]) -> Arrays:
    if files:
        log.info("Decoding %s, once", name)
    try:
        pool = layout.read(files)
        if len(pool.images) != len(pool.labels) or pool.labels.max() >= len(pool.classes):
            raise ValueError("its labels do not fit its images")
    except _UNREADABLE as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"Cannot read {name} from {files[0].parent} ({cause}). Fetch the files again."
        ) from error
    arrays = {"images": pool.images, "labels": pool.labels.astype(np.int64), "owners": pool.owners}
    held = {key: np.ascontiguousarray(array) for key, array in arrays.items() if array is not None}
    return held | {"classes": np.array(pool.classes)}
