"""Sarto's packages have common names, and a user's `strategies.py` would be imported instead."""

import sys
from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("sarto_core", "server_app", "client_app", "strategies")


def refuse_shadowed_packages() -> None:
    """Stop with a message if a user's file hides one of sarto's packages."""
    home = Path(__file__).resolve().parents[1]
    for name in _PACKAGES:
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve().parent != home / name:
            found = Path(spec.origin)
            message = (
                f"{found.parent if found.name == '__init__.py' else found} hides sarto's own "
                f"package `{name}`. Rename it, or run from another folder."
            )
            if sys.argv[:1] == ["-m"]:  # `python -m sarto`: a message and a status, as a command
                print(f"Error: {message}", file=sys.stderr)
                raise SystemExit(2)
            raise ImportError(message)
