"""The one training loop. It keeps one model, and swaps each pass's weights into it."""

from collections.abc import Iterator
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from client_app.batches import augment, batches_per_epoch, minibatches
from client_app.machine import seed_layers
from client_app.optimizers import Optimizer
from client_app.passes import Batch, Pass, Trained
from sarto_core.bundle import Weights, is_finite
from sarto_core.config.types import Train
from sarto_core.data.rows import Rows
from sarto_core.data.schema import Schema
from sarto_core.models import weights_of

# Targets are classes or standardised, so a mean loss above this is an explosion not yet overflowed.
_DIVERGED_LOSS = 1e9
_SCORING_NUMBERS = 1 << 17


class Trainer:
    def __init__(
        self,
        model: nn.Module,
        schema: Schema,
        train: Train,
        device: torch.device,
        precision: str = "fp32",
    ) -> None:
        self.initial = weights_of(model)
        self.model = model.to(device)
        for parameter in model.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        self._schema, self._train, self._device = schema, train, device
        self._bf16 = precision == "bf16"
        self._tensors = model.state_dict()
        self._trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
        self._norms = [m for m in model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        weights = schema.class_weights
        self._class_weights = torch.tensor(weights, device=device) if weights else None

    def run(self, work: Pass, rows: Rows, lr: float, seed: int) -> Trained:
        self._load(work.start, training=True)
        moving = self._release(work)
        optimizer = Optimizer(self._train, lr, moving, work.optimizer or {})
        correct = work.correct(moving, optimizer.plain_lr) if work.correct else None
        seed_layers(seed, self._device)
        total, steps = torch.zeros((), device=self._device), 0
        for x, y in self._batches(work, rows, seed):
            for norm in self._norms:
                norm.training = len(y) > 1  # one row has no variance
            loss = self._loss(work, x, y)
            loss.backward()
            if correct:
                correct()
            optimizer.step()
            total += loss.detach()
            steps += 1
        weights, state, mean = (
            weights_of(self.model),
            optimizer.state(),
            total.item() / (steps or 1),
        )
        if abs(mean) < _DIVERGED_LOSS and is_finite(weights) and is_finite(state):
            return Trained(weights, state, mean, steps, lr, diverged=False)
        return Trained(work.start, work.optimizer or {}, mean, steps, lr, diverged=True)

    @torch.no_grad()
    def outputs(self, weights: Weights, x: np.ndarray) -> np.ndarray:
        """Logits, or standardised values: a row for each of `x`."""
        if len(x) == 0:
            return np.empty((0, self._schema.outputs), dtype=np.float32)
        self._load(weights, training=False)
        chunks = torch.from_numpy(x).split(max(16, _SCORING_NUMBERS // max(1, x[0].size)))
        return torch.cat([self.model(self._prepare(chunk)) for chunk in chunks]).cpu().numpy()

    def task_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        if self._schema.task == "regression":
            return functional.mse_loss(outputs[:, 0].float(), y)
        if self._class_weights is None:
            return functional.cross_entropy(outputs, y)
        # Torch's own mean divides by the batch's weights, which cancels them in a one-class batch.
        return functional.cross_entropy(outputs, y, self._class_weights, reduction="sum") / len(y)

    def _loss(self, work: Pass, x: Tensor, y: Tensor) -> Tensor:
        with torch.autocast(self._device.type, torch.bfloat16) if self._bf16 else nullcontext():
            if work.loss:
                return work.loss(self.model, Batch(x, y, self.task_loss))
            return self.task_loss(self.model(x), y)

    def _load(self, weights: Weights, *, training: bool) -> None:
        for name, tensor in self._tensors.items():
            tensor.copy_(weights[name])
        self.model.train(training)

    def _release(self, work: Pass) -> dict[str, nn.Parameter]:
        """Let the pass's parameters move, and hold the rest."""
        for name, parameter in self._trainable.items():
            parameter.requires_grad_(work.moves is None or name in work.moves)
            parameter.grad = None
        return {name: p for name, p in self._trainable.items() if p.requires_grad}

    def _prepare(self, x: Tensor) -> Tensor:
        return self._schema.inputs.prepare(x.to(self._device))

    def _batches(self, work: Pass, rows: Rows, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
        train, random = self._train, torch.Generator().manual_seed(seed + 1)
        x, y = torch.from_numpy(rows.x), torch.from_numpy(rows.y)
        if work.rows is not None:
            x, y = x[work.rows], y[work.rows]
        if len(y) == 0:
            return iter(())
        epoch = batches_per_epoch(len(y), train.batch_size)
        steps = train.steps or train.epochs * epoch if work.epochs is None else work.epochs * epoch

        def prepare(chunk: Tensor) -> Tensor:
            plain = train.augment == "none"
            return self._prepare(chunk if plain else augment(chunk, train.augment, random))

        return minibatches(x, y, steps, train.batch_size, prepare, random)
