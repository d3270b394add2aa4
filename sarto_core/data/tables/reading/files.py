"""Finds the files that `data.path` names, and the clients that they stand for."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from sarto_core.data.normalisation import tidy
from sarto_core.errors import UserError
from sarto_core.names import in_name_order

_EXTENSION = re.compile(r"\.(csv|tsv|tab|txt|data|dat|parquet|pq|xlsx|xlsm|xls)(\.gz)?$", re.I)
_NOT_A_TABLE = re.compile(r"^([.]|~[$]|(readme|licen[cs]e|notes)\.txt$)", re.I)


def find_files(place: str) -> list[Path]:
    """List the tables that a file, a folder or a pattern stands for."""
    path = Path(place)
    if path.is_file():
        return [path]
    if path.is_dir():
        found = [file for file in path.iterdir() if _EXTENSION.search(file.name)]
    else:
        # A folder that exists is meant as it is written, even if its name has brackets.
        base = next(parent for parent in path.absolute().parents if parent.is_dir())
        pattern = str(path.absolute().relative_to(base))
        found = [base / name for name in glob.glob(pattern, root_dir=base, recursive=True)]  # noqa: PTH207
    files = [str(file) for file in found if file.is_file() and not _NOT_A_TABLE.match(file.name)]
    if not files:
        raise UserError(
            f"data.path: there is no table at {place}. Name a CSV, TSV, Parquet or xlsx file, "
            "a folder of them, or a pattern such as 'sites/*.csv'."
        )
    return [Path(file) for file in in_name_order(files)]


def name_clients(files: Sequence[Path]) -> dict[str, Path]:
    """Name each file's client after the file or, if all files are named alike, after its folder."""
    names = [_EXTENSION.sub("", f.name) if _EXTENSION.search(f.name) else f.stem for f in files]
    if len(files) > 1 and len({file.name for file in files}) == 1:
        names = [file.parent.name for file in files]
    named: dict[str, Path] = {}
    for name, file in zip(names, files, strict=True):
        name = tidy(name.encode(errors="surrogateescape").decode(errors="replace"))
        if named.setdefault(name, file) != file:
            raise UserError(
                f"{named[name]} and {file} would both be the client {name}. "
                "Rename one, or leave it out of data.path."
            )
    return named
