"""FedWeIT's client. Each weight matrix is B·sigmoid(m) + A + Σⱼ αⱼAⱼ.

B is the shared base, m a mask on its rows, A the client's sparse part, and α its attention to some
other clients' parts. The loop steps B, and m, A and α follow by plain SGD.
"""

import torch
from torch import Tensor, nn

from client_app.passes import Batch, Pass
from client_app.solvers.base import Solver, Work
from client_app.training.optimizers import clip_gradients, learning_rate
from sarto_core.bundle import Bundle, Weights, is_finite
from sarto_core.methods.fedweit import spread, thinned
from sarto_core.methods.pfeddsh.masks import along
from sarto_core.models.parts import call_with

_OPEN = 3.0


class FedWeIt(Solver):
    """Trains the shared base, with a mask, a sparse part and attention to others' parts."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        base, config, device = (
            received.tensors["base"],
            self.client.config,
            self.client.trainer.device,
        )
        personal, sources = self._parts(received, state)
        personal = {
            key: tensor.to(device, copy=True).requires_grad_() for key, tensor in personal.items()
        }
        sources = {name: parts.to(device) for name, parts in sources.items()}
        lr = learning_rate(config.train, self.round, config.rounds)

        def loss(model: nn.Module, batch: Batch) -> Tensor:
            weights = _composed(dict(model.named_parameters()), personal, sources)
            return batch.task_loss(call_with(model, weights, batch.x), batch.y)

        def step_own() -> None:
            clip_gradients(personal, config.train.max_grad_norm)
            for tensor in personal.values():
                if tensor.grad is not None:
                    tensor.detach().sub_(tensor.grad, alpha=lr)
                    tensor.grad = None

        trained = yield Pass(base, leaves=True, loss=loss, correct=lambda *_: step_own)
        learned = {key: tensor.detach().cpu() for key, tensor in personal.items()}
        sparse = thinned(
            {name: learned.pop(f"{name} part") for name in sources}, self.settings.density
        )
        if not trained.diverged and is_finite(learned | sparse):
            state.tensors |= {"sparse": sparse, "own": learned}
        return Bundle({"base": trained.weights, "sparse": sparse})

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        base = received.tensors["base"]
        return {"decomposed": base | _composed(base, *self._parts(received, state))}

    def _parts(self, received: Bundle, state: Bundle) -> tuple[Weights, Weights]:
        """The client's m, A and α, and for each matrix the others' parts, a row for each."""
        base, kept = received.tensors["base"], state.tensors.get("own", {})
        others = [group for name, group in received.tensors.items() if name != "base"]
        personal, sources = {}, {}
        for name in (name for name, p in self.client.trainer.trainable.items() if p.dim() > 1):
            matrix, attention = base[name], torch.zeros(self.settings.sources)
            rows = [spread(other, name, matrix).flatten() for other in others]
            sources[name] = torch.stack(rows) if rows else matrix.new_zeros(0, matrix.numel())
            sparse = state.tensors.get("sparse")
            personal[f"{name} part"] = (
                spread(sparse, name, matrix) if sparse else torch.zeros_like(matrix)
            )
            personal[f"{name} mask"] = kept.get(f"{name} mask", torch.full((len(matrix),), _OPEN))
            personal[f"{name} attention"] = kept.get(f"{name} attention", attention)
        return personal, sources


def _composed(base: Weights, personal: Weights, sources: Weights) -> Weights:
    return {
        name: base[name] * along(0, personal[f"{name} mask"].sigmoid(), base[name])
        + personal[f"{name} part"]
        + (personal[f"{name} attention"][: len(others)] @ others).view(base[name].shape)
        for name, others in sources.items()
    }
