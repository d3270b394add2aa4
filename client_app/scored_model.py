"""One of a client's models, calibrated and scored on that client's rows."""

from functools import cached_property

import numpy as np

from client_app.client import Client
from client_app.saved_model import FinalModel
from sarto_core.bundle import Weights
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.data.rows import Rows
from sarto_core.data.schema import Schema
from sarto_core.tasks import task_of
from sarto_core.tasks.base import Predictions, Scores


class ScoredModel:
    """A model with its calibration and scores. `client` has the schema that it was trained under.

    `run_schema` is the run's, if that is another. Losses are in its terms, so that they compare.
    """

    def __init__(self, client: Client, weights: Weights, run_schema: Schema | None = None) -> None:
        self.client, self.weights = client, weights
        self._run_schema = run_schema or client.schema
        train, val, _ = client.rows
        self._task, self._run_task = task_of(client.schema), task_of(self._run_schema)
        if not self._task.calibrates_on_training_rows:
            train = Rows(train.x[:0], train.y[:0])
        on_val, on_train = client.outputs(weights, val), client.outputs(weights, train)
        self.calibration = self._task.calibrate(
            (on_val, val.y), (on_train, train.y), client.schema.metric
        )
        self.val = self._scores(on_val, val.y)

    @cached_property
    def test(self) -> Scores:
        """The scores on the test rows."""
        return self._scores(self.tested.outputs, self.client.rows.test.y)

    @cached_property
    def tested(self) -> Predictions:
        """The calibrated outputs on the test rows."""
        return Predictions(
            self.client.outputs(self.weights, self.client.rows.test), self.calibration
        )

    @cached_property
    def comparable(self) -> Predictions:
        """The test rows' outputs, as the run's metric needs them beside another model's."""
        if not self._task.METRICS[self._run_schema.metric].is_error:
            return self.tested
        outputs = self._task.convert_outputs(self.tested.outputs, self._run_task)
        return Predictions(outputs, self.calibration)

    def model(self) -> FinalModel:
        """Return the model in the form in which it is saved."""
        client = self.client
        reference = AlgorithmFile.named(client.config.algorithm.name).learner_reference
        return FinalModel(
            *(client.name, client.config, client.schema, self.weights, self.calibration),
            body=client.learner.fixed(),
            learner_reference=reference,
        )

    def _scores(self, outputs: np.ndarray, y: np.ndarray) -> Scores:
        task, run_task = self._task, self._run_task
        scores = task.score(Predictions(outputs, self.calibration), y)
        if self._run_schema is not self.client.schema and scores["loss"] is not None:
            converted = task.convert_outputs(outputs, run_task), task.convert_targets(y, run_task)
            scores["loss"] = float(run_task.row_losses(*converted).mean())
        return scores
