"""A model's head, its body, and the features that pass between them."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from sarto_core.data.schema import Schema
from sarto_core.errors import UserError


def head_name(model: nn.Module) -> str:
    """The name of the model's last linear layer."""
    linear = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    if not linear:
        raise UserError("This needs a model that ends in an nn.Linear layer. Choose another model.")
    return linear[-1]


def with_features(model: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """The model's outputs and its penultimate features, from one forward pass."""
    seen: list[Tensor] = []
    head = model.get_submodule(head_name(model))
    with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        outputs = model(x)
    return outputs, seen[-1]


def example_inputs(schema: Schema) -> Tensor:
    """Two rows of the kind that a model gets."""
    rows = torch.ones(2, *schema.inputs.shape)
    return rows.long() if getattr(schema.inputs, "tokens", False) else rows


class Frozen(nn.Module):
    """A model taken apart into a body that never changes and a head that trains."""

    def __init__(self, model: nn.Module, example: Tensor) -> None:
        super().__init__()
        name = head_name(model)
        with torch.no_grad():
            whole, self.head = model.eval()(example), model.get_submodule(name)
            if name:
                model.set_submodule(name, nn.Identity())
            if not name or not list(model.parameters()):
                raise UserError("model.freeze: this model is all head, with no body. Leave it out.")
            self.body = model.requires_grad_(False)
            try:
                ends_in_head = torch.equal(self(example), whole)
            except RuntimeError:
                ends_in_head = False
        if not ends_in_head:
            raise UserError(
                f"model.freeze needs a model whose last step is its last linear layer ({name}). "
                "Remove what follows that layer, or leave model.freeze out."
            )

    @property
    def trained(self) -> nn.Module:
        """From features to outputs."""
        return nn.Sequential(OrderedDict(head=self.head))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x))
