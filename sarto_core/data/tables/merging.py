"""Merges what the clients say of their tables into one schema, and says what deserves a look."""

from collections import Counter
from collections.abc import Mapping

from pydantic import ValidationError

from sarto_core.config.data import TableData
from sarto_core.config.tables import (
    Feature,
)
from sarto_core.data.schema import Schema, Summary
from sarto_core.data.tables.description import ColumnFacts, TableFacts
from sarto_core.data.tables.features import category_feature, scaled_feature
from sarto_core.data.tables.inputs import TableInputs, TableTarget
from sarto_core.data.tables.spelling import column_key, find_columns, label_key
from sarto_core.data.tables.targets import (
    class_numbers,
    merge_spellings,
    settle_target,
)
from sarto_core.errors import UserError
from sarto_core.names import in_name_order, name_some, printable

_LEFT_OUT = {
    "identifier": "looks like an identifier, and is left out. If it is a feature, list it in "
    "data.numbers or data.categories",
    "text": "looks like free text, and is left out. If it is a feature, list it in data.categories",
}
_KEPT = {
    "counter": "counts rows, and may be an identifier. If it is, list it in data.ignore",
    "copy": "looks like a copy of the target, which makes scores too good. List it in data.ignore, "
    "unless it is known before the target is",
}
_HOLDS = {"number": "numbers", "date": "dates", "boolean": "yes and no", "category": "words"}


class Tables:
    """The clients' descriptions, checked, and arranged by column."""

    def __init__(
        self, summaries: Mapping[str, Summary], data: TableData, robust: bool = False
    ) -> None:
        """If `robust`, clients count equally and by medians, so that a liar cannot set a scale."""
        self._summaries, self._data, self._robust = summaries, data, robust
        self._facts = {name: _checked(name, own, data) for name, own in summaries.items()}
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

    def schema(self) -> Schema:
        """With a default metric and no class weights."""
        data = self._data
        if data.declared:
            features = data.declared.features
            fields = data.declared.model_dump(exclude={"format", "features", "class_shares"})
        else:
            self._check_listed_columns()
            targets = {name: own.target for name, own in self._facts.items() if own.target}
            shared = [own.labels or {} for own in self._summaries.values()]
            counts = merge_spellings(pair for own in shared for pair in own.items())
            fields, features = settle_target(targets, counts, data, self._robust), self.features()
        return Schema(
            inputs=TableInputs(features=features, missing=data.missing or []),
            target=TableTarget(column=str(data.target), positive=data.positive or []),
            metric="rmse" if fields["task"] == "regression" else "accuracy",
            **fields,
        )

    def check_fit(self, schema: Schema) -> None:
        """Refuse tables that an earlier run's schema cannot encode."""
        assert isinstance(schema.inputs, TableInputs)
        features = schema.inputs.features
        for client, facts in self._facts.items():
            if facts.target is None:
                continue
            names = find_columns(features, facts.columns, f"init: {client}", "the earlier run used")
            for name, feature in zip(names, features.values(), strict=True):
                own = facts.columns[name]
                fits = own.kind in ("empty", feature.type) or feature.type == "category"
                if not fits and not (feature.type == "boolean" and own.binary):
                    raise UserError(
                        f"init: column {name} held {_HOLDS[feature.type]} in the earlier run, and now "
                        f"holds {_HOLDS[own.kind]} at {client}. Correct it, or start without init."
                    )
            values = facts.target.values or []
            new = [v for v, n in zip(values, class_numbers(values, schema), strict=True) if n < 0]
            if (new or not values) if schema.classes else not facts.target.moments:
                raise UserError(
                    f"init: at {client} the target has values that the earlier run's models cannot "
                    f"predict ({name_some(new) or 'of another kind'}). Start without init."
                )

    def warnings(self, schema: Schema) -> list[str]:
        assert isinstance(schema.inputs, TableInputs)
        used = {column_key(name) for name in schema.inputs.features}
        found = []
        if len(self._facts) == 1 and not self._data.key:
            found.append(
                "There is one client only. Give a file for each, or name the column that tells "
                "them apart in data.client_column, or deal the rows with partition=iid."
            )
        if gaps := {name: own.unlabelled for name, own in self._facts.items() if own.unlabelled}:
            places = name_some((f"{count:,} at {name}" for name, count in gaps.items()), 3)
            found.append(
                f"Rows with no {self._data.target} are left out: {sum(gaps.values()):,} ({places})."
            )
        for name, own in self._columns.items():
            feature, remark = self._settle(name, own, strict=False)
            if (feature is not None) != (column_key(name) in used):
                remark = "is left out, as in the run that init names" if feature else None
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
        numbered = all(own.target and own.target.moments for own in self._facts.values())
        if numbered and len(schema.classes) > 10:
            found.append(
                f"The target's {len(schema.classes)} different numbers are taken as classes. "
                "If they are a quantity, set data.task=regression."
            )
        return [printable(text) for text in found]

    def _check_listed_columns(self) -> None:
        """A name in these lists need not be at every client, but one that none has is a slip."""
        known = [*self._columns, *(name for own in self._facts.values() for name in own.ignored)]
        for key in ("ignore", "numbers", "categories"):
            find_columns(getattr(self._data, key) or (), known, "The data", f"data.{key} names")

    def features(self) -> dict[str, Feature]:
        """The model's inputs, by column."""
        if self._data.declared:
            return self._data.declared.features
        settled = {name: self._settle(name, own) for name, own in self._columns.items()}
        if features := {name: feature for name, (feature, _) in settled.items() if feature}:
            return features
        reasons = name_some((f"{name} {remark}" for name, (_, remark) in settled.items()), 3)
        raise UserError(
            f"No column is left to learn from: {reasons or 'there is only the target'}."
        )

    def _settle(
        self, name: str, own: Mapping[str, ColumnFacts], strict: bool = True
    ) -> tuple[Feature | None, str | None]:
        """The column's feature, if it is one, and what to say about it."""
        if lacking := [client for client in self._facts if client not in own]:
            return None, (
                f"is left out, because {name_some(lacking)} has no such column. To keep it, spell "
                "it alike everywhere, or add it there with empty cells"
            )
        doubt = self._doubt(own)
        if doubt in _LEFT_OUT:
            return None, _LEFT_OUT[doubt]
        filled = {client: facts for client, facts in own.items() if facts.kind != "empty"}
        kinds = {facts.kind: client for client, facts in filled.items()}
        if not kinds:
            return None, "is empty, and is left out"
        feature: Feature | None
        if set(kinds) <= {"number", "boolean"} and all(f.binary for f in filled.values()):
            feature, remark = scaled_feature(
                "boolean" if "boolean" in kinds else "number", own, self._robust
            )
        elif set(kinds) in ({"number"}, {"date"}):
            feature, remark = scaled_feature(next(iter(kinds)), own, self._robust)
        elif all(facts.categories is not None for facts in filled.values()) or not strict:
            feature, remark = category_feature(own)
        else:
            held = " and ".join(f"{_HOLDS[kind]} at {client}" for kind, client in kinds.items())
            raise UserError(
                printable(
                    f"Column {name} holds {held}. Write it alike everywhere, or list it in "
                    "data.ignore, data.categories or data.numbers (which shows the first wrong cell)."
                )
            )
        if mixed := [client for client, facts in own.items() if facts.doubt == "mixed"]:
            remark = (
                f"is read as categories, because of a few words among its numbers at "
                f"{name_some(mixed)}. List it in data.numbers to be shown the first"
            )
        return feature, _KEPT.get(doubt or "", remark)

    def _doubt(self, own: Mapping[str, ColumnFacts]) -> str | None:
        """The doubt of the clients that hold most of the rows."""
        rows: Counter[str | None] = Counter()
        for client, facts in own.items():
            weight = 1 if self._robust else self._summaries[client].rows.train
            rows[facts.doubt] += weight * (facts.kind != "empty")
        return rows.most_common(1)[0][0]


def _checked(client: str, summary: Summary, data: TableData) -> TableFacts:
    try:
        facts = TableFacts.model_validate(summary.description)
    except ValidationError as error:
        cause = error.errors()[0]["msg"]
    else:
        if data.declared or (facts.target and (facts.target.values or facts.target.moments)):
            return TableFacts() if data.declared else facts
        cause = "it has no target"
    raise UserError(
        f"Client {printable(client)} sent a description that is not of a table ({cause}). "
        "Check that it runs this version of sarto."
    )
