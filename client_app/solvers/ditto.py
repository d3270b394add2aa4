"""Ditto (Li, Hu, Beirami and Smith, 2021).

A client trains the shared model w as FedAvg does, and also steps a model v that never leaves:

    v ← v − η(∇F(v) + λ(v − w)),  with w as it was received.
"""

from client_app.passes import Pass, pull
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights


class Ditto(Solver):
    """Trains the shared model, and a personal model for each λ."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        w = received.tensors["shared"]
        shared = yield Pass(w, leaves=True)
        # A w on which training diverges is wrecked, and must not draw v after it.
        personal = self._personal(self.client.initial if shared.diverged else w, state)
        for name, lam in self._lambdas().items():
            optimizer = state.tensors.get(f"optimizer {name}")
            toward_w = None if shared.diverged else pull(lam, w)
            v = yield Pass(personal[name], correct=toward_w, optimizer=optimizer)
            state.tensors |= {name: v.weights, f"optimizer {name}": v.optimizer}
        return Bundle({"shared": shared.weights})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        return self._personal(received.tensors["shared"], state)

    def _personal(self, w: Weights, state: Bundle) -> dict[str, Weights]:
        """A personal model starts from the first w that it sees, unless λ = 0 cuts it off from w."""
        return {
            name: state.tensors.get(name)
            or self.client.own_start(w if lam else self.client.initial)
            for name, lam in self._lambdas().items()
        }

    def _lambdas(self) -> dict[str, float]:
        """The middle λ above 0 comes first, and is the only one where nothing can choose."""
        grid = (
            sorted(self.settings.lam_grid) if self.settings.lam == "auto" else [self.settings.lam]
        )
        pulling = [lam for lam in grid if lam] or grid
        middle = pulling[len(pulling) // 2]
        lambdas = [middle, *grid] if self.client.can_choose else [middle]
        return {f"lam={lam:g}": lam for lam in lambdas}
