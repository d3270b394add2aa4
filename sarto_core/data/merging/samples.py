"""What the clients of a pool say at registration, and the schema that the server makes of it."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, ValidationError

from sarto_core.config import Config
from sarto_core.config.fields import StrictModel
from sarto_core.config.tables import MOST_CLASSES
from sarto_core.config.user_data import UserData
from sarto_core.data.descriptions import Moments, Name
from sarto_core.data.inputs import TokenInputs
from sarto_core.data.merging.targets import in_label_order, merge_spellings, pool_moments
from sarto_core.data.normalisation import label_key
from sarto_core.data.samples.labels import class_places
from sarto_core.data.samples.pool import PoolInputs
from sarto_core.data.schema import Inputs, Schema, Summary
from sarto_core.errors import UserError
from sarto_core.names import in_name_order, name_some, printable
from sarto_core.tasks import task_for


class PoolFacts(StrictModel):
    """What a client says of its images or samples."""

    kind: str
    inputs: Annotated[PoolInputs, Field(discriminator="kind")]
    classes: Annotated[list[Name], Field(max_length=MOST_CLASSES)]
    """Those that the client holds, or all that the data set has. None means regression."""
    moments: Moments | None = None
    values: Annotated[int, Field(ge=1, le=100)] = 1


def pool_schema(summaries: Mapping[str, Summary], config: Config, robust: bool) -> Schema:
    """Merge the summaries of clients that hold images or samples into a schema."""
    facts = {name: _facts(name, summary) for name, summary in summaries.items()}
    widest = max(facts, key=lambda name: getattr(facts[name].inputs, "vocabulary", 0))
    inputs = facts[widest].inputs
    for name, held in facts.items():
        if not fits(held.inputs, inputs):
            raise UserError(
                printable(f"Clients {widest} and {name} hold different kinds of inputs ")
                + f"({_about(inputs)}; {_about(held.inputs)}). Give them the same."
            )
    if not (counted := [name for name, held in facts.items() if held.classes]):
        pooled = pool_moments([held.moments for held in facts.values() if held.moments], robust)
        mean, std = pooled.mean, pooled.std or 1.0
        task = task_for(getattr(config.data, "task", "auto"), classes=False)
        return Schema(
            task=task.name,
            inputs=inputs,
            metric=task.default_metric(),
            target_mean=mean,
            target_std=std,
            values=facts[widest].values,
        )
    if measured := [name for name in facts if name not in counted]:
        raise UserError(
            f"The labels look like classes at {name_some(counted)} and like quantities at "
            f"{name_some(measured)}. Set data.task=classification or regression."
        )
    lists = [held.classes for held in facts.values()]
    if isinstance(config.data, UserData):
        classes = config.data.classes or _union(lists, spelled_by_hand=inputs.kind == "image")
    elif any(labels != lists[0] for labels in lists):
        raise UserError("The clients hold different classes. Give them the same data set.")
    else:
        classes = lists[0]
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise UserError(
            f"The clients hold {len(classes):,} different labels ({name_some(classes)}), and "
            f"classification takes 2 to {MOST_CLASSES:,}. Check the data, and data.task."
        )
    task = task_for(getattr(config.data, "task", "auto"), classes=True)
    return Schema(task=task.name, inputs=inputs, metric=task.default_metric(), classes=classes)


def check_fit(summaries: Mapping[str, Summary], schema: Schema) -> None:
    """Raise `UserError` unless the clients fit the schema of the run that `init` names."""
    for name, summary in summaries.items():
        held = _facts(name, summary)
        require_fit(held.inputs, bool(held.classes), schema)
        class_places(held.classes, schema.classes, "the earlier run has")


def require_fit(inputs: PoolInputs, classified: bool, schema: Schema) -> None:
    """Raise `UserError` unless rows of this kind fit the schema."""
    if not fits(inputs, schema.inputs) or classified != bool(schema.classes):
        raise UserError(
            f"The run's model is for {schema.task} on {_about(schema.inputs)}, and these rows "
            f"({_about(inputs)}) do not fit it. Use the run's data settings, or start a new run."
        )


def fits(inputs: PoolInputs, agreed: Inputs) -> bool:
    """Say whether a client's inputs can be given to a model of the `agreed` ones."""
    if isinstance(inputs, TokenInputs) and isinstance(agreed, TokenInputs):
        return inputs.shape == agreed.shape and inputs.vocabulary <= agreed.vocabulary
    return inputs == agreed


def _facts(name: str, summary: Summary) -> PoolFacts:
    try:
        return PoolFacts.model_validate(summary.description)
    except ValidationError as error:
        raise UserError(
            f"{printable(name)} describes another kind of data than the run's. Check what it reads."
        ) from error


def _about(inputs: Inputs) -> str:
    below = f" below {inputs.vocabulary:,}" if isinstance(inputs, TokenInputs) else ""
    return f"{inputs.kind}{below}, {' x '.join(map(str, inputs.shape))}"


def _union(lists: list[list[str]], *, spelled_by_hand: bool) -> list[str]:
    labels = {label for held in lists for label in held}
    if spelled_by_hand and all(len(set(map(label_key, held))) == len(held) for held in lists):
        return in_label_order(merge_spellings((label, 1) for held in lists for label in held))
    if not spelled_by_hand and "0" in labels and labels <= set(map(str, range(MOST_CLASSES))):
        # As torch has it: output i is label i, even if no client holds some label.
        return [str(number) for number in range(max(map(int, labels)) + 1)]
    distinct = len(set(map(label_key, labels))) == len(labels)
    return in_label_order(labels) if distinct else in_name_order(labels)
