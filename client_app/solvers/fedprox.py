"""FedProx (Li et al., 2020): x ← x − η(∇F(x) + μ(x − w)), from the shared model w."""

from dataclasses import replace

from client_app.passes import Pass, pull
from client_app.solvers.base import Work
from client_app.solvers.fedavg import FedAvg
from sarto_core.bundle import Bundle
from sarto_core.seeds import stream


class FedProx(FedAvg):
    """Trains the shared model with a proximal term."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        w, client = received.tensors["shared"], self.client
        work = Pass(
            w, leaves=True, correct=pull(self.settings.mu, w), seconds=self.settings.seconds
        )
        whole, random = (
            client.steps(work),
            stream(client.config.seed, client.name, self.round, "slow"),
        )
        if random.random() < self.settings.stragglers:
            work = replace(work, steps=1 + int(random.integers(whole)), private_steps=whole)
        trained = yield work
        self.numbers["share_of_work"] = trained.steps / whole
        return Bundle({"shared": trained.weights})
