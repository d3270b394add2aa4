"""The learner of torch networks. They train, and are fitted alone, by passes of the one loop."""

import hashlib
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import nn

from client_app.training.loader import Embedded
from client_app.training.trainer import Trainer
from sarto_core.bundle import Weights, digest
from sarto_core.config import Config
from sarto_core.data.cache import cached
from sarto_core.data.rows import Rows, Splits
from sarto_core.data.schema import Schema
from sarto_core.learners import Learner
from sarto_core.models import build_model, trained_part, weights_of
from sarto_core.models.neighbours import Neighbours, has_memory
from sarto_core.models.parts import constant_tensors
from sarto_core.storage import replacing

if TYPE_CHECKING:
    from onnx import ModelProto

_ROWS_AT_ONCE = 64


class Network(Learner):
    """Holds one torch module, into which each model's weights are loaded in turn."""

    def __init__(
        self,
        config: Config,
        schema: Schema,
        module: nn.Module,
        device: torch.device,
        precision: str = "fp32",
    ) -> None:
        super().__init__(config, schema)
        self._module, self._device, self._precision = module, device, precision

    @classmethod
    def holding(
        cls, config: Config, schema: Schema, weights: Weights, body: Weights, plain_attention: bool
    ) -> Self:
        """Make the network of a saved model, on the CPU."""
        blank = not getattr(config.model, "lora", None)  # adapters are stored without their base
        module = build_model(
            config.model, schema, config.seed, blank=blank, plain_attention=plain_attention
        )
        built = module.state_dict()
        constants = {name: built[name] for name in constant_tensors(module)}
        module.load_state_dict(constants | {f"body.{n}": t for n, t in body.items()} | weights)
        return cls(config, schema, module.eval(), torch.device("cpu"))

    @cached_property
    def trainer(self) -> Trainer:
        """What runs passes on the module."""
        return Trainer(self._module, self.schema, self.config.train, self._device, self._precision)

    def initial(self) -> Weights:
        return self.trainer.initial

    def outputs(self, weights: Weights, x: np.ndarray) -> np.ndarray:
        outputs = self.trainer.outputs(weights, x)
        if not (has_memory(weights) and len(x)):
            return outputs
        features = self.trainer.features(weights, x)
        return self._with_memory(weights).blend(torch.from_numpy(outputs), features).numpy()

    def to_onnx(self, weights: Weights) -> "ModelProto":
        from sarto_core.models.tracing import trace  # onnx is optional

        return trace(self.model(weights), self.schema.inputs)

    def model(self, weights: Weights) -> nn.Module:
        trained_part(self._module).load_state_dict(weights, strict=False)
        return (self._with_memory(weights) if has_memory(weights) else self._module).eval()

    def tensors(self, weights: Weights) -> Weights:
        return self.model(weights).state_dict()

    def fixed(self) -> Weights:
        return {} if self.trainer.body is None else weights_of(self.trainer.body)

    def prepare(self, rows: Splits, folder: Path) -> Splits:
        """Compute a frozen body's features once. Augmented rows must pass it at every step."""
        if self.trainer.body is None:
            return rows
        return Splits._make(
            part
            if not len(part) or (split == "train" and self.config.train.augment != "none")
            else replace(part, x=self._features(part, folder / f"features-{split}.npy"))
            for split, part in rows._asdict().items()
        )

    def _with_memory(self, weights: Weights) -> Neighbours:
        return Neighbours(self._module, weights, classes=bool(self.schema.classes))

    def _features(self, rows: Rows, path: Path) -> np.ndarray:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with replacing(path) as partial, partial.open("wb") as file:
                np.save(file, self._cached_features(rows.x))
        return np.load(path, mmap_mode="c").view(Embedded)

    def _cached_features(self, x: np.ndarray) -> np.ndarray:
        """Other runs on these rows share them. One row's features stand for the body's code."""

        def features(part: np.ndarray) -> np.ndarray:
            return self.trainer.features(self.trainer.initial, part).numpy()

        hashed = hashlib.sha256(features(x[:1]).data)
        for first in range(0, len(x), _ROWS_AT_ONCE):  # all of them may not fit in memory
            hashed.update(np.ascontiguousarray(x[first : first + _ROWS_AT_ONCE]).data)
        key = (
            hashed.hexdigest(),
            x.shape,
            self._body_digest,
            str(self._device),
            torch.get_num_threads(),
        )
        source = getattr(self.config.data, "path", None)
        return cached(key, lambda: {"features": features(x)}, source)["features"]

    @cached_property
    def _body_digest(self) -> str:
        return digest(self.fixed())
