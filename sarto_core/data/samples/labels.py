"""From the labels that rows come with to classes, or to values to predict."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np

from sarto_core.config.tables import MOST_CLASSES
from sarto_core.config.user_data import UserData
from sarto_core.data.descriptions import MOST_NUMBERED_CLASSES
from sarto_core.data.normalisation import label_key
from sarto_core.errors import UserError, suggest
from sarto_core.names import name_some, printable
from sarto_core.tasks import takes_numbers, task_for


def merge_labels(
    labels: np.ndarray, data: UserData, *, rowwise: bool = False
) -> tuple[np.ndarray, list[str]]:
    """Return `Pool.y` and `Pool.classes`. Integers, texts and a few whole floats are classes.

    If `rowwise`, each label is read by the settings alone, and one that does not fit is −1 or NaN.
    """
    impossible = task_for(data.task, classes=False).impossible
    if rowwise:
        y = _declared_labels(labels, data.classes or [])
        return (y, data.classes) if data.classes else (np.where(impossible(y), np.nan, y), [])
    distinct, codes = np.unique(labels, return_inverse=True)
    numeric, floats = labels.dtype.kind != "U", labels.dtype.kind == "f"
    whole = numeric and not (distinct % 1).any()
    measured = floats and not (whole and len(distinct) <= MOST_NUMBERED_CLASSES)
    if takes_numbers(data.task) or (data.task == "auto" and measured and not data.classes):
        if not numeric:
            raise UserError(
                f"data.task={data.task} needs numbers, and the labels are {name_some(distinct)}. "
                "Leave it out."
            )
        if len(wrong := distinct[impossible(distinct)]):
            raise UserError(f"The label {wrong[0]} does not fit data.task={data.task}. Correct it.")
        return labels.astype(np.float64), []
    if len(distinct) > MOST_CLASSES:
        raise UserError(
            f"The rows have {len(distinct):,} different labels, and the limit is {MOST_CLASSES:,} "
            "classes. If they are quantities, set data.task=regression."
        )
    names = [str(int(label) if whole else label) for label in distinct.tolist()]
    if declared := data.classes:
        by_number = whole and not any(name.isdigit() for name in declared)
        known = [str(number) for number in range(len(declared))] if by_number else declared
        return class_places(names, known, "data.classes lists")[codes], declared
    return codes, names


def _declared_labels(labels: np.ndarray, classes: list[str]) -> np.ndarray:
    distinct, codes = np.unique(labels, return_inverse=True)
    names = [n if isinstance(n, str) else str(n).removesuffix(".0") for n in distinct.tolist()]
    if not classes:
        return np.array([_number(name) for name in names], dtype=np.float64)[codes]
    places = np.array(find_classes(names, classes), dtype=np.int64)
    if not any(name.isdigit() for name in classes):  # a number is then a place in the list
        places = np.maximum(places, find_classes(names, list(map(str, range(len(classes))))))
    return places[codes]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def find_classes(labels: Iterable[str], classes: Sequence[str]) -> list[int]:
    """Return each label's class, or −1. Case and spacing count only where two classes differ so."""
    exact, keys = {name: n for n, name in enumerate(classes)}, Counter(map(label_key, classes))
    loose = {key: n for name, n in exact.items() if keys[key := label_key(name)] == 1}
    return [exact.get(label, loose.get(label_key(label), -1)) for label in labels]


def class_places(labels: Sequence[str], classes: Sequence[str], whose: str) -> np.ndarray:
    """Return each label's class, or raise `UserError` for one that is not among them."""
    if -1 in (places := find_classes(labels, classes)):
        hint = suggest(label := labels[places.index(-1)], classes)
        raise UserError(printable(f"The label {label!r} is not a class that {whose}. {hint}"))
    return np.array(places, dtype=np.int64)
