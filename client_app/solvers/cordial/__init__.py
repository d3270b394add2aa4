"""Cordial learning's client: lower its own loss, with the peers' embeddings held fixed."""

import torch
from torch import Tensor

from client_app.passes import Pass
from client_app.solvers.base import Solver, Work
from client_app.solvers.cordial.peers import by_rank
from client_app.solvers.cordial.rules import Round, deep, linear
from sarto_core.bundle import Bundle, Weights


class Cordial(Solver):
    exchanges = ("keys", "embed", "train")

    def keys(self, received: Bundle, state: Bundle) -> Bundle:
        """Sorted, so that they do not show the order of the rows."""
        splits = self.client.rows._asdict()
        return Bundle(
            {"keys": {s: torch.from_numpy(own.keys[by_rank(own)]) for s, own in splits.items()}}
        )

    def embed(self, received: Bundle, state: Bundle) -> Bundle:
        own, found = self._own(state), {}
        for split, ranks in received.tensors["asked"].items():
            rows = getattr(self.client.rows, split)
            outputs = self.client.trainer.outputs(own, rows.x[by_rank(rows)[ranks.numpy()]])
            found[split] = torch.from_numpy(outputs).float()
        return Bundle({"embeddings": found})

    def train(self, received: Bundle, state: Bundle) -> Work:
        client, batch = self.client, received.tensors["batch"]
        numbers = torch.from_numpy(by_rank(client.rows.train)[batch["ranks"].numpy()])
        steps: list[Tensor] = [own for step in batch["steps"] if len(own := step[step >= 0])]
        if steps:
            turn = Round(client, numbers, batch["peers"], steps, self.settings)
            rule = linear if self.settings.variant == "linear" else deep
            work = Pass(self._own(state), optimizer=state.tensors.get("optimizer"))
            trained = yield rule(turn, work, state)
            if not trained.diverged:
                state.tensors |= {"own": trained.weights, "optimizer": trained.optimizer}
        return self.embed(received, state)

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        return {"with peers": self._own(state)}

    def _own(self, state: Bundle) -> Weights:
        return state.tensors.get("own") or self.client.own_start(self.client.initial)
