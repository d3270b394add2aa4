"""FedPer (Arivazhagan et al., 2019): the shared body and the client's own head train together.

The head shapes the body's gradient, so under DP-SGD it trains privately too.
"""

from client_app.passes import Pass
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights


class FedPer(Solver):
    """Trains the shared body with a personal head, and sends the body."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        trained = yield Pass(self.joined(received, state), leaves=True)
        return self.parted(trained.weights, received, state)

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        return {"own head": self.joined(received, state)}

    def joined(self, received: Bundle, state: Bundle) -> Weights:
        """Return the shared body with the client's own head."""
        # An earlier run's final model was not trained privately, and must not shape this body.
        initial = self.client.initial
        start = initial if self.client.config.private else self.client.own_start(initial)
        return start | state.tensors.get("head", {}) | received.tensors["body"]

    def parted(self, weights: Weights, received: Bundle, state: Bundle) -> Bundle:
        """Keep the head, and give the reply."""
        body = received.tensors["body"]
        state.tensors["head"] = {name: t for name, t in weights.items() if name not in body}
        return Bundle({"body": {name: weights[name] for name in body}})
