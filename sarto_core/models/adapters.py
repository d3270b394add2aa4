"""Low-rank adapters (LoRA; Hu et al., 2022), through peft: each layer's W becomes W + (α/r)·BA.

A is the same random matrix in every run, and never moves (FFA-LoRA; Sun et al., 2024).
Then mean(BᵢA) = mean(Bᵢ)A, so a mean of adapters is exact, and so are masked sums and noise.
Only B and the head train, travel and are stored.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from sarto_core import hub
from sarto_core.errors import UserError
from sarto_core.models.parts import constant_tensors, head_layers, mark_as_constant
from sarto_core.seeds import stream

_ALPHA_FOR_EACH_RANK = 4
_ADAPTED = "sarto_adapted"


@dataclass(frozen=True)
class Origin:
    """How a model relates to the one that its own library would build."""

    renamed: Mapping[str, str] = field(default_factory=dict)
    """What the start of a name here is there."""
    new_layers: Sequence[str] = ()
    """Those before the head that have no pretrained weights, and so must train whole."""

    def name(self, here: str) -> str:
        """Return a layer's or a tensor's name in that library."""
        start = next((start for start in self.renamed if here.startswith(start)), "")
        return self.renamed.get(start, "") + here.removeprefix(start)


def add_adapters(model: nn.Module, rank: int, origin: Origin) -> None:
    """Put an adapter on each linear or convolutional layer before the head, and fix all else."""
    hub.require_extra("peft", "model.lora")
    import peft

    whole = [*origin.new_layers, *head_layers(model)]
    kept = {id(part) for name in whole for part in model.get_submodule(name).modules()}
    # Torch's attention reads its layers' weights, and never calls them.
    kept_out = kept | {
        id(m.out_proj) for m in model.modules() if isinstance(m, nn.MultiheadAttention)
    }
    targets = [
        n for n, layer in model.named_modules() if _is_map(layer) and id(layer) not in kept_out
    ]
    if not targets:
        raise UserError(
            "model.lora: this model has no layer to adapt before its head. Leave it out."
        )
    frozen = {id(parameter) for parameter in model.parameters() if not parameter.requires_grad}
    with warnings.catch_warnings(action="ignore"):
        peft.inject_adapter_in_model(_peft_config(rank, targets), model)
    for number, target in enumerate(targets):
        _fill(model.get_parameter(f"{target}.lora_A.default.weight"), number)
    for name, layer in model.named_modules():
        trains = id(layer) in kept or name.endswith(".lora_B.default")
        for parameter in layer.parameters(recurse=False):
            parameter.requires_grad_(trains and id(parameter) not in frozen)
        if not trains:
            mark_as_constant(layer, [own for own in layer.state_dict() if "." not in own])
        if not trains and getattr(layer, "track_running_stats", False):
            layer.train = _StaysInEvaluation(layer)
    setattr(model, _ADAPTED, (rank, targets, whole, origin))


def base_checksum(model: nn.Module) -> float:
    """Return a number for all that a model with adapters does not store."""
    tensors = model.state_dict()
    return hub.magnitude(tensors[name] for name in sorted(constant_tensors(model)))


def as_peft_adapter(model: nn.Module) -> tuple[Any, dict[str, Tensor]]:
    """Return peft's config and tensors, for the model that the backbone's own library builds."""
    rank, targets, whole, origin = getattr(model, _ADAPTED)
    config = _peft_config(
        rank, [*map(origin.name, targets)], modules_to_save=[*map(origin.name, whole)]
    )
    return config, {
        f"base_model.model.{origin.name(name).replace('.default.', '.')}": tensor
        for name, tensor in model.state_dict().items()
        if ".lora_" in name or name.startswith(tuple(f"{layer}." for layer in whole))
    }


class _StaysInEvaluation:
    """In place of a norm's `train`, so that its pretrained statistics stay."""

    def __init__(self, layer: nn.Module) -> None:
        self._layer, layer.training = layer, False

    def __call__(self, mode: bool = True) -> nn.Module:
        return self._layer


def _fill(factor: Tensor, number: int) -> None:
    """A is not stored, so it comes from a stream that no release of torch or peft can change."""
    draws = stream(0, "adapters", number).random(tuple(factor.shape))
    factor.data = torch.from_numpy((2 * draws - 1) / factor[0].numel() ** 0.5).to(factor)


def _is_map(layer: nn.Module) -> bool:
    plain = (
        isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d) and getattr(layer, "groups", 1) == 1
    )
    return plain or type(layer).__name__ == "Conv1D"  # GPT-2's linear layer


def _peft_config(rank: int, targets: list[str], **more: Any) -> Any:
    import peft

    alpha = _ALPHA_FOR_EACH_RANK * rank
    # A list would match the ends of other layers' names too.
    pattern = "|".join(target.replace(".", r"\.") for target in targets)
    return peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=pattern, **more)
