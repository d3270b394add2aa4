"""FedAvg: train the shared model, and send it back."""

from client_app.passes import Pass
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights


class FedAvg(Solver):
    """Trains the shared model."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        trained = yield Pass(received.tensors["shared"], leaves=True)
        return Bundle({"shared": trained.weights})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        return {"shared": received.tensors["shared"]}
