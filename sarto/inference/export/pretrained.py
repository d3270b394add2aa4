"""What an export holds of a pretrained model: its tokenizer, a sentence encoder, or an adapter."""

from pathlib import Path

import numpy as np
import torch

from client_app.saved_model import FinalModel
from sarto_core.bundle import as_safetensors
from sarto_core.config.tables import TextFeature
from sarto_core.data.inputs import ArrayInputs
from sarto_core.hub import tokenizer_of
from sarto_core.models.adapters import as_peft_adapter
from sarto_core.models.parts import output_layer
from sarto_core.models.sentence_encoder import sentence_encoder
from sarto_core.models.tracing import trace
from sarto_core.tasks import task_of


def write_text_reader(feature: TextFeature, to: Path) -> None:
    """Write `tokenizer.json` and, for embeddings, `encoder.onnx`."""
    assert feature.model
    length = feature.size
    if feature.kind == "embedding":
        length = (encoder := sentence_encoder(feature.model)).length
        graph = trace(encoder, ArrayInputs(shape=(length,)))
        (to / "encoder.onnx").write_bytes(graph.SerializeToString())
    tokenizer_of(feature.model, length).save(str(to / "tokenizer.json"))


def write_adapter(model: FinalModel, to: Path) -> None:
    """Write a folder that peft loads. Its head has the calibration, or the target's units, built in."""
    module, schema = model.learner().model(model.weights), model.schema
    scale, shift = model.calibration.scale, np.array(model.calibration.shift)
    if task_of(schema).is_scaled:
        scale, shift = scale * schema.target_std, shift * schema.target_std + schema.target_mean
    head = module.get_submodule(output_layer(module))
    if getattr(head, "bias", None) is not None:
        head.weight.data *= scale
        head.bias.data = scale * head.bias.data + torch.from_numpy(shift).float()
    config, tensors = as_peft_adapter(module)
    if model.config.model.name == "hf":
        name, _, revision = model.config.model.backbone.partition("@")
        config.base_model_name_or_path, config.revision = name, revision or None
    config.save_pretrained(to)
    (to / "adapter_model.safetensors").write_bytes(as_safetensors(tensors, {"format": "pt"}))
