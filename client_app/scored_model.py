"""One of a client's models, calibrated and scored on that client's rows."""

from functools import cached_property

import numpy as np

from client_app.client import Client
from client_app.saved_model import FinalModel
from sarto_core.data.rows import Rows
from sarto_core.data.schema import Schema
from sarto_core.learners import Parameters
from sarto_core.tasks.base import Calibration, Predictions, Scores
from sarto_core.user_functions import task_in


class ScoredModel:
    """A model with its calibration and scores. `client` has the schema that it was trained under.

    `run_schema` is the run's, if that is another. Losses are in its terms, so that they compare.
    """

    def __init__(
        self, client: Client, weights: Parameters, run_schema: Schema | None = None
    ) -> None:
        self.client, self.weights = client, weights
        self._run_schema = run_schema or client.schema
        self._task, self._run_task = client.task, task_in(client.config, self._run_schema)

    @cached_property
    def calibration(self) -> Calibration:
        """What turns its outputs into predictions."""
        client, (train, val, _) = self.client, self.client.rows
        if not self._task.calibrates_on_training_rows:
            train = Rows(train.x[:0], train.y[:0])
        on_train = client.outputs(self.weights, train)
        return self._task.calibrate(
            (self._on_val, val.y), (on_train, train.y), client.schema.metric
        )

    @cached_property
    def val(self) -> Scores:
        """The scores on the validation rows."""
        return self._scores(self._on_val, self.client.rows.val.y)

    @cached_property
    def _on_val(self) -> np.ndarray:
        return self.client.outputs(self.weights, self.client.rows.val)

    @cached_property
    def test_rows(self) -> Rows:
        """The rows that it is tested on."""
        return self.client.rows.test

    @cached_property
    def test(self) -> Scores:
        """The scores on the test rows."""
        return self._scores(self.tested.outputs, self.test_rows.y)

    @cached_property
    def tested(self) -> Predictions:
        """The calibrated outputs on the test rows."""
        return Predictions(
            self.client.outputs(self.weights, self.client.rows.test), self.calibration
        )

    @cached_property
    def comparable(self) -> Predictions:
        """The test rows' outputs, as the run's metric needs them beside another model's."""
        if self._task.has_classes and self._run_schema.metric != "loss":  # it is calibrated
            return self.tested
        outputs = self._task.convert_outputs(self.tested.outputs, self._run_task)
        return Predictions(outputs, self.calibration)

    def model(self) -> FinalModel:
        """Return the model in the form in which it is saved."""
        client = self.client
        return FinalModel(
            *(client.name, client.config, client.schema, self.weights, self.calibration),
            body=client.learner.fixed(),
            learner_reference=client.algorithm.learner_reference,
        )

    def _scores(self, outputs: np.ndarray, y: np.ndarray) -> Scores:
        task, run_task = self._task, self._run_task
        scores = task.score(Predictions(outputs, self.calibration), y)
        if self._run_schema is not self.client.schema and scores["loss"] is not None:
            converted = task.convert_outputs(outputs, run_task), task.convert_targets(y, run_task)
            scores["loss"] = float(run_task.row_losses(*converted).mean())
        return scores
