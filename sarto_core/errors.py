"""The errors that are reported without a traceback, and the wording that their messages share."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pydantic import ValidationError


class UserError(ValueError):
    """The configuration or the data is wrong. The message gives the cause and the fix."""


class RunError(RuntimeError):
    """A run could not go on. Its folder can be resumed."""


class WorkerLost(RunError):
    """A Ray worker died. The run can be resumed on the nodes that are left."""


class Problem(NamedTuple):
    """One value that failed validation. It prints as `key: reason`."""

    key: str
    reason: str
    value: Any

    def __str__(self) -> str:
        return f"{self.key or 'top level'}: {self.reason}"


def first_problem(error: "ValidationError") -> Problem:
    """Return the first problem that pydantic found. The key is cut short, since a peer may choose it."""
    first = error.errors()[0]
    key = ".".join(map(str, first["loc"]))[:200]
    reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return Problem(key, reason, first["input"])


def suggest(word: str, choices: Iterable[str], shown: int = 12) -> str:
    """Return a sentence that offers the choice nearest to `word`, or else lists the choices."""
    names = list({choice.casefold(): choice for choice in choices}.values())
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    listed = f"Choose from {', '.join(names[:shown])}{more}." if names else "There are none."
    return did_you_mean(word, names) or listed


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Return a question that offers the choice nearest to `word`, or "" if none is near."""
    by_folded = {choice.casefold(): choice for choice in choices}
    near = get_close_matches(word.casefold(), by_folded, n=1)
    return f"Did you mean {by_folded[near[0]]}?" if near else ""
