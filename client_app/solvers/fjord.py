"""FjORD (Horváth et al., 2021): ordered dropout, with self-distillation.

For each minibatch a client draws a width p up to its own. Its widest model, the teacher, learns the
labels, and the slice of width p learns the teacher's answers. Without distillation only the slice
runs, and learns the labels.
"""

import copy
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from client_app.passes import Batch, Pass
from client_app.solvers.base import Work
from client_app.solvers.nested import NestedSolver
from sarto_core.bundle import Bundle
from sarto_core.methods.widths import statistics_at
from sarto_core.models.parts import example_inputs
from sarto_core.models.slicing import Shapes, cut, narrow, shapes_of

_outlines = WeakKeyDictionary[nn.Module, dict[float, tuple[nn.Module, Shapes]]]()
"""For each trainer's model, by width. They outlive a solver, which lasts for one message."""


class Fjord(NestedSolver):
    """Trains a slice of the nested model with ordered dropout."""

    def train(self, received: Bundle, state: Bundle) -> Work:
        widths, trainer = received.values["widths"], self.client.trainer
        statistics = {
            p: {
                n: t.to(trainer.device, copy=True)
                for n, t in received.tensors[statistics_at(p)].items()
            }
            for p in widths[:-1]
        }

        def loss(model: nn.Module, batch: Batch) -> Tensor:
            p = widths[self._draw(len(widths))]
            if p == self.width:
                return batch.task_loss(model(batch.x), batch.y)
            outline, shapes = self._outline(p, rows=len(batch.y))
            tensors = cut(dict(model.named_parameters()), shapes) | statistics[p]
            student = functional_call(outline, tensors, batch.x)
            if not self.settings.distill:
                return batch.task_loss(student, batch.y)
            teacher = model(batch.x)
            return batch.task_loss(teacher, batch.y) + _distance(
                student, teacher.detach(), self.client.schema.classes
            )

        trained = yield Pass(self.own_slice(received), leaves=True, loss=loss)
        reply = self.reply(trained.weights)
        for p, buffers in statistics.items():
            reply.tensors[statistics_at(p)] = {name: t.cpu() for name, t in buffers.items()}
        return reply

    def _draw(self, count: int) -> int:
        """One of the first `count` widths. If `draws` gives none of them a share, the widest."""
        if self.settings.draws == "even":
            return int(torch.randint(count, ()))
        shares = torch.tensor(self.settings.draws[:count], dtype=torch.float64)
        return int(torch.multinomial(shares, 1)) if shares.any() else count - 1

    def _outline(self, width: float, rows: int) -> tuple[nn.Module, Shapes]:
        """The model at a lesser width, with no tensors of its own, ready to train on `rows` rows."""
        model = self.client.trainer.model
        known = _outlines.setdefault(model, {})
        if width not in known:
            with torch.random.fork_rng(devices=[]):
                # A model may keep its last activations, and torch will not copy those.
                held = (value for layer in model.modules() for value in vars(layer).values())
                memo = {id(t): t.detach() for t in held if isinstance(t, Tensor) and t.grad_fn}
                whole = copy.deepcopy(model, memo).cpu()
                small = narrow(whole, width, example_inputs(self.client.schema))
            known[width] = small.to("meta"), shapes_of(small)
        for layer in known[width][0].modules():
            layer.training = rows > 1 or not isinstance(layer, nn.modules.batchnorm._BatchNorm)
        return known[width]


def _distance(student: Tensor, teacher: Tensor, classes: list[str]) -> Tensor:
    if not classes:
        return (student - teacher).float().square().mean(dim=1)
    return functional.cross_entropy(student, teacher.softmax(dim=1), reduction="none")
