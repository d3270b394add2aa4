"""The model that a client ends with, in one file with all that is needed to use it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import ValidationError

from sarto_core.bundle import Bundle, Weights, digest
from sarto_core.config import Config, from_stored
from sarto_core.config.data import TableData
from sarto_core.data.inputs import TableInputs
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.learners import Learner
from sarto_core.storage import damaged
from sarto_core.tasks.base import Calibration
from sarto_core.user_code import resolve

FILE = "model.safetensors"
START_FILE = "start.safetensors"
"""What `init` starts from in place of a final model that encodes rows in its own way."""


@dataclass(frozen=True)
class FinalModel:
    """A client's saved model, with its settings, schema and calibration."""

    client: str
    config: Config
    schema: Schema
    weights: Weights
    calibration: Calibration = field(default_factory=Calibration)
    body: Weights = field(default_factory=dict)
    """With `model.freeze`, the part that never trained. Clients in one folder share a file of it."""
    plain_attention: bool = True
    """A file without this was scored by torch's shortcut, which zeroes a transformer's padding."""
    learner_reference: str | None = None
    """Where the class of its learner is, unless it is a network."""

    def save(self, folder: Path, file: str = FILE, *, durable: bool = True) -> None:
        """Write the model to a client's folder."""
        values: dict[str, Any] = {
            "client": self.client,
            "config": self.config.model_dump(mode="json"),
            "schema": self.schema.model_dump(mode="json"),
            "decision": self.calibration.model_dump(mode="json"),
            "plain_attention": self.plain_attention,
            "learner": self.learner_reference,
        }
        folder.mkdir(parents=True, exist_ok=True)
        if self.body:
            values["body"] = digest(self.body)[:16]
            if not (path := _body_file(folder, values["body"])).exists():
                Bundle({"body": self.body}).save(path)
        Bundle({"final": self.weights}, values).save(folder / file, durable=durable)

    @classmethod
    def load(cls, folder: Path, file: str = FILE) -> Self:
        """Read a model from a client's folder."""
        stored = Bundle.load(folder / file)
        try:
            config = from_stored(stored.values["config"])
            return cls(
                stored.values["client"],
                config,
                _with_styles(Schema.model_validate(stored.values["schema"]), config),
                stored.tensors["final"],
                Calibration.model_validate(stored.values["decision"]),
                _load_body(folder, stored.values["body"]) if "body" in stored.values else {},
                stored.values.get("plain_attention", False),
                stored.values.get("learner"),
            )
        except (KeyError, ValidationError) as error:
            raise damaged(folder / file, "it is not a client's final model") from error

    def learner(self) -> Learner:
        """Make the learner of this model. A network is on the CPU."""
        config, schema = self.config, self.schema
        if self.learner_reference:
            return resolve(self.learner_reference, "The model's learner")(config, schema)
        from client_app.training.network import Network

        return Network.holding(config, schema, self.own_weights, self.body, self.plain_attention)

    @property
    def own_weights(self) -> Weights:
        """The weights without a network's memory of rows."""
        if self.learner_reference:
            return self.weights
        from sarto_core.models.neighbours import without_memory

        return without_memory(self.weights)

    def outputs(self, x: np.ndarray) -> np.ndarray:
        """Return the logits or standardised values for encoded rows."""
        x = np.require(x, None, ["C", "W"]) if isinstance(x, np.ndarray) else x
        return self.learner().outputs(self.weights, x)


def _with_styles(schema: Schema, config: Config) -> Schema:
    """Format 1 stored no style for a table's columns. Its settings say what they can."""
    inputs, data = schema.inputs, config.data
    if not (isinstance(inputs, TableInputs) and isinstance(data, TableData)) or inputs.styles:
        return schema
    styles = dict.fromkeys([*inputs.features, str(data.target)], data.style)
    return schema.model_copy(update={"inputs": inputs.model_copy(update={"styles": styles})})


def _body_file(folder: Path, name: str) -> Path:
    return folder.parent / f"body-{name}.safetensors"


def _load_body(folder: Path, name: str) -> Weights:
    if not (path := _body_file(folder, name)).is_file():
        raise UserError(
            f"{path} is missing. Copy it along with {folder.name}: it is the model's body."
        )
    return Bundle.load(path).tensors["body"]
