"""What a client reports about its models: scores, never rows.

The server trusts none of it, so every field is bounded: no sum or square of them overflows.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, ConfigDict, Field, field_validator, model_validator

from sarto_core.config import Config, from_stored
from sarto_core.config.data import MOST_TARGETS
from sarto_core.config.fields import MetricName, StoredModel, StrictModel, stored_as
from sarto_core.data.pipeline.content_split import SplitRule
from sarto_core.data.schema import RowCounts, Schema
from sarto_core.evaluation.coefficients import Coefficient
from sarto_core.evaluation.selection import Gap
from sarto_core.privacy import Spent
from sarto_core.storage import read_record, write_json
from sarto_core.tasks import all_metrics
from sarto_core.tasks.base import Scores

RESULT_FILE = "verdict.json"
MOST_BINS, MOST_IMPORTANT = 10, 30
_LARGEST, _MOST_TABLES = 1e140, 10


def _possible(scores: Scores) -> Scores:
    for metric, value in scores.items():
        if (known := all_metrics().get(metric)) is None:
            raise ValueError("a score has an unknown name")
        highest = 1 + 1e-9 if known.is_share else _LARGEST
        if value is not None and not max(known.lowest, -_LARGEST) <= value <= highest:
            raise ValueError(f"{metric} cannot be {value}")
    return scores


Choice = Literal["federated", "global", "alone"]
Role = Literal["final", Choice]
ScoresByRole = dict[Role, Annotated[Scores, AfterValidator(_possible)]]
Label = Annotated[str, Field(max_length=200)]
_Column = Annotated[str, Field(max_length=2000)]
Amount = Annotated[float, Field(ge=-_LARGEST, le=_LARGEST)]
Probability = Annotated[float, Field(ge=0, le=1)]
_Number = Annotated[int, Field(strict=True, ge=-(10**15), le=10**15)] | Amount | None
_Row = Annotated[dict[Label, _Number], Field(max_length=50)]
ScoreTable = Annotated[dict[Annotated[str, Field(max_length=1000)], _Row], Field(max_length=1000)]
"""Numbers by row and column. A column that is named after a metric holds values of that metric."""


class Validation(StrictModel):
    """A client's scores of its current models."""

    scores: ScoresByRole = Field(default_factory=dict)


class Gaps(StrictModel):
    """How each of a client's candidate models compares with its baseline, on validation rows."""

    gaps: Annotated[dict[Label, Gap], Field(max_length=1000, default_factory=dict)]


class Gain(StrictModel):
    """How much better `final` scores than `alone`, with a 95% interval if the rows allow one."""

    value: Amount
    low: Amount | None = None
    high: Amount | None = None

    @model_validator(mode="after")
    def _lies_in_its_interval(self) -> Self:
        if self.low is None and self.high is None:
            return self
        if self.low is None or self.high is None or not self.low <= self.value <= self.high:
            raise ValueError("a gain must lie between low and high")
        return self


class Estimate(StrictModel):
    """A measure of discrimination or calibration, with its 95% interval unless it is at an edge."""

    value: Amount
    se: Annotated[Amount, Field(ge=0)]
    low: Amount | None = None
    high: Amount | None = None


class Bin(StrictModel):
    """A group of test rows of like probability: its mean, and the share that came true."""

    rows: Annotated[int, Field(ge=1, le=10**12)]
    predicted: Probability
    observed: Probability


class FinalEvaluation(StrictModel):
    """A client that keeps its scores to itself sends only `chosen`, `variant` and `privacy`.

    A real site in a private run sends only `privacy`. Any key not named here is one of the method's
    extra scores.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[Label, ScoreTable] = Field(init=False)

    chosen: Choice | None = None
    variant: Label | None = None
    """Which of the solver's candidates is the federated model."""
    digest: Annotated[str, Field(pattern="^[0-9a-f]{64}$")] | None = None
    val: ScoresByRole = Field(default_factory=dict)
    test: ScoresByRole = Field(default_factory=dict)
    gain: Gain | None = None
    federated_gains: dict[MetricName, Gain] = Field(default_factory=dict)
    """Under cross-validation: the `federated` model's gains by metric, whichever model was chosen."""
    threshold: Probability | None = None
    calibration: Annotated[list[Bin], Field(max_length=MOST_BINS, default_factory=list)]
    estimates: Annotated[dict[Label, Estimate], Field(max_length=20, default_factory=dict)]
    importance: Annotated[
        dict[_Column, Probability], Field(max_length=MOST_IMPORTANT, default_factory=dict)
    ]
    """The columns that move the final model's predictions most, each with its share."""
    targets: Annotated[
        dict[_Column, Annotated[Scores, AfterValidator(_possible)]],
        Field(max_length=MOST_TARGETS, default_factory=dict),
    ]
    """Of several targets, the final model's test scores for each."""
    privacy: Spent | None = None

    @model_validator(mode="after")
    def _check_extra_scores(self) -> Self:
        tables = self.model_extra or {}
        if len(tables) > _MOST_TABLES or tables.keys() & {"rows", "honest"}:
            raise ValueError(f"at most {_MOST_TABLES} extra scores, and none named rows or honest")
        for table in tables.values():
            for row in table.values():
                _possible({name: value for name, value in row.items() if name in all_metrics()})
        return self


class UpdateResponse(StoredModel):
    """An earlier client's answer to the model that a later batch offers it."""

    taken: bool | None = None
    """`None` from a real site in a private run."""
    offered: Annotated[Scores, AfterValidator(_possible)] = Field(default_factory=dict)
    """That model's test scores, taken or not."""
    evaluation: FinalEvaluation = stored_as("verdict")
    """As it now stands."""


class ClientResult(StoredModel):
    """What a client keeps beside its model: enough for a report, with no server."""

    client: str
    config: Config
    data_schema: Schema = stored_as("encoding")
    rows: RowCounts
    labels: dict[str, int]
    evaluation: FinalEvaluation = stored_as("verdict")
    split: SplitRule | None = None
    taken_after: int | None = None
    """The run's round at which it last took an offered model."""
    coefficients: list[Coefficient] = Field(default_factory=list)
    """Of its own linear model, if it has one."""

    @field_validator("config", mode="before")
    @classmethod
    def _as_stored(cls, value: object) -> object:
        return from_stored(value) if isinstance(value, dict) else value

    def as_results(self) -> dict[str, Any]:
        """Return the part of `results.json` that is this client's."""
        entry = {"rows": self.rows.model_dump(), "honest": True, **self.evaluation.model_dump()}
        return {
            "status": "finished",
            "algorithm": Path(self.config.algorithm.name).stem,
            "seed": self.config.seed,
            "rounds": self.config.rounds,
            "metric": self.data_schema.metric,
            "folds": self.data_schema.test_folds,
            "clients": {self.client: entry},
        }

    def save(self, folder: Path, *, durable: bool = True) -> None:
        """Write the result to a client's folder."""
        write_json(folder / RESULT_FILE, self.model_dump(mode="json"), durable=durable)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read the result in a client's folder."""
        return read_record(folder / RESULT_FILE, cls)
