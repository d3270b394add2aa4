"""Settles a table's task and classes from what the clients say of its target."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import median
from typing import Any

from sarto_core.config.data import NO_TARGET, TableData
from sarto_core.config.tables import MOST_CLASSES
from sarto_core.data.descriptions import MOST_NUMBERED_CLASSES, Moments, TargetFacts
from sarto_core.data.normalisation import (
    BOOLEANS,
    column_key,
    find_labels,
    has_twins,
    is_yes_and_no,
    label_key,
    text_key,
)
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.names import in_name_order, name_some
from sarto_core.tasks import task_for

_RARE = 0.3


def merge_spellings(
    counted: Iterable[tuple[str, int]], *, exact: bool | None = None
) -> dict[str, int]:
    """Add up the counts of labels that mean the same, under the commonest spelling.

    Unless `exact` says, 0420 and 420 are one label only if they are not both among `counted`.
    """
    counted = list(counted)
    key = (
        text_key
        if (has_twins(label for label, _ in counted) if exact is None else exact)
        else label_key
    )
    groups: dict[str, Counter[str]] = {}
    for label, count in counted:
        groups.setdefault(key(label), Counter())[label] += count
    return {
        min(spellings, key=lambda n: (-spellings[n], n)): spellings.total()
        for spellings in groups.values()
    }


def in_label_order(labels: Iterable[str]) -> list[str]:
    """Sort labels: as numbers if they all are, and otherwise by name."""
    by_key = {text_key(label): label for label in labels}
    try:
        return [by_key[key] for key in sorted(sorted(by_key), key=float)]
    except ValueError:
        return [by_key[key] for key in in_name_order(by_key)]


def pool_moments(parts: Sequence[Moments], robust: bool) -> Moments:
    """Pool the moments of all the parts' rows. If `robust`, no minority of parts can move them."""
    if robust and (held := [part for part in parts if part.count]):
        mean = median(part.mean for part in held)
        std = median(math.hypot(part.std, part.mean - mean) for part in held)
        count = int(len(held) * median(part.count for part in held))
        return Moments.model_construct(count=count, mean=mean, std=std * (std > 1e-12 * abs(mean)))
    if not (count := sum(part.count for part in parts)):
        return Moments()
    mean = sum(part.count * part.mean for part in parts) / count
    variance = sum(part.count * (part.std**2 + (part.mean - mean) ** 2) for part in parts) / count
    # A constant's variance is rounding error.
    std = variance**0.5 if variance > (1e-12 * mean) ** 2 else 0.0
    return Moments.model_construct(count=count, mean=mean, std=std)


def is_rare(counts: Sequence[float]) -> bool:
    """Say whether the rarest class has under 30% of an equal share: of two, under 15% of the rows."""
    held = [count for count in counts if count]
    return len(held) > 1 and min(held) < _RARE * sum(held) / len(held)


def class_numbers(labels: Iterable[str], schema: Schema) -> list[int]:
    """Return each label's place in `schema.classes`, or −1."""
    aliases = schema.target.aliases if schema.target else {}
    if schema.target and schema.target.positive:
        usual = {label_key(word): name for word, name in aliases.items()}
        positive = [usual.get(label_key(word), word) for word in schema.target.positive]
        return [int(place >= 0) for place in find_labels(labels, positive, aliases)]
    sides = [BOOLEANS.get(label_key(name)) for name in schema.classes]
    if sides in ([0, 1], [1, 0]):
        aliases = {word: schema.classes[sides.index(n)] for word, n in BOOLEANS.items()} | aliases
    return find_labels(labels, schema.classes, aliases)


def is_regression(targets: Mapping[str, TargetFacts], data: TableData) -> bool:
    """Say whether the target is a quantity: numbers everywhere, and too many to be classes."""
    if data.positive_classes or not all(facts.moments for facts in targets.values()):
        return False
    labels = {label_key(value) for facts in targets.values() for value in facts.values or ()}
    whole = all(label.lstrip("-").isdigit() for label in labels)
    many = any(facts.values is None for facts in targets.values())
    many |= data.task == "auto" and 2 * sum(f.partial for f in targets.values()) > len(targets)
    return many or len(labels) > (MOST_NUMBERED_CLASSES if whole else 2)


def merge_targets(
    targets: Mapping[str, TargetFacts],
    counts: Iterable[tuple[str, int]],
    data: TableData,
    robust: bool,
    aliases: Mapping[str, str],
    apart: Collection[str],
) -> dict[str, Any]:
    """Return the fields of the schema that describe the target. `counts` are training rows by label."""
    if data.target == NO_TARGET:
        return {"task": task_for("auto", classes=False).name}
    exact, other_words = any(facts.exact for facts in targets.values()), set(map(text_key, aliases))
    spellings = [(value, 1) for facts in targets.values() for value in facts.values or ()]
    rows = merge_spellings(((aliases.get(n, n), count) for n, count in counts), exact=exact)
    named = [pair for pair in (*spellings, *rows.items()) if text_key(pair[0]) not in other_words]
    labels = in_label_order(merge_spellings(named, exact=exact))
    moments = [facts.moments for facts in targets.values() if facts.moments]
    many = [name for name, facts in targets.items() if facts.values is None]
    if many and len(moments) < len(targets):
        words = [name for name, facts in targets.items() if not facts.moments]
        raise UserError(
            f"The target {data.target} holds numbers at {name_some(many)} and words at "
            f"{name_some(words)}. Set data.task=regression to be shown the first word."
        )
    numeric = is_regression(targets, data)
    task = task_for(data.task, classes=not numeric).name
    if numeric:
        _refuse_unrecorded(targets, data)
        usual = [
            facts.moments for name, facts in targets.items() if facts.moments and name not in apart
        ]
        pooled = pool_moments(usual or moments, robust)
        if not pooled.std and pooled.count:  # with no count, the sum will give the scale
            raise UserError(f"The target {data.target} has one value only. Check data.target.")
        return {
            "task": task,
            "target_mean": pooled.mean,
            "target_std": pooled.std or 1.0,
        }
    if data.positive:
        return {"task": task, "classes": _two_classes(labels, data, aliases)}
    if not 2 <= len(labels) <= MOST_CLASSES:
        raise UserError(
            f"The target {data.target} has {len(labels):,} different values ({name_some(labels)}), "
            f"and classification takes 2 to {MOST_CLASSES:,}. Check data.target and data.task."
            + " A real site names no value that few of its rows hold, but data.schema can."
            * (len(labels) < 2)
        )
    return {"task": task, "classes": _positive_last(labels, rows, targets)}


def _refuse_unrecorded(targets: Mapping[str, TargetFacts], data: TableData) -> None:
    lacking = [set(map(column_key, facts.lacking)) for facts in targets.values()]
    if not (names := [n for n in data.target_columns if all(column_key(n) in s for s in lacking)]):
        return
    if data.event:
        raise UserError(
            f"No row of {data.event} is an event. Check data.event, and that data.positive names "
            "the values that mean one."
        )
    raise UserError(f"No client has recorded {name_some(names)}. Check the names in data.target.")


def _two_classes(labels: list[str], data: TableData, aliases: Mapping[str, str]) -> list[str]:
    wanted = {label_key(aliases.get(label, label)) for label in data.positive or ()}
    sides = [[n for n in labels if (label_key(n) in wanted) == side] for side in (False, True)]
    if not all(sides):
        raise UserError(
            f"data.positive={','.join(data.positive or ())} leaves one class with no rows: the "
            f"target {data.target} holds {name_some(labels, 12)}. Name some of those, but not all."
        )
    return [sides[0][0], sides[1][0]] if len(labels) == 2 else ["negative", "positive"]


def _positive_last(
    labels: list[str], counts: Mapping[str, int], targets: Mapping[str, TargetFacts]
) -> list[str]:
    """Yes comes after no, however each client writes them, and a rare word after a common one."""
    rows = Counter({label_key(label): count for label, count in counts.items()})
    sides = [BOOLEANS.get(label_key(label)) for label in labels]
    if set(sides) == {0, 1} and all(
        is_yes_and_no(facts.values or ()) for facts in targets.values()
    ):
        spellings = [
            [n for n, s in zip(labels, sides, strict=True) if s == side] for side in (0, 1)
        ]
        return [max(words, key=lambda name: rows[label_key(name)]) for words in spellings]
    held = [rows[label_key(label)] for label in labels]
    if len(labels) == 2 and is_rare(held) and not labels[0].lstrip("-")[:1].isdigit():
        return labels if held[1] < held[0] else labels[::-1]
    return labels
