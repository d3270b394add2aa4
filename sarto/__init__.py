"""Personalised federated learning: `sarto.run` trains a federation, and `sarto.load` opens one."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sarto.shadowing import refuse_shadowed_packages

refuse_shadowed_packages()

from sarto_core import __version__  # noqa: E402
from sarto_core.errors import RunError, UserError  # noqa: E402

if TYPE_CHECKING:
    from sarto.api import load, onboard, resume, run
    from sarto.deploy.approval import approve
    from sarto.description import describe
    from sarto.experiments.comparison import compare
    from sarto.runs import Run, privacy_report

__all__ = [
    "Run",
    "RunError",
    "UserError",
    "__version__",
    "approve",
    "compare",
    "describe",
    "load",
    "onboard",
    "privacy_report",
    "resume",
    "run",
]
_LAZY = {
    "run": "api",
    "resume": "api",
    "onboard": "api",
    "load": "api",
    "describe": "description",
    "Run": "runs",
    "privacy_report": "runs",
    "approve": "deploy.approval",
    "compare": "experiments.comparison",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that `sarto --help` answers at once."""
    if name not in _LAZY:
        raise AttributeError(f"module 'sarto' has no attribute {name!r}")
    return getattr(import_module(f"sarto.{_LAZY[name]}"), name)
