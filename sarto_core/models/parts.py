"""A model's head, and the features that go into it."""

from torch import Tensor, nn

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
