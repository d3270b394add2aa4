"""Finds a user's own classes and functions by the names that a configuration gives them."""

import hashlib
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from sarto_core.errors import UserError, suggest


def resolve(reference: str, key: str) -> Any:
    """The object that `package.module:name` or `file.py:name` names. `key` is for messages."""
    place, colon, name = reference.rpartition(":")
    if not (place and colon and name):
        raise UserError(f"{key}={reference} must be package.module:name or file.py:name.")
    try:
        module = (
            _run_file(Path(place)) if place.endswith(".py") else pkgutil.resolve_name(f"{place}:")
        )
    except Exception as error:
        raise UserError(
            f"{key}: cannot import {place} ({type(error).__name__}: {error})."
        ) from error
    if not hasattr(module, name):
        public = [own for own in vars(module) if not own.startswith("_")]
        raise UserError(f"{key}: {place} has no {name}. {suggest(name, public)}")
    return getattr(module, name)


def _run_file(path: Path) -> ModuleType:
    """A file is run again once it has changed, so that a notebook sees each edit."""
    source = path.read_bytes()
    name = f"_sarto_user_{hashlib.sha256(bytes(path) + source).hexdigest()[:16]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))  # for the file's own imports of its neighbours
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
