"""Settings of the models."""

from typing import Annotated, Literal

from pydantic import Field

from sarto_core.config.fields import Count, Items, Section


class FixedModel(Section):
    name: Literal["linear", "cnn", "cnn_bn", "resnet18"]


class Mlp(Section):
    name: Literal["mlp"]
    hidden: Items[Count]


Model = Annotated[FixedModel | Mlp, Field(discriminator="name")]
