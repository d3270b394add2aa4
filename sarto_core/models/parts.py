"""A model's head, its body, and the features that pass between them."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress

import torch
from torch import Tensor, nn
from torch.func import functional_call

from sarto_core.bundle import is_finite
from sarto_core.config import Config
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError, suggest
from sarto_core.models.probing import changed_by

_HEAD, _CONSTANTS = "sarto_head", "sarto_constants"
_MAPS = nn.Linear, nn.modules.conv._ConvNd


def mark_head(model: nn.Module, example: Tensor, first: str | None) -> None:
    """Note on the model which layers are its head: `first`, and all that run after it.

    Without `first`, it begins at the last linear or convolutional layer that runs.
    """
    layers = dict(model.named_modules())
    ran = [name for name in running_order(model, example) if list(layers[name].parameters())]
    if first is None:
        first = next((name for name in ran[::-1] if isinstance(layers[name], _MAPS)), None)
    elif first not in ran:
        hint = suggest(first, [name for name in ran if name])
        raise UserError(f"model.head={first} is not a layer with weights in this model. {hint}")
    if first is not None:
        setattr(model, _HEAD, ran[ran.index(first) :])


def running_order(model: nn.Module, example: Tensor) -> list[str]:
    """Return the names of the layers, in the order in which they are first called."""
    ran: dict[str, None] = {}
    with ExitStack() as stack, torch.no_grad():
        stack.callback(model.train, model.training)
        for name, layer in model.named_modules():
            hook = layer.register_forward_pre_hook(lambda *_, name=name: ran.setdefault(name))
            stack.enter_context(hook)
        model.eval()(example)
    return list(ran)


def head_layers(model: nn.Module) -> list[str]:
    """Return the names of the head's layers."""
    linear = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    if layers := getattr(model, _HEAD, linear[-1:]):
        return layers
    raise UserError(
        "This needs the model's head, and it has no linear or convolutional layer. "
        "Name the head's first layer with model.head."
    )


def head_name(model: nn.Module) -> str:
    """Return the name of the head's first layer."""
    return head_layers(model)[0]


def output_layer(model: nn.Module) -> str:
    """Return the name of the layer that makes the model's outputs."""
    layers = head_layers(model)
    return next((n for n in layers[::-1] if isinstance(model.get_submodule(n), _MAPS)), layers[0])


def output_bias(model: nn.Module) -> str | None:
    """Return the name that the output layer's bias would have, or `None` if there is no head."""
    with suppress(UserError):
        return f"{output_layer(model)}.bias".lstrip(".")
    return None


def head_tensors(model: nn.Module) -> set[str]:
    """Return the names of the head's parameters and buffers, also where the body has them too."""
    held = {
        id(tensor)
        for layer in head_layers(model)
        for tensor in model.get_submodule(layer).state_dict(keep_vars=True).values()
    }
    names = {name for name, t in model.state_dict(keep_vars=True).items() if id(t) in held}
    return names - constant_tensors(model)


def linear_head(model: nn.Module) -> tuple[str, str]:
    """Return the names of the head's weight and bias, in a model that `check_linear_head` takes."""
    name = head_name(model)
    return f"{name}.weight".lstrip("."), f"{name}.bias".lstrip(".")


def check_linear_head(model: nn.Module, config: Config, schema: Schema) -> None:
    """Refuse a model whose outputs would not simply follow a change in its head's weight and bias."""
    head = model.get_submodule(head_name(model))
    fits = isinstance(head, nn.Linear) and head_tensors(model) == set(linear_head(model))
    if fits and not config.model.freeze:
        with torch.no_grad():
            outputs, features = with_features(model.eval(), example_inputs(schema))
            fits = features.dim() == 2 and torch.allclose(head(features), outputs, equal_nan=True)
    if not (fits and all(parameter.requires_grad for parameter in head.parameters())):
        raise UserError(
            f"algorithm={config.algorithm.name} needs a model that ends in one linear layer, which "
            "has a bias and is not tied or frozen. Change the model, or choose algorithm=ditto."
        )


def mark_constants(model: nn.Module, example: Tensor) -> None:
    """Note the fixed tensors that hold infinity or NaN, such as a mask. They never travel."""
    tensors = model.state_dict(keep_vars=True)
    names = {n for n, t in tensors.items() if not t.requires_grad and not is_finite({n: t})}
    with suppress(Exception):  # the check before training reports a model that cannot train
        names -= changed_by(model, example) if names else set()
    for path, _, attribute in (name.rpartition(".") for name in names):
        mark_as_constant(model.get_submodule(path), [attribute])


def mark_as_constant(layer: nn.Module, attributes: Iterable[str]) -> None:
    """Note tensors of a layer that every client builds for itself, and that no model stores."""
    setattr(layer, _CONSTANTS, {*attributes, *vars(layer).get(_CONSTANTS, ())})


def constant_tensors(model: nn.Module) -> set[str]:
    """Return the names of the tensors that are marked as constant."""
    return {
        f"{name}.{attribute}".lstrip(".")
        for name, layer in model.named_modules(remove_duplicate=False)
        for attribute in vars(layer).get(_CONSTANTS, ())
    }


def frozen_tensors(model: nn.Module) -> set[str]:
    """Return the names of the parameters that the model's author has frozen."""
    parameters = model.named_parameters(remove_duplicate=False)
    return {name for name, parameter in parameters if not parameter.requires_grad}


def batchnorm_tensors(model: nn.Module) -> set[str]:
    """Return the names of all BatchNorm parameters and buffers."""
    return {
        f"{name}.{attribute}"
        for name, layer in model.named_modules()
        if isinstance(layer, nn.modules.batchnorm._BatchNorm)
        for attribute in layer.state_dict()
    }


def with_features(model: nn.Module, x: Tensor) -> tuple[Tensor, Tensor]:
    """Return the model's outputs and its penultimate features, from one forward pass."""
    seen: list[Tensor] = []
    head = model.get_submodule(head_name(model))
    with head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        outputs = model(x)
    # A model may have squeezed a single row, or been given it twice.
    return outputs, torch.atleast_2d(seen[-1])[:1] if len(x) == 1 else seen[-1]


def call_with(model: nn.Module, parameters: Mapping[str, Tensor], x: Tensor) -> Tensor:
    """Return the model's outputs, with other tensors in place of some of its parameters."""
    given = {id(model.get_parameter(name)): tensor for name, tensor in parameters.items()}
    # Torch's own tying swaps twice in a layer that is listed twice, and never swaps back.
    places = {
        f"{name}.{attribute}".lstrip("."): given[id(parameter)]
        for name, layer in model.named_modules()
        for attribute, parameter in layer._parameters.items()
        if id(parameter) in given
    }
    return functional_call(model, places, x, tie_weights=False)


def example_inputs(schema: Schema) -> Tensor:
    """Make two rows of the kind that a model gets."""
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
                f"model.freeze needs a model whose last step is its head ({name}). Remove what "
                "follows that layer, name another with model.head, or leave model.freeze out."
            )

    @property
    def trained(self) -> nn.Module:
        """The layers from the features to the outputs."""
        return nn.Sequential(
            OrderedDict(part for part in self.named_children() if part[0] != "body")
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.body(x))
