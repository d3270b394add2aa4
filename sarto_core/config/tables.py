"""How a table's columns become a model's inputs, and the file that declares it (`data.schema`)."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import yaml
from pydantic import (
    AfterValidator,
    Field,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from sarto_core.config.fields import Positive, StrictModel, T, TaskName
from sarto_core.errors import UserError, first_problem
from sarto_core.storage import FORMAT, check_format
from sarto_core.tasks import takes_classes, takes_numbers

MOST_COLUMNS = 10_000
MOST_CATEGORIES = 1_000
MOST_CLASSES = 1_000


class CellStyle(StrictModel):
    """How a column's numbers or dates are written. What its cells show comes first."""

    decimal: Literal["auto", "point", "comma"] = "point"
    thousands: bool = False
    """Its commas were seen to mark thousands."""
    dates: Literal["auto", "day_first", "month_first"] = "auto"
    last_year: int | None = None
    """The latest year that two digits can mean, once that is settled."""
    unit: str | None = None
    """What stands beside its numbers, once that is settled."""


def _rising(ends: tuple[float, float]) -> tuple[float, float]:
    if not -1e100 <= ends[0] < ends[1] <= 1e100:
        raise ValueError("give the lowest value and then the highest, as in [18, 110]")
    return ends


Range = Annotated[tuple[float, float], AfterValidator(_rising)]


def _with_scale(fields: Any, ends: str, mean: str, std: str) -> Any:
    """Until the rows have been asked, a scale is the middle of the range, and a quarter of it."""
    if not isinstance(fields, dict) or fields.get(ends) is None:
        return fields
    with suppress(ValidationError):  # the field's own check then says what is wrong
        low, high = TypeAdapter(Range).validate_python(fields[ends])
        return {mean: (low + high) / 2, std: (high - low) / 4} | fields
    return fields


class _Scaled(StrictModel):
    """One input, `(value − mean) / std`, which is 0 where the value is missing."""

    mean: float = 0.0
    std: Positive = 1.0
    flag_missing: bool = False
    """A further input, which is 1 where the value is missing."""

    @property
    def width(self) -> int:
        return 1 + self.flag_missing


class NumberFeature(_Scaled):
    """A column of numbers, which is standardised."""

    type: Literal["number"] = "number"
    range: Range | None = Field(default=None, exclude_if=lambda ends: ends is None)
    """Public ends, in place of `mean` and `std`, which the rows then give."""

    @model_validator(mode="before")
    @classmethod
    def _scale_of_range(cls, fields: Any) -> Any:
        return _with_scale(fields, "range", "mean", "std")


class BooleanFeature(_Scaled):
    """The value is 1 for yes and 0 for no."""

    type: Literal["boolean"] = "boolean"


class DateFeature(_Scaled):
    """The value is in days since 1970 began, in UTC."""

    type: Literal["date"] = "date"
    cycles: list[Positive] = Field(default_factory=list)
    """Periods in days. Each adds the sine and cosine of `2π · value / period`, last."""

    @property
    def width(self) -> int:
        return 1 + self.flag_missing + 2 * len(self.cycles)


class CategoryFeature(StrictModel):
    """An input for each category. All are 0 for a value that is missing or not listed."""

    type: Literal["category"] = "category"
    categories: Annotated[list[str], Field(min_length=1, max_length=MOST_CATEGORIES)]
    exact: bool = False
    """0420 is not 420, even if only one of them is listed."""
    aliases: Annotated[dict[str, str], Field(max_length=MOST_CATEGORIES)] = Field(
        default_factory=dict
    )
    """Other words for the categories, such as `male` for `M`."""

    @property
    def width(self) -> int:
        """The number of inputs that it makes."""
        return len(self.categories)


class TextFeature(StrictModel):
    """A column of free text. The run's settings decide all but its type."""

    type: Literal["text"] = "text"
    kind: Literal["ngrams", "embedding", "tokens"] = "ngrams"
    size: Annotated[int, Field(ge=1, le=16384)] = 4096
    model: str | None = None
    """The Hugging Face model that makes its embeddings or tokens."""
    checksum: float | None = None
    """Of the weights that make its embeddings."""
    flag_missing: ClassVar[bool] = False

    @property
    def width(self) -> int:
        """The number of inputs that it makes."""
        return self.size


ScaledFeature = NumberFeature | BooleanFeature | DateFeature
Feature = Annotated[ScaledFeature | CategoryFeature | TextFeature, Field(discriminator="type")]
Features = Annotated[dict[str, Feature], Field(min_length=1, max_length=MOST_COLUMNS)]


class DeclaredSchema(StrictModel):
    """The content of a file for `data.schema`."""

    format: int = FORMAT
    task: TaskName
    classes: Annotated[list[str], Field(max_length=MOST_CLASSES)] = Field(default_factory=list)
    class_shares: list[Annotated[float, Field(ge=0)]] = Field(default_factory=list)
    """Roughly how common each class is. Class weights and the default metric follow from it."""
    target_mean: float = 0.0
    target_std: Positive = 1.0
    target_range: Range | None = Field(default=None, exclude_if=lambda ends: ends is None)
    features: Features
    from_rows: bool = Field(default=False, exclude_if=lambda drafted: not drafted)
    """It is a draft, whose figures are the training rows' own."""

    @model_validator(mode="before")
    @classmethod
    def _scale_of_range(cls, fields: Any) -> Any:
        return _with_scale(fields, "target_range", "target_mean", "target_std")

    @model_validator(mode="after")
    def _classes_fit(self) -> Self:
        different = len({name.strip().casefold() for name in self.classes})
        if takes_numbers(self.task) and self.classes:
            raise ValueError(f"{self.task} takes no classes")
        if takes_classes(self.task) and not 2 <= different == len(self.classes):
            raise ValueError("classes must list two or more different labels")
        if self.classes and self.target_range:
            raise ValueError("target_range is for a target that is a quantity")
        if len(self.class_shares) not in (0, len(self.classes)):
            raise ValueError("class_shares must have a number for each class")
        return self


def read_declared(value: Any, info: ValidationInfo) -> Any:
    """Replace a schema's path by the file's content, which is then sent and stored with the settings.

    Settings that came in a message (as JSON) never make a client open a file.
    """
    if not isinstance(value, str | Path) or info.mode == "json":
        return value
    fix = "`sarto check --write-schema FILE` writes a draft."
    declared = read_checked(value, "data.schema", DeclaredSchema.model_validate, fix)
    check_format({"format": declared.format}, Path(value))
    return declared


def read_checked(file: str | Path, key: str, check: Callable[[Any], T], fix: str) -> T:
    """Return what `check` makes of the YAML file that the setting `key` names."""
    path = Path(file).expanduser()
    try:
        # All values stay text: YAML's own rules would turn the label `no` into False.
        return check(yaml.load(path.read_bytes(), yaml.BaseLoader))
    except OSError as error:
        raise UserError(f"{key}: cannot read {path} ({error.strerror}). {fix}") from error
    except yaml.YAMLError as error:
        cause = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise UserError(f"{key}: {path} is not valid YAML: {cause}") from error
    except ValidationError as error:
        raise UserError(f"{key}: {path}, {first_problem(error)}. {fix}") from error
