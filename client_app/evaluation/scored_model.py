"""One of a client's models, calibrated and scored on that client's rows."""

from functools import cached_property

import numpy as np

from client_app.client import Client
from client_app.saved_model import FinalModel
from sarto_core.bundle import Weights
from sarto_core.data.baseline_schema import translated
from sarto_core.data.rows import Rows
from sarto_core.data.schema import Schema
from sarto_core.evaluation.calibration import Calibration
from sarto_core.evaluation.intervals import Tested
from sarto_core.evaluation.metrics import LOWER_IS_BETTER, Scores, score
from sarto_core.models import weights_of


class ScoredModel:
    """`client` has the schema that `weights` were trained under.

    `run_schema` is the run's, if that is another. Losses are in its terms, so that they compare.
    """

    def __init__(self, client: Client, weights: Weights, run_schema: Schema | None = None) -> None:
        self.client, self.weights = client, weights
        self._run_schema = run_schema or client.schema
        train, val, _ = client.rows
        if client.schema.outputs != 2:
            train = Rows(train.x[:0], train.y[:0])
        on_val, on_train = client.outputs(weights, val), client.outputs(weights, train)
        self.decision = Calibration.fit((on_val, val.y), (on_train, train.y), client.schema)
        self.val = self._scores(on_val, val.y)

    @cached_property
    def test(self) -> Scores:
        return self._scores(self.tested.outputs, self.client.rows.test.y)

    @cached_property
    def tested(self) -> Tested:
        return Tested(self.client.outputs(self.weights, self.client.rows.test), self.decision)

    @cached_property
    def comparable(self) -> Tested:
        """The test rows' outputs, as the run's metric needs them beside another model's."""
        if self._run_schema is self.client.schema or self._run_schema.metric not in LOWER_IS_BETTER:
            return self.tested
        outputs = translated(self.tested.outputs, self.client.schema, self._run_schema)
        return Tested(outputs, self.decision)

    def model(self) -> FinalModel:
        client = self.client
        body = {} if client.trainer.body is None else weights_of(client.trainer.body)
        return FinalModel(
            client.name, client.config, client.schema, self.weights, self.decision, body
        )

    def _scores(self, outputs: np.ndarray, y: np.ndarray) -> Scores:
        own, run = self.client.schema, self._run_schema
        scores = score(outputs, y, own, self.decision)
        if run is not own and scores["loss"] is not None:
            y = y if own.classes else translated(y, own, run)
            scores["loss"] = score(translated(outputs, own, run), y, run, ranking=False)["loss"]
        return scores
