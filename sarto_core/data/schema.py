"""What clients say at registration, and the one encoding that the server makes of it."""

from typing import Annotated, Any

from pydantic import Field

from sarto_core.config.data import MOST_FOLDS, Sealed
from sarto_core.config.fields import Count, MetricName, Positive, StrictModel, TaskName
from sarto_core.data.inputs import (
    ArrayInputs,
    ImageInputs,
    TableInputs,
    TableTarget,
    TextInputs,
    TokenInputs,
)
from sarto_core.tasks import task_of

RowCount = Annotated[int, Field(ge=0, le=10**15)]
Inputs = Annotated[
    ImageInputs | TableInputs | ArrayInputs | TokenInputs | TextInputs, Field(discriminator="kind")
]
"""Each kind has `shape`, `prepare` (stored rows to a model's input) and `encode` (new data)."""


class RowCounts(StrictModel):
    """The number of a client's rows in each split."""

    train: RowCount
    val: RowCount
    test: RowCount


class Summary(StrictModel):
    """What a client says of its rows at registration."""

    rows: RowCounts
    fingerprint: str
    """Changes when the client's rows do, so that a resume can tell."""
    labels: dict[str, RowCount] | None = None
    """Training rows for each class that the client has, if it shares them."""
    description: dict[str, Any]
    """What this kind of data needs for its schema. `kind` says which it is."""
    warnings: list[str] = Field(default_factory=list)
    key_mark: Annotated[str, Field(max_length=64)] | None = None
    """Where rows have keys. Equal at clients that hash them under the same secret."""
    cuts: Sealed | None = None
    """Where rows with keys are split in order, the cuts that suit this client's."""
    too_small: bool = False
    """A real site has too few rows to say or send anything. Its counts are 0, and it gets a model."""

    @property
    def takes_part(self) -> bool:
        """Whether the client can be a member of the federation."""
        return bool(self.rows.train) or self.too_small


class Schema(StrictModel):
    """How rows are encoded for a run's models, and what those predict."""

    task: TaskName
    inputs: Inputs
    metric: MetricName
    classes: list[str] = Field(default_factory=list)
    """With two classes, the second is the positive one."""
    class_weights: list[float] | None = None
    target_mean: float = 0.0
    target_std: Positive = 1.0
    """Of a numeric target. Its task says how they are used."""
    target: TableTarget | None = None
    values: Count = 1
    """How many numbers a numeric target has in a row."""
    peers: dict[str, Count] = Field(default_factory=dict)
    """The clients whose embeddings of a row the model also takes, with the size of each."""
    folds: Annotated[int, Field(ge=1, le=MOST_FOLDS)] = 1
    """The models for tables make their choices on these. With one, it is the validation rows."""
    cross_validated: bool = False
    """The folds hold all rows, and are the test. Else the test rows are in none of them."""
    left_out: dict[str, Annotated[int, Field(ge=0, lt=MOST_FOLDS)]] = Field(default_factory=dict)
    """If each fold is whole clients: the fold of each. One that comes later is in the first."""
    base_checksum: float | None = Field(default=None, exclude_if=lambda value: value is None)
    """Of the weights that adapters are added to, which every machine loads for itself."""

    @property
    def per_client(self) -> bool:
        """Whether each client has a schema of its own, as under an `aligned` algorithm."""
        return bool(self.peers)

    @property
    def test_folds(self) -> int:
        """The folds that test scores come from. With one, they come from the test rows."""
        return self.folds if self.cross_validated else 1

    @property
    def metrics(self) -> list[str]:
        """All that the run's models are scored by."""
        return list(dict.fromkeys([*task_of(self).metrics, self.metric]))

    @property
    def outputs(self) -> int:
        """The number of a model's outputs for a row."""
        return task_of(self).outputs
