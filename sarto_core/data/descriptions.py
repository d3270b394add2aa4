"""What a client says about its table at registration. The server trusts none of it."""

from typing import Annotated, Literal

from pydantic import Field

from sarto_core.config.data import MOST_TARGETS
from sarto_core.config.fields import StrictModel
from sarto_core.config.tables import MOST_CATEGORIES, MOST_CLASSES, MOST_COLUMNS
from sarto_core.data.inputs import Adjustment

FEWEST_ROWS_NAMED = 5
"""A feature's category leaves a client by name only if this many of its training rows hold it."""
MOST_NUMBERED_CLASSES = 20
"""With `data.task=auto`, a target of more different numbers than this is a quantity."""
LONGEST_NAME = 1000

Name = Annotated[str, Field(max_length=LONGEST_NAME)]
Tally = Annotated[int, Field(ge=0, le=10**12)]
ColumnWarning = Literal["identifier", "subjects", "group", "repeats", "counter", "text", "mixed"]
"""`subjects` are named by the column, `group` is also split by, and `repeats` may be either."""
Codes = Annotated[list[Annotated[float, Field(ge=-1e100, le=1e100)]], Field(max_length=10)]


class Leak(StrictModel):
    """How a column gives the target away. Small clients can only say `likely`."""

    how: Literal["copy", "order", "filled"]
    sign: Literal["sure", "likely", "near"]


class Moments(StrictModel):
    """The count, mean and standard deviation of the training rows that have a value."""

    count: Tally = 0
    mean: Annotated[float, Field(ge=-1e100, le=1e100)] = 0.0
    std: Annotated[float, Field(ge=0, le=1e101)] = 0.0


class CommonScale(StrictModel):
    """What the referee of a masked run finds in one column of numbers."""

    column: Name | None
    """Its key, or `None` for the target."""
    moments: Moments
    """Rounded, and of the clients that do not stand apart."""
    apart: dict[Name, Adjustment]


class Anomalies(StrictModel):
    """What a client noticed in a column or a target."""

    codes: Codes = Field(default_factory=list)
    """Values such as -999 that stand apart from all others. The moments leave them out."""
    spikes: Codes = Field(default_factory=list)
    """Such values that lie among the others, but are far too common."""
    wild: bool = False
    """Some values lie very far from the rest. The moments leave out nearer ones too."""
    sparse: bool = False
    """It has few values, and very few rows hold one of them, whose count the moments would give."""
    apart: Adjustment | None = None
    """In a masked run: how the referee has found that this client must scale it."""
    unit: Annotated[str, Field(max_length=20)] = ""
    exact: bool = False
    """It has labels that differ only as 0420 does from 420."""
    confirmed: Annotated[list[Literal["values", "multiply"]], Field(max_length=2)] = Field(
        default_factory=list
    )
    """The parts of its rule in `data.mapping` that change nothing, and so say that it is right."""


class ColumnFacts(Anomalies):
    """What a client says of one column."""

    kind: Literal["number", "date", "boolean", "category", "empty"]
    moments: Moments = Moments()
    gaps: bool = False
    """Some training rows have no value."""
    binary: bool = False
    """Every value is 0 or 1."""
    timed: bool = False
    """Its dates have a time of day."""
    categories: Annotated[dict[Name, Tally], Field(max_length=MOST_CATEGORIES)] | None = None
    """The common ones, also of numbers that take few values: another client may have words there."""
    partial: bool = False
    """Over a fifth of its rows hold categories too rare to be named."""
    warning_kind: ColumnWarning | None = None
    leak: Leak | None = None


class TargetFacts(Anomalies):
    """What a client says of its target."""

    name: Name
    values: Annotated[list[Name], Field(max_length=MOST_CLASSES)] | None = None
    """Its different values, if they may be classes."""
    moments: Moments | None = None
    """If its values are numbers."""
    lacking: Annotated[list[Name], Field(max_length=MOST_TARGETS)] = Field(default_factory=list)
    """Those of several targets that it has not recorded, or the event if that never comes."""
    partial: bool = False
    """Over a fifth of its rows hold values too rare to be named."""


class TableFacts(StrictModel):
    """What a client says of its table. With a declared schema it has only the differences."""

    kind: Literal["table"] = "table"
    target: TargetFacts | None = None
    columns: Annotated[dict[Name, ColumnFacts], Field(max_length=MOST_COLUMNS)] = Field(
        default_factory=dict
    )
    differences: Annotated[list[Name], Field(max_length=100)] = Field(default_factory=list)
    """How the rows differ from a declared schema, in words."""
    unlabelled: Tally = 0
    """Rows that are left out for having no target."""
    ignored: Annotated[list[Name], Field(max_length=MOST_COLUMNS)] = Field(default_factory=list)
