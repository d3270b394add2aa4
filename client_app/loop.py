"""The one training loop. It keeps one model, and swaps each pass's weights into it."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from client_app.batches import augment, batches_per_epoch, minibatches
from client_app.machine import seed_layers
from client_app.optimizers import Optimizer, clip_gradients
from client_app.passes import Batch, Pass, Trained
from client_app.privacy.steps import Mechanism
from sarto_core.bundle import Weights, is_finite
from sarto_core.config.types import Train
from sarto_core.data.rows import Rows
from sarto_core.data.schema import Schema
from sarto_core.models import trained_part, weights_of
from sarto_core.models.coordination import ON_INPUTS, coordinated
from sarto_core.models.parts import Frozen, example_inputs, with_features
from sarto_core.models.widths import Shapes, narrow, shapes_of

# Targets are classes or standardised, so a mean loss above this is an explosion not yet overflowed.
_DIVERGED_LOSS = 1e9
_SCORING_NUMBERS = 1 << 17
_ROWS_THROUGH_A_BODY = 16
_MEASURING_STEPS = 32


class Embedded(np.ndarray):
    """Inputs that have already passed the frozen body."""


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
        self.body = model.body if isinstance(model, Frozen) else None
        """What `model.freeze` keeps fixed. To a pass it is part of preparing the inputs."""
        self.model = trained_part(model.to(device))
        for parameter in model.parameters():
            if parameter.dim() == 4:
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        self._schema, self._train, self.device = schema, train, device
        self._bf16 = precision == "bf16"
        # Not detached copies: on CUDA an LSTM moves its parameters into one block when it runs.
        self._tensors = self.model.state_dict(keep_vars=True)
        self._trainable = {name: p for name, p in self.model.named_parameters() if p.requires_grad}
        self._norms = [
            m for m in self.model.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)
        ]
        self._outlines: dict[float, tuple[nn.Module, Shapes]] = {}
        weights = schema.class_weights
        self._class_weights = torch.tensor(weights, device=device) if weights else None

    def run(
        self, work: Pass, rows: Rows, lr: float, seed: int, private: Mechanism | None = None
    ) -> Trained:
        self._load(work.start, training=True)
        moving = self._release(work)
        optimizer = Optimizer(self._train, lr, moving, work.optimizer or {}, work.paces)
        correct = work.correct(moving, optimizer.plain_lr) if work.correct else None
        seed_layers(seed, self.device)
        if work.rows is not None:
            rows = Rows(rows.x[work.rows.numpy()], rows.y[work.rows.numpy()])
        steps = self.steps(work, len(rows))
        losses, scored = torch.empty(steps, device=self.device), 0  # in place, as in `_forward`
        gradients = private.applied_to(self.model, moving, len(rows)) if private else nullcontext()
        taken, stop = 0, time.monotonic() + (work.seconds or math.inf)
        with gradients as private_backward:
            for x, y in self._batches(rows, steps, seed, private, work.batches):
                for norm in self._norms:
                    norm.training = len(y) > 1  # one row has no variance
                each = self._losses(work, x, y, taken) if len(y) else None
                if private_backward:
                    private_backward(each)
                elif each is not None:
                    loss = each.mean()
                    loss.backward()
                    losses[scored] = loss.detach()
                    scored += 1
                    clip_gradients(moving, self._train.max_grad_norm)
                if correct:  # after the noise, which would otherwise wipe it out
                    correct()
                optimizer.step()
                taken += 1
                if time.monotonic() > stop:
                    break
        weights, state = weights_of(self.model), optimizer.state()
        mean, first = (losses[:scored].mean().item(), losses[0].item()) if scored else (0.0, 0.0)
        diverged = not (abs(mean) < _DIVERGED_LOSS and is_finite(weights) and is_finite(state))
        if diverged:
            weights, state = work.start, work.optimizer or {}
        return Trained(weights, state, mean, first, taken, lr, diverged)

    def steps(self, work: Pass, rows: int) -> int:
        epoch = batches_per_epoch(rows, self._train.batch_size)
        if work.batches is not None:
            return len(work.batches)
        if work.steps is not None and rows:
            return work.steps
        if work.epochs is not None or rows == 0:
            return (work.epochs or 0) * epoch
        return self._train.steps or self._train.epochs * epoch

    def outline(self, width: float, rows: int) -> tuple[nn.Module, Shapes]:
        """The model at a lesser width, with no tensors of its own, ready to train on `rows` rows."""
        if width not in self._outlines:
            with torch.random.fork_rng(devices=[]):
                small = narrow(copy.deepcopy(self.model).cpu(), width, example_inputs(self._schema))
            self._outlines[width] = small.to("meta"), shapes_of(small)
        for layer in self._outlines[width][0].modules():
            layer.training = rows > 1 or not isinstance(layer, nn.modules.batchnorm._BatchNorm)
        return self._outlines[width]

    def measure_norms(self, weights: Weights, rows: Rows) -> Weights:
        """`weights`, with BatchNorm statistics that are the means over batches of `rows`."""
        self._load(weights, training=False)
        steps = min(batches_per_epoch(len(rows), self._train.batch_size), _MEASURING_STEPS)
        if batches := [x for x, y in self._batches(rows, steps, 0, None) if len(y) > 1]:
            seed_layers(0, self.device)
            update_bn(batches, self.model)
        return weights_of(self.model)

    def outputs(
        self, weights: Weights, x: np.ndarray, peers: np.ndarray | None = None
    ) -> np.ndarray:
        """Logits, or standardised values: a row for each of `x`."""
        if len(x) == 0:
            return np.empty((0, self._schema.outputs), dtype=np.float32)
        if peers is None:
            return self._forward(self.model, weights, x).numpy()
        return self.outputs_by_peers(weights, x)(peers)

    def outputs_by_peers(
        self, weights: Weights, x: np.ndarray
    ) -> Callable[[np.ndarray], np.ndarray]:
        """The network runs once, however many sets of peers are tried."""
        own = self._forward(self.model, weights, x)
        inputs = self.inputs(x[:]).cpu() if ON_INPUTS in weights else None
        return lambda peers: coordinated(weights, own, torch.from_numpy(peers), inputs).numpy()

    @torch.no_grad()
    def inputs(self, x: np.ndarray) -> Tensor:
        """Stored rows, as the model gets them."""
        return self._prepare(x)

    def features(self, weights: Weights, x: np.ndarray) -> Tensor:
        """What goes into the model's head: a row for each of `x`."""
        return self._forward(lambda inputs: with_features(self.model, inputs)[1], weights, x)

    @torch.no_grad()
    def _forward(
        self, function: Callable[[Tensor], Tensor], weights: Weights, x: np.ndarray
    ) -> Tensor:
        self._load(weights, training=False)
        size = max(16, _SCORING_NUMBERS // max(1, math.prod(x.shape[1:])))
        # Filled in place: small results kept between large chunks stop the heap from reusing those.
        results = torch.empty(0)
        for first in range(0, len(x), size):
            part = function(self._prepare(x[first : first + size]))
            if not first:
                results = torch.empty(len(x), *part.shape[1:], dtype=part.dtype)
            results[first : first + size] = part
        return results

    def task_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """For each row. Torch's own mean divides by the batch's class weights, which cancels them
        in a batch of one class."""
        if self._schema.task == "regression":
            if y.dim() > 1:
                return functional.mse_loss(outputs.float(), y, reduction="none").mean(dim=1)
            return functional.mse_loss(outputs[:, 0].float(), y, reduction="none")
        return functional.cross_entropy(outputs, y, self._class_weights, reduction="none")

    def _losses(self, work: Pass, x: Tensor, y: Tensor, step: int) -> Tensor:
        with torch.autocast(self.device.type, torch.bfloat16) if self._bf16 else nullcontext():
            if work.loss:
                return work.loss(self.model, Batch(x, y, self.task_loss, step))
            return self.task_loss(self.model(x), y)

    @torch.no_grad()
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

    def _prepare(self, stored: np.ndarray, random: torch.Generator | None = None) -> Tensor:
        """With `random`, as for training: augmented."""
        x = torch.from_numpy(np.require(stored, requirements="W"))
        if isinstance(stored, Embedded):
            return x.to(self.device)
        if random and self._train.augment != "none":
            x = augment(x, self._train.augment, random)
        x = self._schema.inputs.prepare(x.to(self.device))
        if self.body is None:
            return x
        return torch.cat([self.body(part) for part in x.split(_ROWS_THROUGH_A_BODY)])

    def _batches(
        self,
        rows: Rows,
        steps: int,
        seed: int,
        private: Mechanism | None,
        given: Sequence[Tensor] | None = None,
    ) -> Iterator[tuple[Tensor, Tensor]]:
        random = torch.Generator().manual_seed(seed + 1)

        def gather(numbers: Tensor) -> tuple[Tensor, Tensor]:
            y = torch.from_numpy(rows.y[numbers.numpy()]).to(self.device)
            return self._prepare(rows.x[numbers.numpy()], random) if len(y) else y, y

        if given is not None:
            return map(gather, given)
        if private:
            return map(gather, private.batches(len(rows), steps))
        return minibatches(rows.x.shape, steps, self._train.batch_size, gather, random)
