"""The settings of `compression`."""

from typing import Annotated, Literal

from pydantic import Field

from sarto_core.config.fields import StrictModel


class NoCompression(StrictModel):
    """The choice `compression=none`."""

    name: Literal["none"] = "none"


class Quantize(StrictModel):
    """The settings of `compression=quantize`."""

    name: Literal["quantize"] = "quantize"
    bits: Annotated[int, Field(ge=1, le=8)]
    """The bits of each number."""


class TopK(StrictModel):
    """The settings of `compression=topk`."""

    name: Literal["topk"]
    share: Annotated[float, Field(gt=0, le=0.5)]
    """The share of the numbers that is sent."""


Compression = Annotated[NoCompression | Quantize | TopK, Field(discriminator="name")]
