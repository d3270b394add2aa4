"""For methods whose server makes a model for each client: train it, and send it back."""

from client_app.passes import Pass
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights


class TrainGiven(Solver):
    """Trains the model that the server made for this client."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        trained = yield Pass(received.tensors["model"], leaves=True)
        return Bundle({"model": trained.weights})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        return {"given": received.tensors["model"]}
