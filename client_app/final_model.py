"""The model that a client ends with, in one file with all that is needed to use it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import torch
from pydantic import ValidationError
from torch import nn

from client_app.loop import Trainer
from sarto_core.bundle import Bundle, Weights
from sarto_core.config import Config, from_stored
from sarto_core.data.schema import Schema
from sarto_core.decisions import Decision
from sarto_core.models import build_model
from sarto_core.storage import damaged

FILE = "model.safetensors"


@dataclass(frozen=True)
class FinalModel:
    client: str
    config: Config
    schema: Schema
    weights: Weights
    decision: Decision = field(default_factory=Decision)

    def save(self, folder: Path) -> None:
        values = {
            "client": self.client,
            "config": self.config.model_dump(mode="json"),
            "schema": self.schema.model_dump(mode="json"),
            "decision": self.decision.model_dump(mode="json"),
        }
        folder.mkdir(parents=True, exist_ok=True)
        Bundle({"final": self.weights}, values).save(folder / FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        stored = Bundle.load(folder / FILE)
        try:
            return cls(
                stored.values["client"],
                from_stored(stored.values["config"]),
                Schema.model_validate(stored.values["schema"]),
                stored.tensors["final"],
                Decision.model_validate(stored.values["decision"]),
            )
        except (KeyError, ValidationError) as error:
            raise damaged(folder / FILE, "it is not a client's final model") from error

    def module(self) -> nn.Module:
        """On the CPU, in evaluation mode. It takes what `schema.inputs.prepare` gives."""
        model = build_model(self.config.model, self.schema, self.config.seed)
        model.load_state_dict(self.weights)
        return model.eval()

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """Logits or standardised values, for what `schema.inputs.encode` gives."""
        trainer = Trainer(self.module(), self.schema, self.config.train, torch.device("cpu"))
        return trainer.outputs(self.weights, x)
