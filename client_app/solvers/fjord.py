"""FjORD (Horváth et al., 2021): ordered dropout, with self-distillation.

For each minibatch a client draws a width p up to its own. Its widest model, the teacher, learns the
labels, and the slice of width p learns the teacher's answers. Without distillation only the slice
runs, and learns the labels.
"""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from client_app.passes import Batch, Pass
from client_app.solvers.base import Work
from client_app.solvers.sliced import Sliced
from sarto_core.bundle import Bundle
from sarto_core.methods.widths import statistics_at, widths_in
from sarto_core.models.slicing import cut


class Fjord(Sliced):
    def train(self, received: Bundle, state: Bundle) -> Work:
        widths, trainer = widths_in(received.tensors), self.client.trainer
        statistics = {
            p: {
                n: t.to(trainer.device, copy=True)
                for n, t in received.tensors[statistics_at(p)].items()
            }
            for p in widths[:-1]
        }

        def loss(model: nn.Module, batch: Batch) -> Tensor:
            p = widths[int(torch.randint(len(widths), ()))]
            if p == self.width:
                return batch.task_loss(model(batch.x), batch.y)
            outline, shapes = trainer.outline(p, rows=len(batch.y))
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
        for p, own in statistics.items():
            reply.tensors[statistics_at(p)] = {name: t.cpu() for name, t in own.items()}
        return reply


def _distance(student: Tensor, teacher: Tensor, classes: list[str]) -> Tensor:
    if not classes:
        return (student - teacher).float().square().mean(dim=1)
    return functional.cross_entropy(student, teacher.softmax(dim=1), reduction="none")
