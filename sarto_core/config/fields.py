"""Field types that take a value as it is typed on a command line."""

import csv
import io
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field
from pydantic_core import PydanticKnownError

from sarto_core.tasks import USER_METRICS, all_metrics, all_tasks

HubModel = Annotated[str, Field(pattern=r"^(/.+|[\w.-]+(/[\w.-]+)?(@[\w.-]+)?)$")]
"""A Hugging Face model's name, perhaps with `@REVISION`, or the absolute path of its folder."""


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


def as_list(value: Any) -> Any:
    """Read `[a,b]`, `a,b` or `a` as a list. Quotes protect a comma."""
    if not isinstance(value, str):
        return [value] if isinstance(value, int | float) else value
    text = value.strip()
    if text.startswith("[") and text.endswith("]"):
        text = text[1:-1]
    quote = "'" if text.startswith("'") or ",'" in text.replace(" ", "") else '"'
    cells = next(csv.reader([text], skipinitialspace=True, quotechar=quote), [])
    return [cell.strip() for cell in cells]


def list_text(items: Iterable[Any]) -> str:
    """Write a list so that `as_list` reads it back."""
    csv.writer(text := io.StringIO(), lineterminator="").writerow(items)
    return f"[{text.getvalue()}]"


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


def _one_of(names: Callable[[], Iterable[str]], *others: str) -> Callable[[str], str]:
    """Like `Literal`, for names that are known only when the program runs."""

    def check(value: str) -> str:
        if value not in (allowed := [*others, *names()]):
            *first, last = map(repr, allowed)
            raise PydanticKnownError("literal_error", {"expected": f"{', '.join(first)} or {last}"})
        return value

    return check


TaskName = Annotated[str, AfterValidator(_one_of(all_tasks))]
TaskSetting = Annotated[str, AfterValidator(_one_of(all_tasks, "auto"))]
MetricName = Annotated[str, AfterValidator(_one_of(all_metrics))]
T = TypeVar("T")
Items = Annotated[list[T], BeforeValidator(as_list)]
Location = Annotated[str, BeforeValidator(_absolute)]
"""A path, made absolute so that every process and a later resume find the same file."""
Reference = Annotated[str, BeforeValidator(_with_absolute_file)]
"""`package.module:name` or `file.py:name`."""
_metric_name = _one_of(lambda: [n for n in all_metrics() if n not in USER_METRICS], "auto")
MetricSetting = Annotated[Reference, AfterValidator(lambda v: v if ":" in v else _metric_name(v))]
"""A metric's name, or a function of the user's own."""
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Share = Annotated[float, Field(ge=0, lt=1)]
