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
    def train(self, received: Bundle, state: Bundle) -> Work:
        base, config, device = (
            received.tensors["base"],
            self.client.config,
            self.client.trainer.device,
        )
        own, sources = self._parts(received, state)
        own = {key: tensor.to(device, copy=True).requires_grad_() for key, tensor in own.items()}
        sources = {name: parts.to(device) for name, parts in sources.items()}
        lr = learning_rate(config.train, self.round, config.rounds)

        def loss(model: nn.Module, batch: Batch) -> Tensor:
            weights = _composed(dict(model.named_parameters()), own, sources)
            return batch.task_loss(call_with(model, weights, batch.x), batch.y)

        def step_own() -> None:
            clip_gradients(own, config.train.max_grad_norm)
            for tensor in own.values():
                if tensor.grad is not None:
                    tensor.detach().sub_(tensor.grad, alpha=lr)
                    tensor.grad = None

        trained = yield Pass(base, leaves=True, loss=loss, correct=lambda *_: step_own)
        learned = {key: tensor.detach().cpu() for key, tensor in own.items()}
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
        own, sources = {}, {}
        for name in (name for name, p in self.client.trainer.trainable.items() if p.dim() > 1):
            matrix, attention = base[name], torch.zeros(self.settings.sources)
            rows = [spread(other, name, matrix).flatten() for other in others]
            sources[name] = torch.stack(rows) if rows else matrix.new_zeros(0, matrix.numel())
            sparse = state.tensors.get("sparse")
            own[f"{name} part"] = (
                spread(sparse, name, matrix) if sparse else torch.zeros_like(matrix)
            )
            own[f"{name} mask"] = kept.get(f"{name} mask", torch.full((len(matrix),), _OPEN))
            own[f"{name} attention"] = kept.get(f"{name} attention", attention)
        return own, sources


def _composed(base: Weights, own: Weights, sources: Weights) -> Weights:
    return {
        name: base[name] * along(0, own[f"{name} mask"].sigmoid(), base[name])
        + own[f"{name} part"]
        + (own[f"{name} attention"][: len(others)] @ others).view(base[name].shape)
        for name, others in sources.items()
    }
