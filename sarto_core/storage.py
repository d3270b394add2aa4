"""Atomic files, the format number that they carry, and the cache folder."""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from platformdirs import user_cache_path
from pydantic import BaseModel, ValidationError

from sarto_core.errors import UserError, first_problem

FORMAT = 1
_MANY_FILES = 200
Record = TypeVar("Record", bound=BaseModel)


@contextmanager
def replacing(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a path to write; it replaces `path` whole on success, and is removed on failure.

    A file that is not `durable` survives a killed process, but a power cut only after `flush`.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        if durable:
            flush(partial)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    if durable:
        flush(path.parent)


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_all(files: Sequence[Path]) -> None:
    """Flush those of `files` that exist, and their entries in their folders."""
    if len(files) >= _MANY_FILES and sys.platform == "linux":
        os.sync()  # one wait, where each file would cost two
        return
    for path in (*files, *{file.parent for file in files}):
        if path.exists():
            flush(path)


def write_text(path: Path, text: str, *, durable: bool = True) -> None:
    """Replace a text file atomically."""
    with replacing(path, durable=durable) as partial:
        partial.write_text(text, encoding="utf-8")


def write_secret(path: Path, content: bytes) -> None:
    """Write a file that no other user can read at any moment."""
    with replacing(path) as partial:
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)


def write_json(path: Path, value: Mapping[str, Any], *, durable: bool = True) -> None:
    """Replace a JSON file atomically, with the format number in it."""
    text = json.dumps({"format": FORMAT, **value}, indent=1, allow_nan=False)
    write_text(path, text + "\n", durable=durable)


def read_json(path: Path) -> dict[str, Any]:
    """Read what `write_json` wrote. Raises `UserError` if it is damaged or too new."""
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, error) from error
    check_format(value, path)
    return value


def read_record(path: Path, kind: type[Record]) -> Record:
    """Return what `write_json` stored of a typed record."""
    try:
        return kind.model_validate({k: v for k, v in read_json(path).items() if k != "format"})
    except ValidationError as error:
        raise damaged(path, first_problem(error)) from error


def check_format(stored: Any, path: Path) -> None:
    """Raise `UserError` unless this version can read what was stored."""
    number = stored.get("format") if isinstance(stored, Mapping) else None
    if not isinstance(number, int):
        raise damaged(path, "it has no format number")
    if number > FORMAT:
        raise UserError(
            f"{path} has format {number}, and this sarto reads up to {FORMAT}. Upgrade sarto."
        )


def damaged(path: Path, cause: object) -> UserError:
    """Make the error for a stored file that cannot be read."""
    return UserError(f"{path} is damaged ({cause}). Restore it from a copy, or train again.")


def cache_folder() -> Path:
    """Return where downloads and decoded data are kept. All of it can be deleted between runs."""
    if chosen := os.environ.get("SARTO_CACHE"):
        return Path(chosen).expanduser().absolute()
    return user_cache_path("sarto")
