"""Settings of the models."""

from typing import Annotated, Literal

from pydantic import Field

from sarto_core.config.fields import Count, Items, Location, Reference, StrictModel


class AnyModel(StrictModel):
    """The settings that every model has."""

    weights: Location | None = None
    freeze: bool = False
    head: str | None = None
    local_batchnorm: bool = False
    width: Annotated[float, Field(ge=0.001, le=1)] = 1.0


class FixedModel(AnyModel):
    """A built-in model with no settings of its own."""

    name: Literal["linear", "cnn", "cnn_bn", "resnet18", "text"]


class Mlp(AnyModel):
    """The settings of `model=mlp`."""

    name: Literal["mlp"]
    hidden: Items[Count]


class Lstm(AnyModel):
    """The settings of `model=lstm`."""

    name: Literal["lstm"]
    embedding: Count
    hidden: Count
    layers: Count


class Timm(AnyModel):
    """The settings of `model=timm`."""

    name: Literal["timm"]
    # Only timm's own names: "hf-hub:" and "local-dir:" would name any repository or folder.
    backbone: Annotated[str, Field(pattern=r"^[\w.-]+$")]
    pretrained: bool = True
    size: Count | Literal["auto"] = "auto"


class CustomModel(AnyModel):
    """The settings of `model=custom`."""

    name: Literal["custom"]
    factory: Reference


Model = Annotated[FixedModel | Mlp | Lstm | Timm | CustomModel, Field(discriminator="name")]
