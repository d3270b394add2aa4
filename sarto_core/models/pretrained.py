"""Weights that were trained elsewhere: timm's backbones, and a file of the user's."""

from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from sarto_core.bundle import Weights
from sarto_core.config.models import Hf, Timm
from sarto_core.data.inputs import ImageInputs
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError, suggest
from sarto_core.models.adapters import Origin
from sarto_core.models.parts import head_name
from sarto_core.names import name_some

_SMALLEST_SIDE = 128
_PREFIXES = ("final/", "shared/", "module.", "body.", "backbone.")


class ToBackbone(nn.Module):
    """A layer that rescales and resizes the run's images to what a backbone was trained on."""

    def __init__(self, inputs: ImageInputs, side: int, trained_on: Mapping[str, Any]) -> None:
        super().__init__()
        mean, std = (torch.tensor(trained_on[key]).view(-1, 1, 1) for key in ("mean", "std"))
        self.scale = nn.Buffer(inputs.std / 255 / std, persistent=False)
        self.shift = nn.Buffer((inputs.mean / 255 - mean) / std, persistent=False)
        self.side = side

    def forward(self, x: Tensor) -> Tensor:
        x = x * self.scale + self.shift  # this also repeats a grey channel
        if x.shape[2:] == (self.side, self.side):
            return x
        return nn.functional.interpolate(x, size=(self.side, self.side), mode="bilinear")


def timm_model(settings: Timm, schema: Schema, *, pretrained: bool) -> tuple[nn.Sequential, Origin]:
    """Build a timm backbone with a new head."""
    try:
        import timm
    except ImportError as error:
        raise UserError(
            "model=timm needs sarto's `timm` extra. In a clone: pip install '.[timm]'"
        ) from error
    name, inputs = settings.backbone, schema.inputs
    if not isinstance(inputs, ImageInputs):
        raise UserError("model=timm needs images. Choose model=linear or model=mlp.")
    if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
        raise UserError(
            f"model.name={name} is not one of timm's. {suggest(name, timm.list_pretrained())}"
        )
    try:
        backbone = timm.create_model(name, pretrained=pretrained, num_classes=0)
    except Exception as error:
        raise UserError(
            f"Cannot fetch the weights of {name} ({type(error).__name__}). Download them where there "
            "is a connection, and name the file with model.weights=FILE."
        ) from error
    trained_on: Any = backbone.pretrained_cfg
    native, fixed = trained_on["input_size"][-1], trained_on.get("fixed_input_size", False)
    side = side_for(settings, inputs, native, fixed=fixed)
    with torch.no_grad():
        features = backbone.eval()(torch.zeros(1, len(trained_on["mean"]), side, side)).shape[1]
    layers = OrderedDict(
        adapt=ToBackbone(inputs, side, trained_on),
        backbone=backbone,
        head=nn.Linear(features, schema.outputs),
    )
    return nn.Sequential(layers), Origin({"backbone.": "", "head": trained_on.get("classifier")})


def side_for(settings: Timm | Hf, inputs: ImageInputs, native: int, *, fixed: bool) -> int:
    """Return the side of the images for a backbone that was trained on `native` pixels."""
    if fixed and settings.size not in ("auto", native):
        raise UserError(
            f"{settings.backbone} takes only images of {native} pixels. Leave model.size out."
        )
    if isinstance(settings.size, int):
        return settings.size
    # Tiny images gain little from the last doubling, which would triple the time.
    return native if fixed else min(native, max(_SMALLEST_SIDE, inputs.height, inputs.width))


def load_weights(model: nn.Module, path: Path) -> None:
    """Load a file of weights, which must have all of the body. A head for other classes is left out."""
    stored = {_plain(name): tensor for name, tensor in _read(path).items()}
    wanted = model.state_dict()
    fitting = {
        name: stored[_plain(name)]
        for name, tensor in wanted.items()
        if _plain(name) in stored and stored[_plain(name)].shape == tensor.shape
    }
    head = f"{head_name(model)}."
    unfit = [
        name
        for name in wanted
        if name not in fitting
        and not name.startswith(head)
        and not name.endswith("num_batches_tracked")
    ]
    if unfit or not fitting:
        raise UserError(
            f"model.weights: {path} has no tensor that fits {name_some(unfit or wanted, 3)}. "
            "Give the weights of this very architecture."
        )
    model.load_state_dict(fitting, strict=False)


def _plain(name: str) -> str:
    for prefix in _PREFIXES:
        name = name.removeprefix(prefix)
    return name


def _read(path: Path) -> Weights:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load(path.read_bytes())
        stored = torch.load(
            path, map_location="cpu", weights_only=True
        )  # runs no code of the file's
        stored = stored.get("state_dict", stored)
        return {name: tensor for name, tensor in stored.items() if isinstance(tensor, Tensor)}
    except OSError as error:
        raise UserError(
            f"model.weights: cannot read {path} ({error.strerror or error})."
        ) from error
    except Exception as error:
        raise UserError(
            f"model.weights: {path} is not a .safetensors file, nor a state_dict saved by torch.save. "
            "Save the model's state_dict() again."
        ) from error
