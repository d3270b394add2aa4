"""What the solvers of a nested model have in common. The client's own model is one slice of it."""

from client_app.solvers.base import Solver
from sarto_core.bundle import Bundle, Weights
from sarto_core.methods.widths import WEIGHTS, parted, statistics_at, widths_in
from sarto_core.models.slicing import cut, shapes_of


class Sliced(Solver):
    exchanges = ("train", "measure")

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        return {f"width={self.width:g}": self.own_slice(received)}

    def measure(self, received: Bundle, state: Bundle) -> Bundle:
        """The BatchNorm statistics of each width, from one pass that trains nothing."""
        reply = Bundle()
        for width in widths_in(received.tensors):
            solver = type(self)(self.client.at_width(width))
            (weights,) = solver.candidates(received, state).values()
            measured = solver.client.trainer.measure_norms(weights, self.client.rows.train)
            reply.tensors[statistics_at(width)] = parted(measured)[1]
        return reply

    @property
    def width(self) -> float:
        return self.client.config.model.width

    def own_slice(self, received: Bundle) -> Weights:
        weights = cut(received.tensors[WEIGHTS], shapes_of(self.client.trainer.model))
        return weights | received.tensors[statistics_at(self.width)]

    def reply(self, trained: Weights) -> Bundle:
        weights, statistics = parted(trained)
        return Bundle({WEIGHTS: weights, statistics_at(self.width): statistics})
