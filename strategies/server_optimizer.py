"""Server optimisers, which take a round's mean change d as a step down a gradient.

Nesterov's momentum looks ahead before a round, so that the model which is scored is a mean of trained ones:
    before: v ← 0.8v, w ← w + ηv      after: v ← v + d, w ← w + ηd

Adam and Yogi (Reddi et al., 2021) have m ← 0.7m + 0.3d and w ← w + η·m̂ / (√ŝ + ε), where s follows d²:
    adam: s ← s − 0.01(s − d²)        yogi: s ← s − 0.01·d²·sign(s − d²)

The hats undo the start at 0. The clients' schedule shrinks d, which Adam and Yogi would scale away, so
their η follows that schedule too.
"""

from collections.abc import Collection

import torch
from torch import Tensor

from sarto_core.bundle import Weights
from sarto_core.config import Config

_MOMENTUM = 0.8
_FIRST, _SECOND, _EPSILON = 0.7, 0.99, 1e-5
_ADAPTIVE_RATE = 0.004


class ServerOptimizer:
    """Moves the parameters of one model, and updates `memory`, which a checkpoint holds."""

    def __init__(self, config: Config, memory: Weights) -> None:
        self._config, self._kind, self._memory = config, config.server.optimizer, memory
        usual = 1.0 if self._kind == "momentum" else _ADAPTIVE_RATE
        self._rate = usual if config.server.lr == "auto" else config.server.lr

    def look_ahead(self, model: Weights) -> Weights:
        """Return the model that a round's clients are to train from."""
        ahead = dict(model)
        for name in (name for name in model if f"velocity {name}" in self._memory):
            velocity = self._keep("velocity", name, _MOMENTUM * self._memory[f"velocity {name}"])
            ahead[name] = _finite(model[name] + self._rate * velocity, model[name])
        return ahead

    def step(
        self, number: int, before: Weights, mean: Weights, parameters: Collection[str]
    ) -> Weights:
        """Return the model after round `number`. Buffers take the `mean`."""
        self._memory["steps"] = self._memory.get("steps", torch.zeros(())) + 1
        stepped = dict(mean)
        for name in (name for name in mean if name in parameters):
            step = mean[name] - before[name]
            if self._kind == "momentum":
                self._keep("velocity", name, self._memory.get(f"velocity {name}", 0) + step)
            else:
                share = self._config.train.share_of_rate(number, self._config.rounds)
                step = share * self._adaptive(name, step)
            stepped[name] = _finite(before[name] + self._rate * step, mean[name])
        return stepped

    def _adaptive(self, name: str, change: Tensor) -> Tensor:
        first, second = (self._memory.get(f"{s} {name}", 0 * change) for s in ("first", "second"))
        square, steps = change.square(), self._memory["steps"]
        excess = square * (second - square).sign() if self._kind == "yogi" else second - square
        first = self._keep("first", name, first.lerp(change, 1 - _FIRST))
        second = self._keep("second", name, second - (1 - _SECOND) * excess)
        return first / (1 - _FIRST**steps) / ((second / (1 - _SECOND**steps)).sqrt() + _EPSILON)

    def _keep(self, slot: str, name: str, tensor: Tensor) -> Tensor:
        """A hostile client's change can overflow, and must not stay in the memory for good."""
        kept = self._memory[f"{slot} {name}"] = tensor.nan_to_num(0, 0, 0)
        return kept


def _finite(tensor: Tensor, otherwise: Tensor) -> Tensor:
    return tensor.where(tensor.isfinite(), otherwise)
