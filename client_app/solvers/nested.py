"""What the solvers of FjORD and HeteroFL share. A client's model is one slice of a nested model."""

from typing import Any

from client_app.client import Client
from client_app.scored_model import ScoredModel
from client_app.solvers.base import ExtraResults, Solver
from sarto_core.bundle import Bundle, Weights
from sarto_core.config import Config
from sarto_core.methods.widths import WEIGHTS, label, parted, slice_file, statistics_at
from sarto_core.models.slicing import cut, shapes_of


class NestedSolver(Solver):
    """Builds the client's model at the width that the server names, and scores every width sent."""

    exchanges = ("train", "measure")

    @classmethod
    def model_settings(cls, received: Bundle) -> dict[str, Any]:
        return {"width": received.values["width"]}

    @classmethod
    def least_width(cls, config: Config) -> float:
        return min(config.algorithm.settings["widths"])

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        return {f"width={self.width:g}": self.own_slice(received)}

    def measure(self, received: Bundle, state: Bundle) -> Bundle:
        """Measure the BatchNorm statistics of each width, in one pass that trains nothing."""
        reply = Bundle()
        for width in received.values["widths"]:
            client, weights = self._at_width(width, received, state)
            measured = client.trainer.measure_norms(weights, self.client.rows.train)
            reply.tensors[statistics_at(width)] = parted(measured)[1]
        return reply

    def extra_results(
        self, received: Bundle, state: Bundle, federated: ScoredModel
    ) -> ExtraResults:
        """Score every slice, and save those that are within the client's own width."""
        widths = received.values["widths"]
        slices = {p: ScoredModel(*self._at_width(p, received, state)) for p in widths}
        return ExtraResults(
            scores={"widths": {label(p): model.test for p, model in slices.items()}},
            models={slice_file(p): model for p, model in slices.items() if p <= self.width},
        )

    @property
    def width(self) -> float:
        """The width of the client's own model."""
        return self.client.config.model.width

    def own_slice(self, received: Bundle) -> Weights:
        """Cut the client's own model out of what it received."""
        weights = cut(received.tensors[WEIGHTS], shapes_of(self.client.trainer.model))
        return weights | received.tensors[statistics_at(self.width)]

    def reply(self, trained: Weights) -> Bundle:
        """Put a trained slice into the groups that the server expects."""
        weights, statistics = parted(trained)
        return Bundle({WEIGHTS: weights, statistics_at(self.width): statistics})

    def _at_width(self, width: float, received: Bundle, state: Bundle) -> tuple[Client, Weights]:
        client = self.client.with_model(width=width)
        (weights,) = type(self)(client).candidates(received, state).values()
        return client, weights
