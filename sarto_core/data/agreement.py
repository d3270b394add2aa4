"""Merges the clients' summaries into one schema. Reads no rows."""

from collections import Counter
from collections.abc import Mapping, Sequence

from sarto_core.config import Config
from sarto_core.config.types import Metric
from sarto_core.data.images import ImageInputs
from sarto_core.data.schema import Schema, Summary
from sarto_core.errors import UserError
from sarto_core.metrics import metrics_for


def agree(summaries: Mapping[str, Summary], config: Config) -> Schema:
    (first, description), *others = ((name, s.description) for name, s in summaries.items())
    for name, other in others:
        if other != description:
            raise UserError(
                f"Clients {first} and {name} hold different kinds of images or classes. "
                "Give them the same data set."
            )
    classes = description["classes"]
    balanced = config.train.class_weight == "balanced"
    return Schema(
        task="classification",
        inputs=ImageInputs.model_validate(description["inputs"]),
        metric=choose_metric(config, len(classes), "accuracy"),
        classes=classes,
        class_weights=balanced_weights(summaries, classes) if balanced else None,
    )


def choose_metric(config: Config, classes: int, default: Metric) -> Metric:
    """`classes` is 0 for regression."""
    if config.metric == "auto":
        return default
    if config.metric not in (allowed := metrics_for(classes)):
        task = f"{classes} classes" if classes else "regression"
        raise UserError(
            f"metric={config.metric} is not defined for {task}. Choose from {', '.join(allowed)}."
        )
    return config.metric


def balanced_weights(summaries: Mapping[str, Summary], classes: Sequence[str]) -> list[float]:
    """`rows / (classes · rows of the class)` over the federation, so that a row weighs 1 on average."""
    counts: Counter[str] = Counter()
    for summary in summaries.values():
        counts.update(summary.labels or {})
    held = sum(counts[name] > 0 for name in classes)
    return [counts.total() / (held * counts[name]) if counts[name] else 1.0 for name in classes]
