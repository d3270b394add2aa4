"""Images as a model's input."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from sarto_core.config.fields import Count, Positive, Section
from sarto_core.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor


class ImageInputs(Section):
    """Stored as bytes, height × width × channels. A model gets `(pixel − mean) / std`."""

    kind: Literal["image"] = "image"
    height: Count
    width: Count
    channels: Count
    mean: float
    std: Positive
    fit: Literal["exact", "crop", "pad", "stretch"] = "exact"
    """How an image file of another size is brought to this one. `exact` refuses it."""
    bits: Annotated[int, Field(ge=8, le=16)] = 16

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.channels, self.height, self.width)

    def prepare(self, x: "Tensor") -> "Tensor":
        # Permuting leaves the memory channels-last, which is what fast convolutions want.
        return ((x.float() - self.mean) / self.std).permute(0, 3, 1, 2)

    def encode(self, data: Any) -> np.ndarray:
        """New images, with the pixel values that the data set itself has."""
        stored = (self.height, self.width, self.channels)
        layouts = {stored, (int(np.prod(stored)),), stored[:2] if self.channels == 1 else stored}
        if hasattr(data, "getbands") or isinstance(data, list | tuple):
            data = [self._pixels(own) for own in ([data] if hasattr(data, "getbands") else data)]
        try:
            images = np.asarray(data, dtype=np.float32)
        except (TypeError, ValueError) as error:
            raise UserError(f"This model takes an array of images: {error}.") from error
        if images.shape[1:] not in layouts:
            raise UserError(
                f"This model takes images as an array of shape (rows, {self.height}, {self.width}, "
                f"{self.channels}), and got {images.shape}. Reshape or resize them."
            )
        return images.reshape(-1, *stored)

    def _pixels(self, image: Any) -> Any:
        """A PIL image is read as its file would be."""
        if not hasattr(image, "getbands"):
            return image
        from sarto_core.data.image_files.pixels import BadImage, read_pixels

        try:
            return read_pixels(image, self.height, self.width, self.channels, self.fit, self.bits)
        except BadImage as error:
            raise UserError(f"An image {error}.") from error
