"""Poisson regression, as someone would add it to `sarto_core/tasks/`."""

from typing import ClassVar

import numpy as np

from sarto_core.tasks.base import LOSS, GraphOutput, Metric, Task


class Count(Task):
    name = "toy_count"
    METRICS: ClassVar = {
        "mean_deviance": Metric("deviance", "twice the misfit", True),
        "loss": LOSS,
    }

    @staticmethod
    def impossible(values):
        return values < 0

    def torch_loss(self, device):
        return lambda outputs, y: outputs[:, 0].exp() - y * outputs[:, 0]

    def _row_losses(self, outputs, y):
        return np.exp(outputs[:, 0]) - y * outputs[:, 0]

    def _scores(self, model, y, losses, slow):
        return {"mean_deviance": float(2 * np.mean(losses - y + y * np.log(np.maximum(y, 1))))}

    def columns(self, model):
        return {"prediction": np.exp(model.outputs[:, 0].astype(float))}

    def to_onnx(self, add, outputs, calibration):
        add("Exp", add("Gather", outputs, 0, axis=1), out="prediction")
        return [GraphOutput("prediction", float, "the expected count")]
