"""A way in which clients' tables disagree, and the lines of `data.mapping` that would settle it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from sarto_core.errors import UserError
from sarto_core.names import printable

_MOST_SHOWN = 8


@dataclass(frozen=True)
class Difference:
    """One way in which clients' tables disagree."""

    column: str
    text: str
    """The clients, the column, the evidence and the fix."""
    rules: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By client, a draft of its rule for the column."""
    mistake: bool = False
    """It cannot be a true difference, so the run stops."""


def draft_mapping(differences: Sequence[Difference]) -> str:
    """Write YAML for `data.mapping` that would mend the differences, or nothing."""
    draft: dict[str, dict[str, dict[str, Any]]] = {}
    for difference in differences:
        for client, rule in difference.rules.items():
            draft.setdefault(client, {}).setdefault(difference.column, {}).update(rule)
    lines = []
    for client, columns in draft.items():
        lines.append(f"{_inline(client)}:")
        lines += [f"  {_inline(name)}: {_inline(rule)}" for name, rule in columns.items()]
    return "\n".join(lines)


def refuse_mistakes(differences: Sequence[Difference]) -> None:
    """Stop at what can only be a mistake. The draft also has the differences that may be true."""
    if not any(difference.mistake for difference in differences):
        return
    ordered = sorted(differences, key=lambda difference: not difference.mistake)
    drafting = any(difference.mistake and difference.rules for difference in ordered)
    listed = [
        difference
        for difference in ordered
        if difference.mistake or (drafting and difference.rules)
    ]
    lines = [printable(difference.text) for difference in listed[:_MOST_SHOWN]]
    if len(listed) > _MOST_SHOWN:
        lines.append(f"There are {len(listed) - _MOST_SHOWN:,} more.")
    if draft := draft_mapping(listed):
        lines += ["Check this draft, save it, and name the file in data.mapping:", draft]
    raise UserError("\n".join(lines))


def _inline(value: Any) -> str:
    text = yaml.safe_dump([value], default_flow_style=True, allow_unicode=True, width=1 << 30)
    return text.strip()[1:-1]
