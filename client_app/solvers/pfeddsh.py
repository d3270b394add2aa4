"""pFedDSH's client: train the given model through its gates, and leave what is frozen as it is.

Beside the model it returns the mean gradient of each gate, from which the server learns the mask.
"""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from client_app.passes import Batch, Correction, Pass
from client_app.solvers.base import Solver, Work
from sarto_core.bundle import Bundle, Weights
from sarto_core.methods.pfeddsh.links import links_of
from sarto_core.methods.pfeddsh.masks import along, folded, frozen


class PFedDsh(Solver):
    """Trains the open channels of a generated model, and sends the gradients of its gates."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        model, trainer = received.tensors["model"], self.client.trainer
        links = links_of(trainer.model)
        gates = {
            name: gate.to(trainer.device, copy=True).requires_grad_()
            for name, gate in received.tensors["gates"].items()
        }

        def loss(network: nn.Module, batch: Batch) -> Tensor:
            with ExitStack() as stack:
                for link in links:
                    for name, repeat in link.readers.items():
                        gate = partial(_gated, gates[link.layer].repeat_interleave(repeat))
                        reader = network.get_submodule(name)
                        stack.enter_context(reader.register_forward_pre_hook(gate))
                return batch.task_loss(network(batch.x), batch.y)

        held = {
            n: m for n, m in frozen(links, received.tensors["claimed"], model).items() if m.any()
        }
        still = _standing_still(held, self.client.config.train.weight_decay)
        trained = yield Pass(model, leaves=True, loss=loss, correct=still)
        pulls = {
            name: (torch.zeros_like(gate) if gate.grad is None else gate.grad / trained.steps).cpu()
            for name, gate in gates.items()
        }
        return Bundle({"model": trained.weights, "gate gradients": pulls})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        model, gates = received.tensors["model"], received.tensors.get("gates")
        links = links_of(self.client.trainer.model)
        return {"subnetwork": folded(links, gates, model) if gates else model}

    def offers(self, received: Bundle, state: Bundle, variant: str) -> list[Weights]:
        return list(received.tensors.values())


def _gated(gate: Tensor, layer: nn.Module, inputs: tuple[Tensor]) -> tuple[Tensor]:
    (x,) = inputs
    return (x * (gate if isinstance(layer, nn.Linear) else along(1, gate, x)),)


def _standing_still(held: Weights, decay: float) -> Correction:
    """A held entry's gradient becomes what cancels weight decay, so it gathers no momentum either."""

    def bind(parameters: Mapping[str, nn.Parameter], plain_lr: float | None) -> Callable[[], None]:
        pairs = [(p, held[name].to(p.device)) for name, p in parameters.items() if name in held]

        def hold() -> None:
            for parameter, mask in pairs:
                if parameter.grad is not None:
                    parameter.grad.masked_fill_(mask, 0)
                    if decay:
                        parameter.grad.sub_(parameter.detach() * mask, alpha=decay)

        return hold

    return bind
