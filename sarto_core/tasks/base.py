"""The interface of a task. It imports no torch, so that a site with only tables needs none."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from pydantic import BaseModel, Field

from sarto_core.tasks.families import AddNode, Family
from sarto_core.tasks.measures import Measured

if TYPE_CHECKING:
    import torch

Scores = dict[str, float | None]
"""By metric. A score that the rows do not define is `None`."""
Labelled = tuple[np.ndarray, np.ndarray]
"""A model's outputs for some rows, and those rows' encoded targets."""
TorchLoss = Callable[["torch.Tensor", "torch.Tensor"], "torch.Tensor"]
"""From a batch's outputs and targets to each row's loss."""


class TargetColumns(Protocol):
    """The fields of a table's target that a task reads."""

    @property
    def labels(self) -> list[str]: ...
    @property
    def exposure(self) -> str | None: ...
    @property
    def overdispersed(self) -> bool: ...
    @property
    def horizon(self) -> float | None: ...


class Target(Protocol):
    """The fields of a schema that a task reads."""

    @property
    def task(self) -> str: ...
    @property
    def classes(self) -> list[str]: ...
    @property
    def class_weights(self) -> list[float] | None: ...
    @property
    def target_mean(self) -> float: ...
    @property
    def target_std(self) -> float: ...
    @property
    def values(self) -> int: ...
    @property
    def target(self) -> TargetColumns | None: ...


class Metric(NamedTuple):
    """How a score is read and written."""

    label: str
    meaning: str
    """A phrase for the report. `{0}` and `{1}` stand for the first two classes."""
    is_error: bool = False
    """Lower is better, and it has its own units."""
    lowest: float = 0.0
    is_slow: bool = False
    """It is computed only where it is needed."""
    beside: str | None = None
    """A second metric, whose gain is stated with this one's."""
    has_units: bool = False

    @property
    def is_share(self) -> bool:
        """Whether it lies between 0 and 1, and is shown as a percentage."""
        return not (self.is_error or self.has_units)


def _if_set(default: Any = None) -> Any:
    return Field(default=default, exclude_if=lambda value: value is None)


class Calibration(BaseModel, extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True):
    """What is fitted after training, to turn outputs into predictions. The default changes nothing."""

    scale: Annotated[float, Field(gt=0)] = 1.0
    shift: list[float] = Field(default_factory=lambda: [0.0])
    """Added to each scaled output."""
    threshold: Annotated[float, Field(ge=0, le=1)] | None = None
    """Of two classes, the second is predicted where its probability is above this."""
    reach: Annotated[float, Field(ge=0)] | None = _if_set()
    """How far a prediction interval reaches each way, in the units of the outputs."""
    baseline: list[tuple[float, float]] | None = _if_set()
    """Rising times, each with the cumulative hazard from then on of a row whose output is 0."""
    at: float | None = _if_set()
    """The time by which a risk is wanted."""


class Predictions(NamedTuple):
    """A model's outputs for some rows, with its calibration."""

    outputs: np.ndarray
    calibration: Calibration = Calibration()


class GraphOutput(NamedTuple):
    """An output of an exported ONNX graph."""

    name: str
    dtype: type
    meaning: str
    columns: list[str] | None = None
    """If it is a matrix, the prediction columns that it fills. Else it is the column `name`."""


LOSS = Metric("loss", "what training lowers", is_error=True, lowest=-np.inf)


class Task(ABC):
    """One kind of target: its encoding, loss, metrics, calibration and prediction columns.

    A subclass defines the abstract methods. The others have defaults that suit a numeric target.
    """

    name: ClassVar[str]
    METRICS: ClassVar[Mapping[str, Metric]]
    """All that it can have, `loss` among them. The first is the default one."""
    has_classes: ClassVar[bool] = False
    """The target's cells are labels, which the data pipeline numbers. Else they are numbers."""
    is_scaled: ClassVar[bool] = False
    """The target is standardised, so a client may scale it by its own rows, and clips wild values."""
    needs_table: ClassVar[bool] = False
    """The target is several columns."""
    rowwise: ClassVar[bool] = True
    """A row's loss does not depend on the other rows, as privacy and vectorised clients need."""
    has_private_glm: ClassVar[bool] = False
    user_loss: TorchLoss | None = None
    user_metric: tuple[str, Callable[[np.ndarray, np.ndarray], float | None]] | None = None
    """Its name in the results, and the function."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def __str__(self) -> str:
        return self.name

    @property
    def outputs(self) -> int:
        """How many numbers a model gives for a row."""
        return self.target.values

    # The target.

    @staticmethod
    def impossible(values: np.ndarray) -> np.ndarray:
        """Mark the numbers that such a target cannot be. They are refused when the data is read."""
        return np.zeros(values.shape, dtype=bool)

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Turn a target's numbers into what the loss takes."""
        return values.astype(np.float32)

    def constants(self) -> dict[str, Any]:
        """Return the numbers that `encode` uses, for `sarto check` and an export's `model.json`."""
        return {}

    def strata(self, y: np.ndarray) -> np.ndarray:
        """Number the kinds of row that each fold should have its share of."""
        return np.zeros(len(y), dtype=int)

    def is_complete(self, y: np.ndarray) -> bool:
        """Say whether a model of these rows alone could predict all that is asked of it."""
        return True

    def example_targets(self, rows: int) -> np.ndarray:
        """Make up some encoded targets."""
        values = np.arange(rows * self.target.values).reshape(rows, -1) % 5
        return self.encode(values[:, 0] if self.target.values == 1 else values)

    def random_targets(self, y: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw targets like `y` that say nothing of the rows, as a label attack trains on."""
        return random.permutation(y)

    def convert_outputs(self, outputs: np.ndarray, to: Self) -> np.ndarray:
        """Restate outputs as a model would give them that was trained under other statistics."""
        return outputs

    def convert_targets(self, y: np.ndarray, to: Self) -> np.ndarray:
        """Restate encoded targets as `to` would encode them."""
        return y

    # The loss.

    @abstractmethod
    def torch_loss(self, device: "torch.device") -> TorchLoss:
        """Make the function that a network's training lowers."""

    @abstractmethod
    def _row_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The same loss in NumPy, for finite outputs."""

    def row_losses(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return each row's loss. All are infinite if any output is not finite."""
        if not np.isfinite(outputs).all():
            return np.full(len(y), np.inf)
        if self.user_loss is None or not len(y):
            return self._row_losses(outputs, y)
        import torch

        with torch.no_grad():
            return self.user_loss(torch.tensor(outputs).float(), torch.tensor(y)).double().numpy()

    def family(self) -> Family:
        """Return the loss for `glm` and `trees`. A task that does not define it has networks only."""
        raise NotImplementedError

    @property
    def link_units(self) -> tuple[float, float]:
        """What to add to a margin, after multiplying it by the second, to have the user's units."""
        return 0.0, 1.0

    @property
    def margin_names(self) -> list[str]:
        """What each output is about, if there are several."""
        return self.target.classes

    # Metrics.

    @classmethod
    def default_metric(cls) -> str:
        """Name the metric that `metric=auto` gives."""
        return next(iter(cls.METRICS))

    @property
    def metrics(self) -> list[str]:
        """The metrics that this target defines."""
        return list(self.METRICS)

    @abstractmethod
    def _scores(self, model: Predictions, y: np.ndarray, losses: np.ndarray, slow: bool) -> Scores:
        """The metrics other than `loss`, for some rows and finite outputs."""

    def score(self, model: Predictions, y: np.ndarray, *, slow: bool = True) -> Scores:
        """Compute the metrics. `loss` is that of the outputs themselves, before calibration."""
        scores: Scores = dict.fromkeys([*self.metrics, *(self.user_metric or ())[:1]])
        if len(y) == 0 or not np.isfinite(model.outputs).all():
            return scores
        losses = self._row_losses(model.outputs, y)
        scores |= self._scores(model, y, losses, slow)
        loss = (self.row_losses(model.outputs, y) if self.user_loss else losses).mean()
        if self.user_metric:
            scores[self.user_metric[0]] = self.user_metric[1](*self.as_numbers(model, y))
        return scores | {"loss": float(loss) if np.isfinite(loss) else None}

    def row_gains(
        self, metric: str, new: Predictions, old: Predictions, y: np.ndarray
    ) -> np.ndarray | None:
        """Return a value for each row whose mean is `new`'s gain over `old`, if the metric has one.

        The gain then gets a paired t interval. With neither this nor `hits`, it gets the jackknife's.
        """
        if metric != "loss":
            return None
        return self.row_losses(old.outputs, y) - self.row_losses(new.outputs, y)

    def hits(
        self, metric: str, model: Predictions, y: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """If the metric is a weighted share of right rows, return which are right and the weights."""
        return None

    def performance(self, model: Predictions, y: np.ndarray) -> dict[str, Measured | None]:
        """Measure discrimination and calibration, for a validation with intervals."""
        return {}

    def scores_by_target(self, model: Predictions, y: np.ndarray) -> dict[str, Scores]:
        """Score each of several targets by itself."""
        return {}

    def as_numbers(self, model: Predictions, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the targets and the predictions in the user's units, for a metric of the user's own."""
        return y, self.columns(model)["prediction"]

    # Model selection.

    def selection_costs(self, outputs: np.ndarray, y: np.ndarray, metric: str) -> np.ndarray:
        """Return what the choice among models lowers, for each row, given the run's metric."""
        return self.row_losses(outputs, y)

    def error_costs(self, outputs: np.ndarray, y: np.ndarray, votes: np.ndarray) -> np.ndarray:
        """Return what that choice lowers under `choose_by=error`.

        `votes` are the outputs from which the model itself predicts, before `convert_outputs`.
        """
        return self.row_losses(outputs, y)

    def stopping_metric(self, metric: str) -> str:
        """Name the metric that picks the best pass of training, given the run's."""
        return metric

    # Calibration.

    @property
    def calibrates_on_training_rows(self) -> bool:
        """Whether `calibrate` needs the model's outputs on the training rows too."""
        return False

    def calibrate(self, val: Labelled, train: Labelled, metric: str) -> Calibration:
        """Fit the calibration. `train` is empty unless `calibrates_on_training_rows`."""
        return Calibration()

    def decision(self, val: Labelled, train: Labelled, metric: str) -> Calibration:
        """Fit the calibration of a model whose probabilities are right already.

        `val` has the rows that were held out, and `train` has those and all the others.
        """
        return self.calibrate(val, train, metric)

    def forecasts(self, model: Predictions, y: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
        """Return each row's probability of an event and whether it came true, for the report."""
        return None

    # Predictions.

    @abstractmethod
    def columns(self, model: Predictions) -> dict[str, np.ndarray]:
        """Return what `sarto predict` writes, in the user's labels and units."""

    @abstractmethod
    def to_onnx(self, add: AddNode, outputs: str, calibration: Calibration) -> list[GraphOutput]:
        """Add the steps of `columns` to a graph, from the matrix of doubles named `outputs`."""
