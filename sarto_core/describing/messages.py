"""What the server asks about the clients' columns, and what a client says of its own."""

from typing import Annotated, Literal

from pydantic import Field

from sarto_core.config.fields import Count, Positive, StrictModel
from sarto_core.config.secure import FEWEST_CLIENTS
from sarto_core.config.tables import Feature

GROUP = "description"
MOST_COLUMNS, MOST_CELLS = 1000, 5000
QUARTILES = {"q1": 0.25, "median": 0.5, "q3": 0.75}
FIGURES = "mean", "sd", *QUARTILES
Amount = Annotated[float, Field(ge=-1e101, le=1e101)]
Tally = Annotated[int, Field(ge=0, le=10**12)]


class Grid(StrictModel):
    """The points `step` × (`first`, `first` + 1, …). The outer two stand for all that lies beyond."""

    step: Positive
    first: float = 0
    points: Annotated[int, Field(ge=1, le=MOST_CELLS)]


class Limits(StrictModel):
    """The disclosure rules of one client, or the strictest of all clients'."""

    min_rows: Annotated[int, Field(ge=10)] = 10
    min_count: Annotated[int, Field(ge=5)] = 5
    min_clients: Annotated[int, Field(ge=FEWEST_CLIENTS)] = FEWEST_CLIENTS

    def is_small(self, count: float) -> bool:
        """Say whether a count must stay hidden."""
        return 0 < count < self.min_count


class Tabulated(StrictModel):
    """One column, in some rows. Whatever is hidden is `None`."""

    rows: Tally
    cells: list[Tally | None]
    """The rows of each category, or of each value if there are few, and last those with none."""
    figures: dict[str, Amount | None] = Field(default_factory=dict)


class Point(StrictModel):
    """A point of a survival curve, with its 95% interval."""

    time: Amount
    survival: Amount
    low: Amount
    high: Amount
    at_risk: Tally
    """Rounded."""


class Question(StrictModel):
    """One step of a description. The first four are sums, and the rest are each client's own."""

    step: Literal["totals", "grids", "differences", "events", "limits", "states", "figures"]
    columns: Annotated[dict[str, Feature], Field(max_length=MOST_COLUMNS, default_factory=dict)]
    by: str | None = None
    """A column of categories. The rows of each are also described by themselves."""
    of_design: bool = False
    """The columns are the inputs of the schema's design, in the training rows."""
    grids: dict[str, list[Grid | None]] = Field(default_factory=dict)
    """For all rows, and then for each category of `by`."""
    cuts: dict[str, list[float]] = Field(default_factory=dict)
    """Between the values of a column of numbers that takes few."""
    pooled: dict[str, Tabulated] = Field(default_factory=dict)
    times: Grid | None = None
    limits: Limits = Limits()
    hidden: dict[str, list[int]] = Field(default_factory=dict)
    """The columns whose figures are wanted, each with the cells that are not."""


class Answer(StrictModel):
    """A client's own answer to a `Question`."""

    limits: Limits | None = None
    """`None` if it is in no sum."""
    rows: Count | None = None
    """`None` unless it allows figures of its own."""
    states: dict[str, list[Literal[0, 1, 2]]] = Field(default_factory=dict)
    """Whether each cell is empty, small or large, for the columns that it could show."""
    columns: dict[str, Tabulated] = Field(default_factory=dict)
    curve: Annotated[list[Point], Field(max_length=MOST_CELLS, default_factory=list)]
