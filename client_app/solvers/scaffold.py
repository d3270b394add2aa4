"""SCAFFOLD (Karimireddy et al., 2020), with its second way to update a control variate.

x ← x − η(∇F(x) − cᵢ + c), and after K such steps from w:  cᵢ ← cᵢ − c + (w − x) / Kη.
"""

import torch

from client_app.passes import Pass, shift
from client_app.solvers.base import Work
from client_app.solvers.fedavg import FedAvg
from sarto_core.bundle import Bundle


class Scaffold(FedAvg):
    """Trains the shared model with its gradients corrected by control variates."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        w, c = received.tensors["shared"], received.tensors["control"]
        zeros = {name: torch.zeros_like(tensor) for name, tensor in c.items()}
        control, change = state.tensors.get("control", zeros), zeros
        x = yield Pass(w, leaves=True, correct=shift({name: c[name] - control[name] for name in c}))
        if x.steps and x.lr and not x.diverged:
            change = {n: (w[n] - x.weights[n]) / (x.steps * x.lr) - c[n] for n in c}
            state.tensors["control"] = {name: control[name] + change[name] for name in c}
        return Bundle({"shared": x.weights, "change": change})
