"""Merges the clients' summaries into one schema. Reads no rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.compatibility import fixed_split
from sarto_core.config.data import MOST_FOLDS, NO_TARGET, USUAL_FOLDS, Natural, TableData
from sarto_core.config.formula import named_columns
from sarto_core.data.inputs import TableInputs, TableTarget
from sarto_core.data.merging.differences import Difference, refuse_mistakes
from sarto_core.data.merging.samples import check_fit, pool_schema
from sarto_core.data.merging.tables import Tables
from sarto_core.data.merging.targets import class_numbers, is_rare
from sarto_core.data.normalisation import column_key
from sarto_core.data.samples.labels import find_classes
from sarto_core.data.schema import Schema, Summary
from sarto_core.data.texts import with_text_encoders
from sarto_core.errors import UserError
from sarto_core.names import printable
from sarto_core.seeds import stream
from sarto_core.tasks import USER_METRICS, task_of
from sarto_core.user_functions import is_function, user_metric

_HEAVIEST_AUTO_WEIGHT = 100.0
_SMALLEST_CLASS, _LARGE_CLASS = 3, 20
_FEW_ROWS = 200_000
_NO_CLIP = 1e30


class Merged(NamedTuple):
    """A schema for some clients, and what the user should know about their data."""

    schema: Schema
    warnings: list[str]
    differences: list[Difference]


def merge_summaries(
    summaries: Mapping[str, Summary], config: Config, earlier: Schema | None = None
) -> Merged:
    """Make a new schema, or fit an `earlier` run's to today's rows and settings.

    Raises `UserError` for a sure mistake.
    """
    # Comparing the columns of thousands of clients takes seconds, so it is done once.
    tables = _tables(summaries, config) if isinstance(config.data, TableData) else None
    if earlier:
        differences = differences_among(summaries, config, earlier)
        schema = adopt_schema(earlier, summaries, config)
    elif tables:
        refuse_mistakes(differences := tables.differences())
        _require_target(summaries, config)
        schema = with_text_encoders(tables.schema(), config)
    else:
        differences = []
        schema = with_text_encoders(pool_schema(summaries, config, _distrusts(config)), config)
    schema = _with_training_settings(schema, summaries, config)
    warnings = list(dict.fromkeys(text for one in summaries.values() for text in one.warnings))
    if tables:
        warnings += _table_warnings(tables, summaries, schema, config)
    return Merged(schema, warnings, differences)


def _require_target(summaries: Mapping[str, Summary], config: Config) -> None:
    assert isinstance(config.data, TableData)
    if config.data.target == NO_TARGET and not all(map(config.algorithm.lacks_labels, summaries)):
        raise UserError("data.target needs a value: the column to predict, as data.target=NAME.")


def lone_texts(summaries: Mapping[str, Summary], config: Config) -> list[str]:
    """Return the columns of free text that a table's model must read although `data.text` lacks them."""
    data, able = config.data, {n: summary for n, summary in summaries.items() if summary.rows.train}
    if not isinstance(data, TableData) or data.text or data.declared or not able:
        return []
    described = (summary.description.get("columns", {}) for summary in able.values())
    if not any(
        one.get("warning_kind") == "text" for columns in described for one in columns.values()
    ):
        return []
    asked = data.embed or config.model.name == "hf"
    with suppress(UserError):  # the merge will say so
        return _tables(able, config).texts_to_read(at_any_rate=bool(asked))
    return []


def adopt_schema(earlier: Schema, summaries: Mapping[str, Summary], config: Config) -> Schema:
    """Return a schema that also reads these clients' rows. Raises `UserError` if it cannot."""
    data, target = config.data, earlier.target
    if isinstance(data, TableData) != (target is not None):
        raise UserError(
            "init: the earlier run trained on another kind of data. Start without init."
        )
    if isinstance(data, TableData) and target:
        same = [*map(column_key, data.target_columns)] == [*map(column_key, target.columns)]
        if (
            not same
            or (data.positive or []) != target.positive
            or data.task not in ("auto", earlier.task)
        ):
            raise UserError(
                "init: data.target, data.positive or data.task differs from the earlier run's. "
                "Leave them out, and they are taken from that run."
            )
        today = TableTarget.of(data).model_dump(include={"horizon", "overdispersed"})
        earlier = earlier.model_copy(update={"target": target.model_copy(update=today)})
        tables = _tables(summaries, config, earlier)
        tables.check_fit(earlier := tables.adjusted(earlier))
        inputs = earlier.inputs.model_copy(update={"missing": data.missing or []})
        earlier = earlier.model_copy(update={"inputs": inputs})
    else:
        check_fit(summaries, earlier)
    return earlier


def differences_among(
    summaries: Mapping[str, Summary], config: Config, earlier: Schema | None = None
) -> list[Difference]:
    """List how the clients' tables may truly differ. Raises `UserError` for a sure mistake."""
    if not isinstance(config.data, TableData):
        return []
    found = _tables(
        summaries, config, earlier if earlier and earlier.target else None
    ).differences()
    refuse_mistakes(found)
    return found


def _table_warnings(
    tables: Tables, summaries: Mapping[str, Summary], schema: Schema, config: Config
) -> list[str]:
    """What shows only when the clients' summaries are compared."""
    assert isinstance(config.data, TableData)
    found = []
    if config.private and config.data.declared and config.data.declared.from_rows:
        found.append(
            "ε does not cover data.schema, which is a draft with the rows' own means and categories. "
            "Every model holds those. Put public ranges and categories there, and delete from_rows."
        )
    found += tables.warnings(schema)
    counts = _class_sizes(summaries, schema, config)
    if is_rare(counts):
        count, name = min(pair for pair in zip(counts, schema.classes, strict=True) if pair[0])
        weighted = "classes are weighted to count equally"
        if _has_parts(config):
            weighted = "the predicted class is chosen as if the classes were equally common"
        balanced = config.metric == "auto" and schema.metric == "balanced_accuracy"
        changes = [
            *(["the metric is balanced_accuracy"] if balanced else []),
            *([weighted] if config.train.class_weight == "auto" else []),
        ]
        if changes:
            share = f"{100 * count / sum(counts):.2g}% of the training rows"
            found.append(f"Class {printable(name)} is rare ({share}), so {' and '.join(changes)}.")
    return found


def apart_in_target(summaries: Mapping[str, Summary], config: Config) -> list[str]:
    """Return the clients whose numeric target does not count in the common scale."""
    is_table = isinstance(config.data, TableData)
    return list(_tables(summaries, config).target.apart) if is_table else []


def class_counts(summary: Summary, schema: Schema) -> dict[str, int] | None:
    """Count a client's training rows in each of the schema's classes, if it shares them."""
    if summary.labels is None or not schema.classes:
        return None
    counts: Counter[int] = Counter()
    if schema.target is None:
        numbers = find_classes(summary.labels, schema.classes)
    else:
        numbers = class_numbers(summary.labels, schema)
    for number, count in zip(numbers, summary.labels.values(), strict=True):
        counts[number] += count
    return {name: counts[number] for number, name in enumerate(schema.classes) if counts[number]}


def choose_metric(config: Config, schema: Schema, default: str) -> str:
    """Return the metric that the settings name, or `default` for `auto`."""
    if config.metric == "auto":
        return default
    if is_function(config.metric):
        return user_metric(config.metric)[0]
    if config.metric not in (task := task_of(schema)).metrics:
        raise UserError(
            f"metric={config.metric} is not defined for {task}. "
            f"Choose from {', '.join(task.metrics)}."
        )
    return config.metric


def balanced_weights(counts: Sequence[float]) -> list[float]:
    """Weight each class by `rows / (classes · rows of the class)`, so a row weighs 1 on average."""
    held = sum(count > 0 for count in counts)
    return [sum(counts) / (held * count) if count else 1.0 for count in counts]


def class_weights(counts: Sequence[float], schema: Schema, config: Config) -> list[float] | None:
    """Return the weights that `train.class_weight` gives to classes of these sizes."""
    if config.train.class_weight == "balanced":
        return balanced_weights(counts)
    if config.train.class_weight == "auto" and schema.target is not None and is_rare(counts):
        return [min(weight, _HEAVIEST_AUTO_WEIGHT) for weight in balanced_weights(counts)]
    return None


def _tables(
    summaries: Mapping[str, Summary], config: Config, earlier: Schema | None = None
) -> Tables:
    assert isinstance(config.data, TableData)
    synthetic = not isinstance(config.partition, Natural)
    only = named_columns(formula) if (formula := config.algorithm.formula) else None
    return Tables(
        summaries, config.data, _distrusts(config), synthetic=synthetic, earlier=earlier, only=only
    )


def _class_sizes(summaries: Mapping[str, Summary], schema: Schema, config: Config) -> list[float]:
    if isinstance(config.data, TableData) and config.data.declared:
        return config.data.declared.class_shares
    shared = [counts for summary in summaries.values() if (counts := class_counts(summary, schema))]
    if not shared or not _distrusts(config):
        sizes = [sum(counts.get(name, 0) for counts in shared) for name in schema.classes]
        # Beside two large classes, one of a row or two is more likely a slip than an outcome.
        stray = schema.target and sum(size >= _LARGE_CLASS for size in sizes) >= 2
        return [0 if stray and size < _SMALLEST_CLASS else size for size in sizes]
    # Each client's shares count equally, so one liar moves them by no more than its part.
    shares = [
        {n: count / (sum(counts.values()) or 1) for n, count in counts.items()} for counts in shared
    ]
    return [sum(counts.get(name, 0) for counts in shares) for name in schema.classes]


def _distrusts(config: Config) -> bool:
    """A robust aggregator is chosen where some clients may lie, also at registration."""
    return config.aggregator.name != "mean"


def _with_training_settings(
    schema: Schema, summaries: Mapping[str, Summary], config: Config
) -> Schema:
    """The metric and the class weights. Only a table's defaults follow how rare its classes are."""
    counts = _class_sizes(summaries, schema, config)
    if config.train.class_weight == "balanced" and not any(counts):
        raise UserError(
            "train.class_weight=balanced needs classes, and their sizes from the clients or "
            "from class_shares in data.schema. Leave it out."
        )
    rare = schema.target is not None and is_rare(counts)
    weights = class_weights(counts, schema, config)
    usual = "balanced_accuracy" if rare else schema.metric
    if _has_parts(config) and len(schema.classes) == 2:
        usual = "log_loss"
    elif usual == "log_loss" or usual in USER_METRICS:  # from the run that `init` names
        usual = task_of(schema).default_metric()
    changes: dict[str, Any] = {
        "metric": choose_metric(config, schema, usual),
        "class_weights": weights,
    }
    if isinstance(inputs := schema.inputs, TableInputs):
        # The plain pooled fit takes every value as it is.
        plain = _has_parts(config) and config.algorithm.settings.get("penalty") == 0
        clip = _NO_CLIP if plain else TableInputs.model_fields["clip"].default
        changes["inputs"] = inputs.model_copy(update={"clip": clip, "design": None})
    return schema.model_copy(update=changes | _folds(summaries, config))


def _has_parts(config: Config) -> bool:
    return bool(AlgorithmFile.named(config.algorithm.name).parts)


def _folds(summaries: Mapping[str, Summary], config: Config) -> dict[str, Any]:
    """Cross-validate where rows are few. Beside fixed test rows, folds stand in for validation rows."""
    rows, asked = [summary.rows for summary in summaries.values()], config.split.folds
    few = asked == "auto" and sum(n.train + n.val + n.test for n in rows) < _FEW_ROWS
    one_split = {"folds": 1, "cross_validated": False, "left_out": {}}
    if not _has_parts(config) or config.private:
        return one_split
    if asked == "clients":
        return _by_client(list(summaries), config.seed)
    if asked not in ("auto", 1) or (few and not fixed_split(config)):
        return one_split | {"folds": USUAL_FOLDS if few else asked, "cross_validated": True}
    return one_split | {"folds": 1 if any(n.val for n in rows) else USUAL_FOLDS}


def _by_client(names: list[str], seed: int) -> dict[str, Any]:
    """Beyond the most folds that a run can have, several clients are left out together."""
    if len(names) < 2:
        raise UserError("split.folds=clients needs two clients or more. Leave it out.")
    folds = (stream(seed, "left out").permutation(len(names)) % MOST_FOLDS).tolist()
    left_out = dict(zip(names, folds, strict=True))
    return {"folds": max(folds) + 1, "cross_validated": True, "left_out": left_out}
