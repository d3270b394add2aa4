"""A workload as every peer reads it. It runs in their environments, so it needs only torch."""

import json
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import torch
from torch import Tensor, nn

Rows = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class Task:
    train: list[Rows]
    test: list[Rows]
    cohorts: list[list[int]]
    """The clients of each round."""
    start: list[Tensor]
    target_std: float | None
    """Of a regression's target, which the rows hold standardised. None for classes."""
    lr: float
    batch_size: int
    epochs: int
    max_grad_norm: float | None
    lam: float

    def save(self, folder: str | Path) -> None:
        torch.save(vars(self), Path(folder, "task.pt"))

    @classmethod
    def load(cls, folder: str | Path) -> "Task":
        return cls(**torch.load(Path(folder, "task.pt")))

    def model(self) -> nn.Module:
        """sarto's `cnn` or `mlp` as it is usually written, with sarto's starting weights."""
        *hidden, head = [weight.shape for weight in self.start[::2]]
        layers: list[nn.Module] = []
        for outputs, inputs, *kernel in hidden:
            if kernel:
                layers += [nn.Conv2d(inputs, outputs, kernel), nn.ReLU(), nn.MaxPool2d(2)]
            else:
                layers += [nn.Flatten(), nn.Linear(inputs, outputs), nn.ReLU()]
        model = nn.Sequential(*layers, nn.Linear(head[1], head[0]))
        model.load_state_dict(dict(zip(model.state_dict(), self.start, strict=True)))
        return model

    def loss_class(self) -> type[nn.Module]:
        return nn.MSELoss if self.target_std else nn.CrossEntropyLoss

    @torch.no_grad()
    def score(self, model_of: Callable[[int], nn.Module]) -> float:
        """Test accuracy, or RMSE in the target's units: the mean over clients with test rows."""

        def one(outputs: Tensor, y: Tensor) -> float:
            if self.target_std:
                return (outputs - y).square().mean().sqrt().item() * self.target_std
            return (outputs.argmax(1) == y).float().mean().item()

        return statistics.fmean(
            one(model_of(client)(x), y) for client, (x, y) in enumerate(self.test) if len(y)
        )


def laps(moments: Sequence[float]) -> list[float]:
    return [end - start for start, end in pairwise(moments)]


def report(folder: str | Path, seconds: Sequence[float], score: float | None) -> None:
    Path(folder, "result.json").write_text(json.dumps({"seconds": seconds, "score": score}))
