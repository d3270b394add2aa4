"""The two failures that are reported without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """The configuration or the data is wrong. The message gives the cause and the fix."""


class RunError(RuntimeError):
    """A run could not go on. Its folder can be resumed."""


def suggest(word: str, choices: Iterable[str], shown: int = 12) -> str:
    """A sentence that offers the choice nearest to `word`, or lists the choices."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if near := get_close_matches(word.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[near[0]]}?"
    names = list(by_folded.values())
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return f"Choose from {', '.join(names[:shown])}{more}." if names else "There are none."
