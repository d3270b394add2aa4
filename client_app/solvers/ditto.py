"""Ditto (Li, Hu, Beirami and Smith, 2021).

A client trains the shared model w as FedAvg does, and also steps a model v that never leaves:

    v ← v − η(∇F(v) + λ(v − w)),  with w as it was received.
"""

from client_app.passes import Pass, pull
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights


class Ditto(Solver):
    def train(self, received: Bundle, state: Bundle) -> Work:
        w = received.tensors["shared"]
        shared = yield Pass(w, leaves=True)
        personal = self.candidates(received, state)
        for name, lam in self._lambdas().items():
            optimizer = state.tensors.get(f"optimizer {name}")
            v = yield Pass(personal[name], correct=pull(lam, w), optimizer=optimizer)
            state.tensors |= {name: v.weights, f"optimizer {name}": v.optimizer}
        return Bundle({"shared": shared.weights})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        """A personal model starts from the first w that it sees, unless λ = 0 cuts it off from w."""
        w = received.tensors["shared"]
        return {
            name: state.tensors.get(name)
            or self.client.own_start(w if lam else self.client.initial)
            for name, lam in self._lambdas().items()
        }

    def _lambdas(self) -> dict[str, float]:
        """The middle of the grid comes first, and is the only one where nothing can choose."""
        grid = (
            sorted(self.settings.lam_grid) if self.settings.lam == "auto" else [self.settings.lam]
        )
        middle = grid[len(grid) // 2]
        lambdas = [middle, *grid] if self.client.can_choose else [middle]
        return {f"lam={lam:g}": lam for lam in lambdas}
