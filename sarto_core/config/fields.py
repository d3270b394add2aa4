"""Field types that take a value as it is typed on a command line."""

import csv
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticKnownError

from sarto_core.tasks import all_metrics, all_tasks


class StrictModel(BaseModel):
    """A pydantic model that cannot be changed, and refuses unknown keys and infinite numbers."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )


class StoredModel(StrictModel):
    """A record whose fields may have other names in its file, which `stored_as` gives."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


def stored_as(key: str, **options: Any) -> Any:
    """Declare a field of a `StoredModel` that is read and written as `key`."""
    return Field(validation_alias=key, serialization_alias=key, **options)


def _items(value: Any) -> Any:
    """`[a,b]`, `a,b` and `a` are all lists. Quotes protect a comma."""
    if not isinstance(value, str):
        return [value] if isinstance(value, int | float) else value
    text = value.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    quote = "'" if text.startswith("'") or ",'" in text.replace(" ", "") else '"'
    cells = next(csv.reader([text], skipinitialspace=True, quotechar=quote), [])
    return [cell.strip() for cell in cells]


def _absolute(value: Any) -> Any:
    if not isinstance(value, str | Path):
        return value
    try:
        return str(Path(value).expanduser().absolute())
    except RuntimeError:  # "~draft.csv" names no user's home
        return str(Path(value).absolute())


def _with_absolute_file(value: Any) -> Any:
    place, colon, name = str(value).rpartition(":")
    return f"{_absolute(place)}{colon}{name}" if place.endswith(".py") else value


def _one_of(names: Callable[[], Iterable[str]], *others: str) -> AfterValidator:
    """Like `Literal`, for names that are known only when the program runs."""

    def check(value: str) -> str:
        if value not in (allowed := [*others, *names()]):
            *first, last = map(repr, allowed)
            raise PydanticKnownError("literal_error", {"expected": f"{', '.join(first)} or {last}"})
        return value

    return AfterValidator(check)


TaskName = Annotated[str, _one_of(all_tasks)]
TaskSetting = Annotated[str, _one_of(all_tasks, "auto")]
MetricName = Annotated[str, _one_of(all_metrics)]
MetricSetting = Annotated[str, _one_of(all_metrics, "auto")]
T = TypeVar("T")
Items = Annotated[list[T], BeforeValidator(_items)]
Location = Annotated[str, BeforeValidator(_absolute)]
"""A path, made absolute so that every process and a later resume find the same file."""
Reference = Annotated[str, BeforeValidator(_with_absolute_file)]
"""`package.module:name` or `file.py:name`."""
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
