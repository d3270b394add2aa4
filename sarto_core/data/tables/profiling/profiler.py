"""Summarises one client's columns. Statistics come from its training rows only."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sarto_core.config.data import TableData
from sarto_core.config.mapping import ColumnRule, rules_for
from sarto_core.config.tables import MOST_CATEGORIES, MOST_CLASSES, CategoryFeature, NumberFeature
from sarto_core.data.descriptions import (
    FEWEST_ROWS_NAMED,
    LONGEST_NAME,
    MOST_NUMBERED_CLASSES,
    ColumnFacts,
    ColumnWarning,
    Leak,
    Moments,
    TableFacts,
    TargetFacts,
)
from sarto_core.data.merging.comparison import find_leaking
from sarto_core.data.merging.differences import Difference, refuse_mistakes
from sarto_core.data.merging.scales import find_anomalies
from sarto_core.data.merging.targets import merge_spellings
from sarto_core.data.normalisation import (
    MISSING,
    NO_VALUE,
    column_key,
    find_labels,
    has_twins,
    label_key,
)
from sarto_core.data.pipeline.content_split import mix, tells_apart
from sarto_core.data.pipeline.position_split import TRAIN
from sarto_core.data.tables.cells.columns import Column, is_filled
from sarto_core.data.tables.identity import Identity
from sarto_core.data.tables.partitioning import Share
from sarto_core.data.tables.profiling.groups import fixes_the_target, looks_like_subjects
from sarto_core.data.tables.profiling.leaks import TargetColumn, find_leak
from sarto_core.data.tables.profiling.outliers import FAR, VERY_FAR, find_codes, wild_cells
from sarto_core.errors import UserError
from sarto_core.names import printable
from sarto_core.tasks import takes_classes

ROWS_TO_SHOW_A_LEAK = 20
_FEW_VALUES = 20
_ROWS_TO_JUDGE = 10
_NO_RULE = ColumnRule()
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid|mrn)$|^id[\W_])|[a-z](Id|ID)$")
_COUNTER_NAME = re.compile(
    r"(?i)^(unnamed: \d+|index|idx|#|patient|subject|case|sample|customer)$|id$"
    r"|(^|[\W_])(row|record|serial|key|code|no|nr|num|number)\.?$"
)


@dataclass(frozen=True)
class Describer:
    """Describes the clients of one table.

    `pooled` has the training rows of all, where single clients have too few to show a leak.
    """

    identity: Identity
    data: TableData
    pooled: np.ndarray | None = None
    fewest: int = 1
    """No value is named that fewer rows hold. A feature's category always needs five."""

    def facts(self, share: Share, client: str) -> TableFacts:
        """Return all that the client says about its table."""
        table, train = share.table, np.flatnonzero(share.row_splits == TRAIN)
        rules = {column_key(n): rule for n, rule in rules_for(self.data.mapping, client).items()}
        too_few = self.pooled is not None and len(train) < ROWS_TO_SHOW_A_LEAK
        leaks = ({} if too_few else self._leaks(share.places[train])) | self._pooled_leaks
        columns = {}
        for name, whole in table.features.items():
            if warning_kind := self._subjects.get(name):
                columns[name] = ColumnFacts(kind="category", warning_kind=warning_kind)
                continue
            if (key := column_key(name)) in self._texts:  # none of its cells is named
                columns[name] = ColumnFacts(kind="category", warning_kind="text")
                continue
            column = whole.take(share.places)
            rule = rules.get(key, _NO_RULE)
            fields = _column(column, train, rule, self.fewest, typed=key in self._typed)
            columns[name] = ColumnFacts(**fields, leak=leaks.get(name))
        target, group = table.roles["target"].take(share.places), self.identity.grouping.column
        if group and group.name in table.spare:
            columns[group.name] = ColumnFacts(
                kind="category", warning_kind=self._subjects[group.name]
            )
        rule = rules.get(column_key(target.name), _NO_RULE)
        outcomes = [column.take(share.places) for column in table.outcomes]
        if self.data.labels:  # the number of yeses is no figure to compare clients by
            lacking = [column.name for column in outcomes if not is_filled(column).any()]
            said = TargetFacts(name=outcomes[0].name, moments=Moments(), lacking=lacking)
        else:
            said = _target(target, train, self.data, rule, self.fewest)
        if self.data.event and not (outcomes[1].values == 1).any():
            said = said.model_copy(update={"lacking": [self.data.event]})
        return TableFacts(
            target=said,
            columns=columns,
            ignored=[
                *table.ignored,
                *(c.name for c in table.roles.values() if column_key(c.name) in rules),
            ],
            unlabelled=share.unlabelled,
        )

    @cached_property
    def _typed(self) -> set[str]:
        data = self.data
        declared = data.declared.features if data.declared else ()
        return set(map(column_key, [*data.typed_columns, *declared]))

    @cached_property
    def _texts(self) -> set[str]:
        return self.data.text_keys

    @cached_property
    def _subjects(self) -> dict[str, ColumnWarning]:
        """The columns that name subjects, or may. Nothing else is said of them."""
        identity, table = self.identity, self.identity.table
        group, private = identity.grouping
        found: dict[str, ColumnWarning] = dict.fromkeys(private, "subjects")
        if group and group.name not in {column.name for column in table.roles.values()}:
            repeats = len(np.unique(np.asarray(identity.groups))) < len(table)
            found[group.name] = "group" if repeats else "subjects"
        settled = bool(group or identity.config.split.group or table.keys)
        rows = np.flatnonzero(is_filled(table.roles["target"]))
        if tells_apart(identity.content[rows], identity.labels[rows]):
            rows = _one_of_each(rows, identity.content, identity.labels)
        outcome = TargetColumn.of(table.roles["target"].take(rows), self.data)
        for name, column in table.features.items():
            if name in found or column_key(name) in self._typed or not len(rows):
                continue
            if looks_like_subjects(column, identity.owners):
                found[name] = "subjects" if settled else "repeats"
            elif not settled and fixes_the_target(
                column.take(rows), identity.owners[rows], outcome
            ):
                found[name] = "repeats"
        return found

    @cached_property
    def _pooled_leaks(self) -> dict[str, Leak]:
        return {} if self.pooled is None else self._leaks(self.pooled)

    def _leaks(self, rows: np.ndarray) -> dict[str, Leak]:
        identity, known = self.identity, set(map(column_key, self.data.known or ()))
        if identity.groups is not None:  # a subject's rows are one piece of evidence
            rows = _one_of_each(rows, identity.groups, identity.labels)
        found: dict[str, Leak] = {}
        for whole in identity.table.outcomes[: 1 if self.data.exposure else None]:
            filled = rows[is_filled(whole)[rows]]
            outcome = TargetColumn.of(whole.take(filled), self.data)
            for name, column in identity.table.features.items():
                if column_key(name) in known | self._texts or name in self._subjects:
                    continue
                leak = find_leak(column.take(filled), outcome)
                if leak and (name not in found or leak.sign == "sure"):
                    found[name] = leak
        return found


def count_labels(column: Column, *, exact: bool = False) -> dict[str, int]:
    """Count rows for each label, under its commonest spelling."""
    labels, codes = column.labels
    counts = np.bincount(codes, minlength=len(labels)).tolist()
    counted = [(label, n) for label, n in zip(labels, counts, strict=True) if label and n]
    return merge_spellings(counted, exact=exact)


def scale_of(values: np.ndarray, reach: float = FAR) -> Moments:
    """Return the moments of the values that are neither missing nor wild."""
    values = values[np.isfinite(values) & ~wild_cells(values, reach)]
    if not len(values):
        return Moments()
    return Moments(count=len(values), mean=float(values.mean()), std=float(values.std()))


def _one_of_each(rows: np.ndarray, units: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return rows[np.unique(mix(units[rows]) ^ labels[rows], return_index=True)[1]]


def _target(
    column: Column, train: np.ndarray, data: TableData, rule: ColumnRule, fewest: int
) -> TargetFacts:
    fields, values = {"confirmed": _confirmed(rule), "exact": has_twins(column.labels[0])}, None
    if column.kind == "number" or (column.recognise() == "number" and not fields["exact"]):
        numbers = _numbers(column.floats("number"), train, rule, VERY_FAR, fewest)
        kept = ["codes"] if takes_classes(data.task) else list(numbers)
        fields |= {key: numbers[key] for key in kept} | {"unit": column.style.unit or ""}
    if "moments" not in fields or data.positive_classes:
        values = list(count_labels(column))
    elif data.task == "auto":
        distinct = np.unique(column.floats("number"))
        if len(distinct) <= (2 if (distinct % 1).any() else MOST_NUMBERED_CLASSES):
            values = list(count_labels(column))
    if values and (len(values) > MOST_CLASSES or max(map(len, values)) > LONGEST_NAME):
        raise UserError(
            f"{column.origin}: the target {column.name} has {len(values):,} different values, and the "
            f"limit is {MOST_CLASSES:,} classes of {LONGEST_NAME:,} characters. Check data.target."
        )
    if values and fewest > 1:
        named = {v: n for v, n in count_labels(column).items() if n >= fewest}
        values, fields["partial"] = list(named), sum(named.values()) < 0.8 * len(column.rows)
    return TargetFacts.model_validate(
        fields | {"name": column.name, "values": values and sorted(values)}
    )


def _column(
    whole: Column, train: np.ndarray, rule: ColumnRule, fewest: int, *, typed: bool
) -> dict[str, Any]:
    """A `typed` column is one whose type the user gave."""
    if whole.kind == "category" and "" not in whole.values:
        whole = whole.without(MISSING)  # NA is a category only beside empty cells
    column = whole.take(train)
    filled = is_filled(column)
    if not filled.any():
        return {"kind": "empty", "gaps": True}
    fields: dict[str, Any] = {
        "warning_kind": None if typed else _anomaly(whole),
        "confirmed": _confirmed(rule),
    }
    if column.kind == "category":
        blank = all(label.casefold() in NO_VALUE for label in column.values[:20] if label)
        exact = has_twins(whole.values)
        named = {} if fields["warning_kind"] == "text" else _common(column, fewest, exact=exact)
        return fields | {
            "kind": "empty" if blank else "category",
            "gaps": blank or not filled.all(),
            "categories": named,
            "partial": bool(sum(named.values()) < 0.8 * filled.sum()),
            "exact": exact,
        }
    values = column.floats(column.kind)
    distinct = np.unique(values[np.isfinite(values)])
    few = column.kind != "date" and len(distinct) <= _FEW_VALUES and not (distinct % 1).any()
    if column.kind == "number":
        fields |= _numbers(whole.values, train, rule, FAR, fewest) | {
            "unit": column.style.unit or ""
        }
    else:
        fields |= {"moments": scale_of(values), "sparse": _is_sparse(values, fewest)}
    return fields | {
        "kind": column.kind,
        "gaps": bool(np.isnan(values).any()),
        "binary": set(distinct[:3].tolist()) <= {0.0, 1.0},
        "timed": column.kind == "date" and bool((distinct % 1).any()),
        "categories": _common(column, fewest) if few else None,
    }


def _numbers(
    values: np.ndarray, train: np.ndarray, rule: ColumnRule, reach: float, fewest: int
) -> dict[str, Any]:
    """A code in a held-out row is as wrong as in any other, so all rows are searched."""
    codes, spikes = ([], []) if rule.missing == [] else find_codes(values)
    rare = {value for value in (*codes, *spikes) if (values == value).sum() < fewest}
    values = np.where(np.isin(values, codes), np.nan, values)
    return {
        "codes": [code for code in codes if code not in rare],
        "spikes": [spike for spike in spikes if spike not in rare],
        "wild": bool(rare.intersection(codes) or wild_cells(values, 2 * reach).any()),
        "sparse": _is_sparse(values[train], fewest),
        "moments": scale_of(values[train], reach),
    }


def _is_sparse(values: np.ndarray, fewest: int) -> bool:
    """With three values or fewer, a count, a mean and a deviation give the count of each."""
    if fewest == 1:
        return False
    counts = np.unique(values[np.isfinite(values)], return_counts=True)[1]
    return 0 < len(counts) <= 3 and bool(counts.min() < fewest)


def _confirmed(rule: ColumnRule) -> list[str]:
    return [key for key, idle in (("values", {}), ("multiply", 1)) if getattr(rule, key) == idle]


def _common(column: Column, fewest: int, *, exact: bool = False) -> dict[str, int]:
    counts = Counter(count_labels(column, exact=exact)).most_common()
    named = [pair for pair in counts if pair[1] >= max(fewest, FEWEST_ROWS_NAMED)]
    named = [pair for pair in named if len(pair[0]) <= LONGEST_NAME]
    return dict(sorted(named[:MOST_CATEGORIES]))


def _anomaly(column: Column) -> ColumnWarning | None:
    """Whether the column names or describes single rows, where a feature would measure them."""
    rows = int(is_filled(column).sum())
    if rows < _ROWS_TO_JUDGE or column.kind in ("date", "boolean"):
        return None
    if column.kind == "number":
        distinct = np.unique(column.values[np.isfinite(column.values)])
        if (distinct % 1).any():
            return None
        unique = len(distinct) == rows and bool(_COUNTER_NAME.search(column.name))
        steps = np.diff(column.values)
        dense = distinct[-1] - distinct[0] < 1.1 * rows or (steps == steps[0]).all()
        if len(distinct) == rows and dense and not unique and not _ID_NAME.search(column.name):
            return "counter"
    else:
        distinct = column.values[column.values != ""]
        wordy = np.mean([label.count(" ") for label in distinct[:200]]) >= 3
        if wordy and len(distinct) > rows / 2:
            return "text"
        unique = len(distinct) >= 0.9 * rows
    if unique or (_ID_NAME.search(column.name) and len(distinct) > rows / FEWEST_ROWS_NAMED):
        return "identifier"
    if column.kind == "category" and len(distinct) <= _FEW_VALUES:
        numeric = np.array([label_key(label).isdigit() for label in column.values])
        words = rows - int(numeric[column.codes].sum())
        return "mixed" if 0 < words < min(FEWEST_ROWS_NAMED, rows / 2) else None
    return None


_ROWS_TO_JUDGE = 20


def against_declared(facts: TableFacts, data: TableData, client: str) -> list[str]:
    """List what may truly differ from a declared schema. Raises `UserError` for a sure mistake."""
    assert data.declared and facts.target
    columns, found = {column_key(name): column for name, column in facts.columns.items()}, []
    if not data.declared.classes:
        found += find_anomalies(str(data.target), {client: facts.target}, Moments())
    for name, feature in data.declared.features.items():
        column, cause = columns[column_key(name)], None
        found += filter(None, [find_leaking(name, {client: column}, {client: 1})])
        if isinstance(feature, NumberFeature):
            found += find_anomalies(name, {client: column}, column.moments)
            gap, scaled = (
                abs(column.moments.mean - feature.mean),
                (feature.mean, feature.std) != (0, 1),
            )
            if scaled and column.moments.count >= _ROWS_TO_JUDGE and gap > 3 * feature.std:
                cause = "lies far from the mean"
        elif isinstance(feature, CategoryFeature) and column.categories:
            places = find_labels(column.categories, feature.categories, feature.aliases)
            cause = "holds none of the categories" if max(places) < 0 else None
        if cause:
            text = (
                f"Column {name} at {client} {cause} that data.schema declares. If it has another "
                "unit or other words there, convert it in data.mapping."
            )
            found.append(Difference(name, text))
    refuse_mistakes(found)
    return [printable(difference.text)[:LONGEST_NAME] for difference in found[:100]]
