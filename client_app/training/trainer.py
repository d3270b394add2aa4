"""Runs passes, and scores rows. It keeps one model, and swaps each pass's weights into it."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from client_app.fused import fused_model
from client_app.passes import Batch, Pass, Trained
from client_app.privacy.clipping import Objective
from client_app.privacy.mechanism import Mechanism
from client_app.privacy.steps import Clipper
from client_app.training.loader import BatchLoader, Embedded
from client_app.training.minibatches import batches_per_epoch
from client_app.training.optimizers import Optimizer
from client_app.training.sgd_loop import DIVERGED_LOSS, SgdLoop
from client_app.training.vectorised_layers import vectorised_layers
from sarto_core.bundle import Weights, is_finite
from sarto_core.config.types import Train
from sarto_core.data.rows import Rows
from sarto_core.data.schema import Schema
from sarto_core.devices import seed_layers
from sarto_core.models import trained_part, weights_of
from sarto_core.models.adapting import CONTIGUOUS
from sarto_core.models.parts import Frozen, with_features
from sarto_core.tasks import task_of
from sarto_core.tasks.base import TorchLoss
from sarto_core.user_functions import user_loss

__all__ = ["Embedded", "Trainer"]

_SCORING_NUMBERS, _SCORING_NUMBERS_ON_A_GPU = 1 << 17, 1 << 20
_MEASURING_STEPS = 32


class Trainer:
    """Trains and runs one torch module, with whichever weights it is given."""

    def __init__(
        self,
        model: nn.Module,
        schema: Schema,
        train: Train,
        device: torch.device,
        precision: str = "fp32",
    ) -> None:
        self.initial = weights_of(model)
        self.body = model.body if isinstance(model, Frozen) else None
        """What `model.freeze` keeps fixed. To a pass it is part of preparing the inputs."""
        self._whole, self.model = model, trained_part(model.to(device))
        if not any(hasattr(layer, CONTIGUOUS) for layer in model.modules()):
            for parameter in model.parameters():
                if parameter.dim() == 4:
                    parameter.data = parameter.data.to(memory_format=torch.channels_last)
        self._schema, self.train, self.device = schema, train, device
        self.loader = BatchLoader(schema, train, device, self.body)
        self._bf16 = precision == "bf16"
        # Not detached copies: on CUDA an LSTM moves its parameters into one block when it runs.
        self._tensors = self.model.state_dict(keep_vars=True)
        self._has_buffers = any(True for _ in self.model.buffers())
        self.trainable = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        """The parameters that the model's author has not frozen."""
        self._clippers: dict[frozenset[str], Clipper] = {}
        self._norms = [
            m for m in self.model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)
        ]
        self._convolves = any(isinstance(m, nn.Conv2d) for m in self.model.modules())
        self._task = task_of(schema)
        rowwise = self._task.rowwise and not train.loss
        self.stacked = vectorised_layers(self.model, device) if rowwise else None
        """Its layers for a stack of clients, where that is both right and faster."""

    @cached_property
    def task_loss(self) -> TorchLoss:
        """Each row's loss. A model that only predicts needs no file of `train.loss`."""
        loss = self.train.loss
        return user_loss(loss) if loss else self._task.torch_loss(self.device)

    def run(
        self, work: Pass, rows: Rows, lr: float, seed: int, private: Mechanism | None = None
    ) -> Trained:
        """Run one pass on `rows`, under DP-SGD if `private` is given."""
        moving = self._release(work)
        clipper = self._clipper(moving) if private else Clipper()
        self._load(work.start, training=True)
        optimizer = Optimizer(self.train, lr, moving, work.optimizer or {}, work.paces)
        loop = SgdLoop(moving, optimizer, work.correct, self.train.max_grad_norm)
        seed_layers(seed, self.device)
        if work.rows is not None:
            rows = Rows(rows.x[work.rows.numpy()], rows.y[work.rows.numpy()])
        # A private pass takes its steps even on no rows: that there are none must not show.
        steps = self.steps(work, max(len(rows), 1) if private else len(rows))
        record = torch.zeros(steps, device=self.device)  # filled in place, as in `_forward`
        batches = self.loader.batches(rows, steps, seed, private, work.batches)

        def private_steps(mechanism: Mechanism) -> Iterator[None]:
            for step, (x, y) in enumerate(batches):
                losses = partial(self._row_losses, work, step)
                task_only = work.loss is None and not self.train.loss
                objective = Objective(self.model, moving, losses, task_only=task_only)
                sums = clipper.sum(objective, x, y, mechanism.clip)
                mechanism.set_gradients(moving, sums, len(rows))
                yield

        losses = private_steps(private) if private else self._losses(work, batches)
        taken = loop.run(losses, record, work.seconds)
        weights, state = weights_of(self.model), optimizer.state()
        mean, first = (record[:taken].mean().item(), record[0].item()) if taken else (0.0, 0.0)
        diverged = not (abs(mean) < DIVERGED_LOSS and is_finite(weights) and is_finite(state))
        if diverged:
            weights, state = work.start, work.optimizer or {}
        return Trained(weights, state, mean, first, taken, lr, diverged)

    def moving(self, work: Pass) -> list[str]:
        """Return the names of the parameters that a pass trains."""
        return [name for name in self.trainable if work.moves is None or name in work.moves]

    def steps(self, work: Pass, rows: int) -> int:
        """Return the number of steps that a pass takes on this many rows."""
        epoch = batches_per_epoch(rows, self.train.batch_size)
        if work.batches is not None:
            return len(work.batches)
        if work.steps is not None and rows:
            return work.steps
        if work.epochs is not None or rows == 0:
            return (work.epochs or 0) * epoch
        return self.train.steps or self.train.epochs * epoch

    def measure_norms(self, weights: Weights, rows: Rows) -> Weights:
        """Return `weights` with BatchNorm statistics that are the means over batches of `rows`."""
        self._load(weights, training=False)
        steps = min(batches_per_epoch(len(rows), self.train.batch_size), _MEASURING_STEPS)
        if batches := [x for x, y in self.loader.batches(rows, steps, 0) if len(y) > 1]:
            seed_layers(0, self.device)
            update_bn(batches, self.model)
        return weights_of(self.model)

    def outputs(self, weights: Weights, x: np.ndarray) -> np.ndarray:
        """Return logits or standardised values, a row for each of `x`."""
        if len(x) == 0:
            return np.empty((0, self._schema.outputs), dtype=np.float32)
        return self._forward(self._fastest_model(), weights, x).numpy()

    @torch.no_grad()
    def inputs(self, x: np.ndarray) -> Tensor:
        """Return stored rows as the model gets them."""
        return self.loader.inputs(x, slice(None))

    def features(self, weights: Weights, x: np.ndarray) -> Tensor:
        """Return what goes into the model's head: a row for each of `x`."""
        return self._forward(lambda inputs: with_features(self.model, inputs)[1], weights, x)

    @torch.no_grad()
    def _forward(
        self, function: Callable[[Tensor], Tensor], weights: Weights, x: np.ndarray
    ) -> Tensor:
        self._load(weights, training=False)
        numbers = _SCORING_NUMBERS if self.device.type == "cpu" else _SCORING_NUMBERS_ON_A_GPU
        size = max(16, numbers // max(1, math.prod(x.shape[1:])))
        # Filled in place: small results kept between large chunks stop the heap from reusing those.
        results = torch.empty(0)
        for first in range(0, len(x), size):
            part = function(self.loader.inputs(x, slice(first, first + size)))
            if not first:
                results = torch.empty(len(x), *part.shape[1:], dtype=part.dtype)
            results[first : first + size] = part
        return results

    def in_its_precision(self) -> AbstractContextManager[object]:
        """Return a context in which forward passes run in the run's `precision`."""
        return torch.autocast(self.device.type, torch.bfloat16) if self._bf16 else nullcontext()

    def _fastest_model(self) -> nn.Module:
        """Not kept, since a solver may have hooked a layer by the next call."""
        return (self._convolves and fused_model(self.model)) or self.model

    def _losses(
        self, work: Pass, batches: Iterator[tuple[Tensor, Tensor]]
    ) -> Iterator[Tensor | None]:
        learning = [norm for norm in self._norms if norm.training]  # a model may hold some still
        model = self._fastest_model()
        for step, (x, y) in enumerate(batches):
            for norm in learning:
                norm.training = len(y) > 1  # one row has no variance
            yield self._row_losses(work, step, model, x, y) if len(y) else None

    def _row_losses(
        self, work: Pass, step: int, forward: Callable[[Tensor], Tensor], x: Tensor, y: Tensor
    ) -> Tensor:
        with self.in_its_precision():
            if work.loss:
                return work.loss(self.model, Batch(x, y, self.task_loss, step))
            return self.task_loss(forward(x), y)

    def _clipper(self, moving: dict[str, nn.Parameter]) -> Clipper:
        """The check runs on the first weights, since a server could send some that hide a fault."""
        if (key := frozenset(moving)) not in self._clippers:
            self._load(self.initial, training=True)
            # On a GPU, a made-up row that is a bad index would end the process.
            self._whole.cpu()
            self._clippers[key] = Clipper.fitted(self._whole, moving, self._schema)
            self._whole.to(self.device)
        return self._clippers[key]

    @torch.no_grad()
    def _load(self, weights: Weights, *, training: bool) -> None:
        if self._has_buffers:  # a forward pass may have put new ones in their place
            self._tensors = self.model.state_dict(keep_vars=True)
        for name in self.initial:
            self._tensors[name].copy_(weights[name])
        self.model.train(training)

    def _release(self, work: Pass) -> dict[str, nn.Parameter]:
        """Let the pass's parameters move, and hold the rest."""
        moving = {name: self.trainable[name] for name in self.moving(work)}
        for name, parameter in self.trainable.items():
            parameter.requires_grad_(name in moving)
            parameter.grad = None
        return moving
