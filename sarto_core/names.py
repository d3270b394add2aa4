"""Client names, which are users' text: their order, and how they become file names."""

import hashlib
import re
from collections.abc import Iterable


def in_name_order(names: Iterable[str]) -> list[str]:
    """Sort names, with runs of digits compared as numbers: site2 comes before site10."""
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda n: n[0].zfill(20), name), name))


def file_name(name: str) -> str:
    """Return a safe file name that differs for different names, even where case is ignored."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", name):
        return name
    readable = re.sub(r"[^a-z0-9_-]+", "_", name.lower())[:40].strip("_-") or "client"
    return f"{readable}.{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:12]}"


def printable(text: str) -> str:
    """Escape control characters, so that the text cannot steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def name_some(names: Iterable[str], shown: int = 5) -> str:
    """List the first few names, and count the rest."""
    listed = [printable(name) for name in names]
    more = f" and {len(listed) - shown} more" if len(listed) > shown else ""
    return ", ".join(listed[:shown]) + more


def spreadsheet_text(text: str) -> str:
    """Put `'` before text that a spreadsheet would run as a formula. Signed numbers need none."""
    harmless = re.fullmatch(r"[-+=/ ]+|[-+](\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?%?", text)
    return f"'{text}" if re.match(r"\s*[=+@-]", text) and not harmless else text
