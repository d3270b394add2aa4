"""Settings of the models."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sarto_core.config.fields import Count, HubModel, Items, Location, Reference, StrictModel


class AnyModel(StrictModel):
    """The settings that every model has."""

    weights: Location | None = None
    """A `.safetensors` file, or a `state_dict` saved by torch, to start from."""
    freeze: bool = False
    """Only the head trains."""
    head: str | None = None
    """The head's first layer, by its name in `named_modules()`."""
    local_batchnorm: bool = False
    """Every BatchNorm layer stays at its client."""
    width: Annotated[float, Field(ge=0.001, le=1)] = 1.0
    """Cuts the model to this share of its units."""


class FixedModel(AnyModel):
    """A built-in model with no settings of its own."""

    name: Literal["linear", "cnn", "cnn_bn", "resnet18", "text"]


class Mlp(AnyModel):
    """The settings of `model=mlp`."""

    name: Literal["mlp"]
    hidden: Items[Count]
    """The units of each hidden layer."""


class Lstm(AnyModel):
    """The settings of `model=lstm`."""

    name: Literal["lstm"]
    embedding: Count
    """The numbers that stand for a token."""
    hidden: Count
    """The units of a layer."""
    layers: Count
    """The number of layers."""


class Adaptable(AnyModel):
    """The settings of a model that may come pretrained."""

    lora: Annotated[int, Field(ge=1, le=1024)] | None = None
    """The rank of its adapters."""

    @model_validator(mode="after")
    def _adapters_stand_alone(self) -> Self:
        others = {
            "freeze": self.freeze,
            "local_batchnorm": self.local_batchnorm,
            "width": self.width < 1,
        }
        if self.lora and (other := next((key for key, is_set in others.items() if is_set), None)):
            raise ValueError(
                f"model.lora does not work with model.{other}. Leave one of the two out."
            )
        return self


class Hf(Adaptable):
    """The settings of `model=hf`."""

    name: Literal["hf"]
    backbone: HubModel
    """The model's name or folder. `model.name` sets it too."""
    length: Annotated[int, Field(ge=4, le=16384)] = 128
    """The most tokens of a text."""
    size: Count | Literal["auto"] = "auto"
    """The side that images are resized to."""


class Timm(Adaptable):
    """The settings of `model=timm`."""

    name: Literal["timm"]
    # Only timm's own names: "hf-hub:" and "local-dir:" would name any repository or folder.
    backbone: Annotated[str, Field(pattern=r"^[\w.-]+$")]
    """timm's name of the model. `model.name` sets it too."""
    pretrained: bool = True
    """`false` starts from random weights."""
    size: Count | Literal["auto"] = "auto"
    """The side that images are resized to."""


class CustomModel(Adaptable):
    """The settings of `model=custom`."""

    name: Literal["custom"]
    factory: Reference
    """The function that builds the model."""


Model = Annotated[FixedModel | Mlp | Lstm | Timm | Hf | CustomModel, Field(discriminator="name")]
