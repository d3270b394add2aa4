"""Local training: v ← v − η∇F(v), and nothing leaves."""

from client_app.passes import Pass
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights


class Local(Solver):
    """Trains a model that never leaves."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        weights = self.candidates(received, state)["own"]
        trained = yield Pass(weights, optimizer=state.tensors.get("optimizer"))
        state.tensors |= {"own": trained.weights, "optimizer": trained.optimizer}
        return Bundle()

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        return {"own": state.tensors.get("own") or self.client.own_start(self.client.initial)}
