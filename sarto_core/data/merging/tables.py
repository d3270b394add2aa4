"""Merges what the clients say of their tables into one schema, and says what deserves a look."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

from pydantic import ValidationError

from sarto_core.config.data import NO_TARGET, TableData
from sarto_core.config.mapping import EVERY_CLIENT
from sarto_core.config.tables import (
    MOST_CATEGORIES,
    BooleanFeature,
    CategoryFeature,
    DateFeature,
    Feature,
    NumberFeature,
    TextFeature,
)
from sarto_core.data.column_names import find_columns
from sarto_core.data.descriptions import FEWEST_ROWS_NAMED, ColumnFacts, TableFacts, TargetFacts
from sarto_core.data.inputs import Adjustment, TableInputs, TableTarget
from sarto_core.data.merging.comparison import (
    Compared,
    ask_about_subjects,
    compare_column,
    compare_targets,
    find_leaking,
)
from sarto_core.data.merging.differences import Difference
from sarto_core.data.merging.targets import (
    class_numbers,
    in_label_order,
    merge_spellings,
    merge_targets,
    pool_moments,
)
from sarto_core.data.normalisation import column_key, label_key
from sarto_core.data.schema import Schema, Summary
from sarto_core.errors import UserError, first_problem
from sarto_core.names import in_name_order, name_some, printable
from sarto_core.tasks import all_tasks, task_of

_IDENTIFIER = (
    "looks like an identifier, and is left out. If it is a feature, list it in data.numbers or "
    "data.categories"
)
_ABOUT_SUBJECTS = {
    "group": "looks like an identifier with several rows each. It is left out, and the rows of "
    "one value stay on one side of a random split. If it is a feature, list it in data.numbers or "
    "data.categories",
    "subjects": _IDENTIFIER,
    "repeats": _IDENTIFIER,
}
_LEFT_OUT = {
    "identifier": _IDENTIFIER,
    "text": "looks like free text, and is left out. To learn from it, list it in data.text",
}
_KEPT = {
    "counter": "counts rows, and may be an identifier. If it is, list it in data.ignore",
}
_HOLDS = {"number": "numbers", "date": "dates", "boolean": "yes and no", "category": "words"}


class _MergedColumn(NamedTuple):
    """A column's feature, if it is one, and what to say about it."""

    feature: Feature | None
    remark: str | None
    compared: Compared = Compared([], {}, {})


class Tables:
    """The clients' descriptions, checked, and arranged by column."""

    def __init__(
        self,
        summaries: Mapping[str, Summary],
        data: TableData,
        robust: bool = False,
        *,
        synthetic: bool = False,
        earlier: Schema | None = None,
        only: Collection[str] | None = None,
        for_model: bool = True,
    ) -> None:
        """If `robust`, clients count equally and by medians, so that a liar cannot set a scale.

        Clients that are `synthetic` differ by design. `earlier` is the schema of `init`. A formula
        may use `only` some columns. Unless they are `for_model`, a column may be lacking at a client
        or give the target away.
        """
        self._across, self._earlier, self._for_model = not synthetic, earlier, for_model
        before = getattr(earlier and earlier.inputs, "features", {})
        self._used_before = {column_key(name): feature for name, feature in before.items()}
        self._summaries, self._data, self._robust = summaries, data, robust
        self._facts = {name: _checked(name, summary, data) for name, summary in summaries.items()}
        by_key: dict[str, dict[str, ColumnFacts]] = {}
        spellings: dict[str, Counter[str]] = {}
        for client, facts in self._facts.items():
            for name, column in facts.columns.items():
                by_key.setdefault(key := column_key(name), {})[client] = column
                spellings.setdefault(key, Counter())[name] += 1
        # In the order of their names, so that no file's order of columns changes a model.
        self._columns = {
            spellings[k].most_common(1)[0][0]: by_key[k] for k in in_name_order(by_key)
        }
        self._names, self._is_chosen = list(self._columns), only is not None
        if only is not None and not data.declared:
            used = find_columns(only, self._names, "The data", "algorithm.formula names")
            self._columns = {name: held for name, held in self._columns.items() if name in used}

    def schema(self) -> Schema:
        """Merge the tables into a schema with a default metric and no class weights."""
        data = self._data
        if data.declared:
            features = data.declared.features
            fields = data.declared.model_dump(
                exclude={"format", "features", "class_shares", "target_range", "from_rows"}
            )
        else:
            self._check_listed_columns()
            counts = [
                pair
                for summary in self._summaries.values()
                for pair in (summary.labels or {}).items()
            ]
            _, aliases, apart = self.target
            fields = merge_targets(self._targets, counts, data, self._robust, aliases, apart)
            features = self.features()
        schema = Schema(
            inputs=TableInputs(features=features, missing=data.missing or []),
            target=TableTarget.of(data),
            metric=all_tasks()[fields["task"]].default_metric(),
            **fields,
        )
        return self.adjusted(schema)

    def adjusted(self, schema: Schema) -> Schema:
        """Return `schema` with today's other words, and with the clients that stand apart today."""
        inputs, target = schema.inputs, schema.target
        assert isinstance(inputs, TableInputs) and target
        features, apart = (
            dict(inputs.features),
            {c: dict(columns) for c, columns in inputs.apart.items()},
        )
        today = {column_key(name): settled.compared for name, settled in self._settled.items()}
        for name, feature in inputs.features.items():
            _, aliases, adjustments = today.get(column_key(name), ([], {}, {}))
            if aliases and isinstance(feature, CategoryFeature):
                features[name] = feature.model_copy(update={"aliases": feature.aliases | aliases})
            for client, adjustment in adjustments.items():
                apart.setdefault(client, {})[name] = adjustment
        _, aliases, adjustments = self.target
        scaled = sorted({*target.apart, *(c for c, how in adjustments.items() if how != "unused")})
        scaled = scaled if task_of(schema).is_scaled else []
        return schema.model_copy(
            update={
                "inputs": inputs.model_copy(update={"features": features, "apart": apart}),
                "target": target.model_copy(
                    update={"aliases": target.aliases | aliases, "apart": scaled}
                ),
            }
        )

    def apart(self) -> dict[str | None, dict[str, Adjustment]]:
        """Return the clients that stand apart, by each column's key and under `None` for the target."""
        columns = ((column_key(name), one.compared.apart) for name, one in self._settled.items())
        return dict([(None, self.target.apart), *columns])

    def differences(self) -> list[Difference]:
        """Return what is wrong with the target and with the columns that a model would use, or may be."""
        found = [
            Difference("", text) for facts in self._facts.values() for text in facts.differences
        ]
        found += self.target.differences
        for name, settled in self._settled.items():
            if not self._earlier or column_key(name) in self._used_before:
                found += settled.compared.differences
        return found

    def check_fit(self, schema: Schema) -> None:
        """Refuse tables that an earlier run's schema cannot encode."""
        assert isinstance(schema.inputs, TableInputs)
        features = schema.inputs.features
        for client, facts in self._facts.items():
            if facts.target is None:
                continue
            names = find_columns(features, facts.columns, f"init: {client}", "the earlier run used")
            for name, feature in zip(names, features.values(), strict=True):
                column = facts.columns[name]
                if column.warning_kind in _ABOUT_SUBJECTS:
                    raise UserError(
                        f"init: the earlier run took {name} as a feature, but at {client} it looks "
                        "like an identifier. Start without init, or list it in data.categories."
                    )
                fits = column.kind in ("empty", feature.type) or feature.type in (
                    "category",
                    "text",
                )
                if not fits and not (feature.type == "boolean" and column.binary):
                    raise UserError(
                        f"init: column {name} held {_HOLDS[feature.type]} in the earlier run, and now "
                        f"holds {_HOLDS[column.kind]} at {client}. Correct it, or start without init."
                    )
            values = facts.target.values or []
            new = [v for v, n in zip(values, class_numbers(values, schema), strict=True) if n < 0]
            if (new or facts.target.values is None) if schema.classes else not facts.target.moments:
                raise UserError(
                    f"init: at {client} the target has values that the earlier run's models cannot "
                    f"predict ({name_some(new) or 'of another kind'}). Start without init."
                )

    def warnings(self, schema: Schema) -> list[str]:
        """List what a user should know about the columns and the target."""
        assert isinstance(schema.inputs, TableInputs)
        used = {column_key(name) for name in schema.inputs.features}
        by_tokens = any(getattr(f, "kind", "") == "tokens" for f in schema.inputs.features.values())
        found = []
        if len(self._facts) == 1 and not self._data.key:
            found.append(
                "There is one client only. Give a file for each, or name the column that tells "
                "them apart in data.client_column, or partition the rows with partition=iid."
            )
        if gaps := {
            name: facts.unlabelled for name, facts in self._facts.items() if facts.unlabelled
        }:
            places = name_some((f"{count:,} at {name}" for name, count in gaps.items()), 3)
            lack = "target" if self._data.labels else " or no ".join(self._data.target_columns)
            found.append(f"Rows with no {lack} are left out: {sum(gaps.values()):,} ({places}).")
        for name in self._data.labels:
            lacking = [c for c, facts in self._targets.items() if name in facts.lacking]
            found += [f"{name} is not recorded at {name_some(lacking)}."] * bool(lacking)
        for name, (feature, remark, _) in self._settled.items():
            if (feature is not None) != (column_key(name) in used):
                why = (
                    "as the model reads only the text"
                    if by_tokens
                    else "as in the run that init names"
                )
                remark = f"is left out, {why}" if feature else None
            if remark:
                found.append(f"Column {name} {remark}.")
        values = {
            label_key(value)
            for facts in self._facts.values()
            for value in (facts.target and facts.target.values) or ()
        }
        if values and (
            unmet := [v for v in self._data.positive or () if label_key(v) not in values]
        ):
            found.append(f"data.positive names {name_some(unmet)}, which no row holds.")
        numbered = all(facts.target and facts.target.moments for facts in self._facts.values())
        if numbered and len(schema.classes) > 10:
            found.append(
                f"The target's {len(schema.classes)} different numbers are taken as classes. "
                "If they are a quantity, set data.task=regression."
            )
        return [printable(text) for text in found]

    def _check_listed_columns(self) -> None:
        """A name in these lists need not be at every client, but one that none has is a slip."""
        known = [
            *self._names,
            *(name for facts in self._facts.values() for name in facts.ignored),
        ]
        for key in ("ignore", "numbers", "categories", "text", "known"):
            find_columns(getattr(self._data, key) or (), known, "The data", f"data.{key} names")
        for_all = (self._data.mapping or {}).get(EVERY_CLIENT, {})
        find_columns(for_all, known, "The data", "data.mapping names")

    def features(self) -> dict[str, Feature]:
        """Return the model's inputs, by column."""
        if self._data.declared:
            declared = self._data.declared.features.items()
            return {name: f for name, f in declared if self._for_model or f.type != "text"}
        for name, (feature, remark, _) in self._settled.items():
            if self._is_chosen and feature is None:
                raise UserError(printable(f"algorithm.formula names {name}, which {remark}."))
        if features := {
            name: settled.feature for name, settled in self._settled.items() if settled.feature
        }:
            return features
        reasons = name_some(
            (f"{name} {settled.remark}" for name, settled in self._settled.items()), 3
        )
        raise UserError(
            f"No column is left to learn from: {reasons or 'there is only the target'}."
        )

    def texts_to_read(self, *, at_any_rate: bool) -> list[str]:
        """Return the columns that look like free text, if nothing else is left to learn from."""
        if not at_any_rate and any(settled.feature for settled in self._settled.values()):
            return []
        return [name for name, one in self._settled.items() if one.remark == _LEFT_OUT["text"]]

    @cached_property
    def _targets(self) -> dict[str, TargetFacts]:
        return {name: facts.target for name, facts in self._facts.items() if facts.target}

    @cached_property
    def target(self) -> Compared:
        """What a comparison of the clients' targets finds."""
        if not self._targets or self._data.target == NO_TARGET:
            return Compared([], {}, {})
        return compare_targets(
            self._targets, self._summaries, self._data, self._earlier, across=self._across
        )

    @cached_property
    def _settled(self) -> dict[str, _MergedColumn]:
        return {
            name: self._merge_column(name, by_client) for name, by_client in self._columns.items()
        }

    def _merge_column(self, name: str, by_client: Mapping[str, ColumnFacts]) -> _MergedColumn:
        for about, remark in _ABOUT_SUBJECTS.items():
            if any(facts.warning_kind == about for facts in by_client.values()):
                question = ask_about_subjects(name, by_client) if self._for_model else None
                return _left_out(remark, question)
        lacking = [client for client in self._facts if client not in by_client]
        if lacking and self._for_model:
            return _left_out(
                f"is left out, because {name_some(lacking)} has no such column. To keep it, spell "
                "it alike everywhere, rename it in data.mapping, or add it there with empty cells"
            )
        if column_key(name) in map(column_key, self._data.text or ()):
            if self._is_chosen or not self._for_model:
                return _left_out("is free text")
            return _MergedColumn(TextFeature(), None)
        if (warning_kind := self._common_warning(by_client)) in _LEFT_OUT:
            return _left_out(_LEFT_OUT[warning_kind])
        filled = {client: facts for client, facts in by_client.items() if facts.kind != "empty"}
        if not filled:
            return _left_out("is empty, and is left out")
        rows = {client: self._summaries[client].rows.train for client in filled}
        leak = find_leaking(name, filled, rows) if self._for_model else None
        if leak and leak.mistake:
            return _left_out("gives the target away, and is left out", leak)
        if not (kind := _common_kind(filled)):
            kinds = {facts.kind: client for client, facts in filled.items()}
            held = " and ".join(f"{_HOLDS[kind]} at {client}" for kind, client in kinds.items())
            text = (
                f"Column {name} holds {held}. Write it alike everywhere, or list it in "
                "data.ignore, data.categories or data.numbers (which shows the first wrong cell)."
            )
            return _left_out(f"holds {held}, and is left out", Difference(name, text, mistake=True))
        earlier = self._used_before.get(column_key(name))
        compared = compare_column(name, filled, kind, earlier, across=self._across)
        compared.differences.extend([leak] if leak else [])
        if kind == "category":
            feature, said = category_feature(by_client, compared.aliases)
        else:
            feature, said = scaled_feature(kind, by_client, self._robust, compared.apart)
        if mixed := [
            client for client, facts in by_client.items() if facts.warning_kind == "mixed"
        ]:
            said = (
                f"is read as categories, because of a few words among its numbers at "
                f"{name_some(mixed)}. List it in data.numbers to be shown the first"
            )
        return _MergedColumn(feature, _KEPT.get(warning_kind or "", said), compared)

    def _common_warning(self, by_client: Mapping[str, ColumnFacts]) -> str | None:
        """The doubt of the clients that hold most of the rows."""
        rows: Counter[str | None] = Counter()
        for client, facts in by_client.items():
            weight = 1 if self._robust else self._summaries[client].rows.train
            rows[facts.warning_kind] += weight * (facts.kind != "empty")
        return rows.most_common(1)[0][0]


def _left_out(remark: str, cause: Difference | None = None) -> _MergedColumn:
    return _MergedColumn(None, remark, Compared([cause] if cause else [], {}, {}))


def _common_kind(filled: Mapping[str, ColumnFacts]) -> str | None:
    """The type of feature that suits every client's cells."""
    kinds = {facts.kind for facts in filled.values()}
    if kinds <= {"number", "boolean"} and all(facts.binary for facts in filled.values()):
        return "boolean" if "boolean" in kinds else "number"
    if kinds in ({"number"}, {"date"}):
        return kinds.pop()
    return "category" if all(facts.categories is not None for facts in filled.values()) else None


def _checked(client: str, summary: Summary, data: TableData) -> TableFacts:
    try:
        facts = TableFacts.model_validate(summary.description)
    except ValidationError as error:
        cause = str(first_problem(error))
    else:
        target = facts.target
        if data.declared or (target and (target.values is not None or target.moments)):
            return TableFacts(differences=facts.differences) if data.declared else facts
        cause = "it has no target"
    raise UserError(
        f"Client {printable(client)} sent a description that is not of a table ({cause}). "
        "Check that it runs this version of sarto."
    )


_ROWS_FOR_CYCLES = 200


def scaled_feature(
    kind: str, by_client: Mapping[str, ColumnFacts], robust: bool, apart: Collection[str] = ()
) -> tuple[Feature, str | None]:
    """Make a column's numeric feature. The clients that stand `apart` do not count in its scale."""
    filled = [
        facts for name, facts in by_client.items() if facts.kind != "empty" and name not in apart
    ]
    pooled = pool_moments([facts.moments for facts in filled], robust)
    # Dividing by a rare flag's tiny deviation would let its few rows shout.
    std = 1.0 if all(facts.binary for facts in filled) else pooled.std or 1.0
    scale = {
        "mean": pooled.mean,
        "std": std,
        "flag_missing": any(f.gaps for f in by_client.values()),
    }
    if kind != "date":
        return (BooleanFeature if kind == "boolean" else NumberFeature).model_validate(scale), None
    # Evenly spread dates span 3.5 deviations, so each cycle has about come round.
    periods = [365.25, 7.0, *([1.0] if any(facts.timed for facts in filled) else [])]
    cycles = [p for p in periods if 4 * pooled.std >= p and pooled.count >= _ROWS_FOR_CYCLES]
    return DateFeature.model_validate(scale | {"cycles": cycles}), None


def category_feature(
    by_client: Mapping[str, ColumnFacts], aliases: Mapping[str, str]
) -> tuple[Feature | None, str | None]:
    """Make a column's categorical feature, if it can be one, and a remark on it."""
    exact, usual = (
        any(f.exact for f in by_client.values()),
        {label_key(k): v for k, v in aliases.items()},
    )
    named = [pair for facts in by_client.values() for pair in (facts.categories or {}).items()]
    counts = merge_spellings(((usual.get(label_key(n), n), rows) for n, rows in named), exact=exact)
    if not counts:
        return None, (
            f"is left out: no client has {FEWEST_ROWS_NAMED} training rows of any one category, and "
            "rarer ones stay private. To keep it, list its categories in data.schema"
        )
    kept = sorted(in_label_order(counts), key=lambda name: -counts[name])[:MOST_CATEGORIES]
    remark = f"has {len(counts):,} categories, of which the {len(kept):,} commonest are told apart"
    feature = CategoryFeature(categories=in_label_order(kept), exact=exact, aliases=dict(aliases))
    return feature, remark if len(kept) < len(counts) else None
