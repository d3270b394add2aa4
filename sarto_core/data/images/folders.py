"""Lists images whose folders say what their client, class and group are."""

import logging
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from sarto_core.data.normalisation import text_key, tidy
from sarto_core.data.samples.pool import SPLITS_BY_NAME
from sarto_core.errors import UserError
from sarto_core.names import in_name_order, name_some, printable

log = logging.getLogger("sarto")
_NO_IMAGE = re.compile(
    r"^([.]|~[$]|__MACOSX$|@eaDir$|readme|licen[cs]e$)"
    r"|[.](db|ini|txt|md|json|xml|xmp|aae|ya?ml|csv|tsv|xlsx|parquet|log|py|ipynb|zip)$",
    re.I,
)
_SHAPE = "Put each image in CLIENT/CLASS/, or say what the folders are in data.layout."


@dataclass(frozen=True)
class Listing:
    """A list of image files, with what is known of each."""

    files: list[str]
    labels: np.ndarray
    owners: np.ndarray | None = None
    groups: np.ndarray | None = None
    dates: np.ndarray | None = None
    row_splits: np.ndarray | None = None
    warnings: list[str] = field(default_factory=list)


def image_names(root: Path) -> list[str]:
    """Return the paths below `root`, in name order. Hidden files, notes and tables are not images."""
    names = in_name_order(_walk(root, "", frozenset()))
    if not names:
        raise UserError(f"There are no images in {root}. Check the path.")
    return names


def list_folders(root: Path, layout: str, *, one_client: bool, rowwise: bool = False) -> Listing:
    """List the images under `root`.

    If `rowwise`, an image that lies above the others' folders is left out, and the log says so.
    """
    names = image_names(root)
    if rowwise:
        usual = Counter(name.count("/") for name in names).most_common(1)[0][0]
        if stray := [name for name in names if name.count("/") < usual]:
            log.warning("Images in no class's folder are left out: %s.", name_some(stray))
        names = [name for name in names if name.count("/") >= usual]
    folders, row_splits = _without_splits(
        [[_text(n) for n in name.split("/")[:-1]] for name in names]
    )
    depth = Counter(map(len, folders)).most_common(1)[0][0]
    if layout == "auto":
        every = ["class", "group"] if one_client or depth < 2 else ["client", "class", "group"]
        levels = every[: max(depth, 1)]
    else:
        levels = layout.split("/")
    for name, folder in zip(names, folders, strict=True):
        if len(folder) < len(levels):
            where = "/".join(levels).upper()
            raise UserError(printable(f"{root / name} is not in a folder {where}. {_SHAPE}"))
    columns = {level: np.array([folder[n] for folder in folders]) for n, level in enumerate(levels)}
    order, owners, groups = np.arange(len(names)), columns.get("client"), columns.get("group")
    if groups is not None:
        groups = groups if owners is None else np.char.add(np.char.add(owners, "/"), groups)
        # Group by group, so that a new one with a later name moves no other in the split.
        places = {name: n for n, name in enumerate(in_name_order(set(groups.tolist())))}
        order = np.argsort([places[name] for name in groups.tolist()], kind="stable")
    owners, groups, row_splits = (
        None if values is None else values[order] for values in (owners, groups, row_splits)
    )
    files = [f"{root}/{names[place]}" for place in order]
    return Listing(files, columns["class"][order], owners, groups, row_splits=row_splits)


def _walk(folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[str]:
    if (real := folder.resolve()) in above:  # a link back up
        return
    try:
        with os.scandir(folder) as found:
            entries = [
                (folder.name, folder.is_dir())
                for folder in found
                if not _NO_IMAGE.search(folder.name)
            ]
    except OSError as error:
        raise UserError(printable(f"Cannot read {folder} ({error.strerror}).")) from error
    for name, is_folder in entries:
        if is_folder:
            yield from _walk(folder / name, f"{prefix}{name}/", above | {real})
        else:
            yield prefix + name


def _without_splits(folders: list[list[str]]) -> tuple[list[list[str]], np.ndarray | None]:
    """A level of folders named train, val and test is a split, not clients or classes."""
    for level in range(3):
        names = {folder[level] if level < len(folder) else "" for folder in folders}
        if all(text_key(name) in SPLITS_BY_NAME for name in names):
            codes = {name: SPLITS_BY_NAME[text_key(name)] for name in names}
            row_splits = np.array([codes[folder[level]] for folder in folders], dtype=np.int8)
            rest = [folder[:level] + folder[level + 1 :] for folder in folders]
            return rest, row_splits if len(set(codes.values())) > 1 else None
    return folders, None


def _text(name: str) -> str:
    return tidy(name.encode(errors="surrogateescape").decode(errors="replace")) or "_"
