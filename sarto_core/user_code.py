"""Finds a user's own classes and functions by the names that a configuration gives them."""

import hashlib
import pkgutil
import sys
import uuid
from pathlib import Path
from types import ModuleType
from typing import Any

from sarto_core.errors import UserError, suggest

_HELD = "<python>"


def hold(function: Any, reference: str | None = None) -> str:
    """Return a reference, good in this process only, to a function that has no importable name."""
    reference = reference or f"{_HELD}:f{uuid.uuid4().hex[:12]}"
    held = sys.modules.setdefault(_HELD, ModuleType(_HELD))
    setattr(held, reference.rpartition(":")[2], function)
    return reference


def is_held(reference: str) -> bool:
    """Say whether a reference names an object that was passed from Python."""
    return reference.startswith(f"{_HELD}:")


def resolve(reference: str, key: str) -> Any:
    """Return the object that `package.module:name` or `file.py:name` names. `key` is for messages."""
    place, colon, name = reference.rpartition(":")
    if is_held(reference):
        if not hasattr(sys.modules.get(_HELD), name):
            raise UserError(
                "This run's model was given as a Python function. Give it again, from Python: "
                "sarto.load(RUN, model=factory), or sarto.resume(RUN, model=factory)."
            )
        return getattr(sys.modules[_HELD], name)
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
        public = [defined for defined in vars(module) if not defined.startswith("_")]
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
