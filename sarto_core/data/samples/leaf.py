"""`data=leaf`: the JSON files of the LEAF benchmark (Caldas et al., 2018)."""

import gzip
import json
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sarto_core.config.user_data import LeafData
from sarto_core.data.cache import cache_entry
from sarto_core.data.normalisation import tidy
from sarto_core.data.pipeline.position_split import TEST, TRAIN
from sarto_core.data.samples.pool import SPLITS_BY_NAME, Pool
from sarto_core.data.samples.storing import NO_SPLIT, Sample, is_stored, open_samples, store_samples
from sarto_core.errors import UserError
from sarto_core.names import in_name_order, printable

_JSON = re.compile(r"^[^.].*\.json(\.gz)?$", re.I)
_IMAGE = re.compile(r"\S+\.(jpe?g|png)", re.I)
_TEXT_FIELD = 4
"""A tweet is [id, date, query, user, text, source]."""


def leaf_pool(data: LeafData, *, rowwise: bool = False) -> Pool:
    """Open LEAF's files as a pool, through the cache."""
    files = _find(data)
    settings = data.model_dump_json(include={"path", "inputs", "shape", "length", "vocabulary"})
    with cache_entry(
        "leaf", settings + " rowwise" * rowwise, [str(file) for file, _ in files]
    ) as folder:
        if not is_stored(folder):
            samples = (sample for file, side in files for sample in read_leaf(file, side))
            store_samples(samples, data, folder, "SARTO_CACHE", rowwise=rowwise)
        pool = open_samples(folder, data, rowwise=rowwise)
    if rowwise:  # the site is the one client, whatever users its rows are of
        return pool
    assert pool.owners is not None
    _, users, sizes = np.unique(pool.owners, return_inverse=True, return_counts=True)
    if sizes.max() < data.min_rows:
        raise UserError(
            f"data.min_rows={data.min_rows}, and the largest user has {sizes.max():,} rows. Lower it."
        )
    pool = replace(pool, owners=np.where(sizes[users] >= data.min_rows, pool.owners, ""))
    row_splits = pool.row_splits
    if row_splits is None or np.isin(users[row_splits == TEST], users[row_splits == TRAIN]).any():
        return pool
    note = "No user has both training and test rows in these files, so each is split afresh."
    return replace(pool, row_splits=None, warnings=[note])


def _find(data: LeafData) -> list[tuple[Path, int]]:
    """Each file with its side, training files first."""
    if data.path is None:
        raise UserError(
            f"data={data.name} needs data.path: the folder of JSON files that LEAF's preprocess.sh "
            "writes (github.com/TalwalkarLab/leaf). It is not downloaded."
        )
    if (path := Path(data.path)).is_file():
        return [(path, NO_SPLIT)]
    for home in (path, path / "data", path / data.name, path / data.name / "data"):
        split = [
            (file, side) for name, side in SPLITS_BY_NAME.items() for file in _json_in(home / name)
        ]
        whole = _json_in(home) or _json_in(home / "all_data")
        if files := split or [(file, NO_SPLIT) for file in whole]:
            return files
    raise UserError(
        f"data.path: there are no LEAF files at {path}. Name a .json or .json.gz file, a folder "
        "of them, or a folder that has them in train/ and test/."
    )


def _json_in(folder: Path) -> list[Path]:
    names = [file.name for file in folder.glob("*") if _JSON.match(file.name)]
    return [folder / name for name in in_name_order(names)]


def read_leaf(file: Path, side: int = NO_SPLIT) -> Iterator[Sample]:
    """Yield the samples of one of LEAF's files."""
    content = _parse(file)
    users = content.get("user_data") if isinstance(content, dict) else None
    if not isinstance(users, dict):
        raise UserError(f"{file} is not in LEAF's format: it has no user_data. Move it elsewhere.")
    if len(users) > len(users := {tidy(user): samples for user, samples in users.items()}):
        raise UserError(f"{file} has two users whose names differ only in spacing. Rename one.")
    listed, stated = content.get("users"), content.get("num_samples")
    listed = [tidy(str(user)) for user in listed] if isinstance(listed, list) else list(users)
    sizes = dict(zip(listed, stated, strict=False)) if isinstance(stated, list) else {}
    if lost := [user for user in listed if user not in users]:
        raise UserError(printable(f"{file} lists the user {lost[0]}, and has no rows for it."))
    for user in dict.fromkeys([*listed, *users]):
        where, samples = f"{file}, user {user}", users[user]
        x, y = (samples.get(key) if isinstance(samples, dict) else None for key in "xy")
        if not (user and isinstance(x, list) and isinstance(y, list) and len(x) == len(y)):
            raise UserError(printable(f"{where} needs a name, and lists x and y of one length."))
        if isinstance(size := sizes.get(user), int) and size != len(y):
            raise UserError(
                printable(
                    f"{where} has {len(y):,} rows, and num_samples says {size:,}. Correct it."
                )
            )
        for number, (given, label) in enumerate(zip(x, y, strict=True), 1):
            yield Sample(_input(given, where), label, user, side, f"{where}, row {number}")


def _parse(file: Path) -> Any:
    try:
        content = file.read_bytes()
        return json.loads(gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content)
    except (OSError, ValueError, EOFError, RecursionError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {file} as JSON ({cause}). Write it again.") from error


def _input(given: Any, where: str) -> Any:
    if isinstance(given, list) and len(given) in (5, 6) and isinstance(given[_TEXT_FIELD], str):
        return given[_TEXT_FIELD]
    if isinstance(given, str) and _IMAGE.fullmatch(given):
        raise UserError(
            printable(f"{where} names image files, as CelebA does. Use data=images and a manifest.")
        )
    return given
