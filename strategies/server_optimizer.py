"""Server optimisers, which take a round's mean change d as a step down a gradient.

momentum (Nesterov's):  v ← 0.8v + d,  w ← w + η(0.8v + d)
adam, yogi (Reddi et al., 2021):  m ← 0.7m + 0.3d,  w ← w + η·m̂ / (√ŝ + ε), where s follows d²:
    adam: s ← s − 0.01(s − d²)      yogi: s ← s − 0.01·d²·sign(s − d²)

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


def server_step(
    config: Config,
    number: int,
    before: Weights,
    mean: Weights,
    parameters: Collection[str],
    memory: Weights,
) -> Weights:
    """Return the model after round `number`. Buffers take the `mean`, and `memory` is updated."""
    kind, rate = config.server.optimizer, config.server.lr
    steps = memory["steps"] = memory.get("steps", torch.zeros(())) + 1
    stepped = dict(mean)
    for name in (name for name in mean if name in parameters):
        change = mean[name] - before[name]
        first, second = (memory.get(f"{slot} {name}", 0 * change) for slot in ("first", "second"))
        if kind == "momentum":
            kept = {"first": _MOMENTUM * first + change}
            step = (1.0 if rate == "auto" else rate) * (_MOMENTUM * kept["first"] + change)
        else:
            kept = _moments(first, second, change, yogi=kind == "yogi")
            scale = (kept["second"] / (1 - _SECOND**steps)).sqrt() + _EPSILON
            step = kept["first"] / (1 - _FIRST**steps) / scale
            step *= _ADAPTIVE_RATE if rate == "auto" else rate
            step *= config.train.share_of_rate(number, config.rounds)
        # A hostile client's change can overflow, and must not stay in the memory for good.
        memory |= {f"{slot} {name}": t.nan_to_num(0, 0, 0) for slot, t in kept.items()}
        moved = before[name] + step
        stepped[name] = moved.where(moved.isfinite(), mean[name])
    return stepped


def _moments(first: Tensor, second: Tensor, change: Tensor, *, yogi: bool) -> Weights:
    square = change.square()
    excess = square * (second - square).sign() if yogi else second - square
    return {"first": first.lerp(change, 1 - _FIRST), "second": second - (1 - _SECOND) * excess}
