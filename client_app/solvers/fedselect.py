"""FedSelect's client. Every few rounds, the shared entries that its training moved most become its own."""

import torch

from client_app.passes import Pass
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights


class FedSelect(Solver):
    """Trains a model whose entries are each shared or personal."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        w, start = received.tensors["common"], self._joined(received, state)
        trained = yield Pass(start, leaves=True)
        if trained.diverged:
            return Bundle()
        names = [name for name, _ in self.client.trainer.model.named_parameters() if name in w]
        personal = state.tensors.get("personal") or {
            n: torch.zeros_like(w[n], dtype=torch.bool) for n in names
        }
        state.values["turns"] = state.values.get("turns", 0) + 1
        if state.values["turns"] % self.settings.every == 0:
            personal = {
                n: self._grown(personal[n], (trained.weights[n] - start[n]).abs()) for n in names
            }
        state.tensors |= {"personal": personal, "own": {n: trained.weights[n] for n in names}}
        self.numbers["personal"] = sum(int(m.sum()) for m in personal.values()) / sum(
            w[n].numel() for n in names
        )
        shared = trained.weights | {n: w[n].where(personal[n], trained.weights[n]) for n in names}
        return Bundle({"common": shared, "sharing": {n: ~mask for n, mask in personal.items()}})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        return {"own entries": self._joined(received, state)}

    def _joined(self, received: Bundle, state: Bundle) -> Weights:
        w, personal = received.tensors["common"], state.tensors.get("personal", {})
        return w | {
            name: state.tensors["own"][name].where(mask, w[name]) for name, mask in personal.items()
        }

    def _grown(self, personal: torch.Tensor, moved: torch.Tensor) -> torch.Tensor:
        size, held = personal.numel(), int(personal.sum())
        more = min(
            round(self.settings.share * (size - held)), int(self.settings.most * size) - held
        )
        order = moved.masked_fill(personal, -1).flatten().argsort(descending=True, stable=True)
        return personal.flatten().index_fill(0, order[: max(0, more)], True).view(personal.shape)
