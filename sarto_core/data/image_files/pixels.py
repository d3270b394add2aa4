"""From an image file to the pixels that a model takes.

An export carries a copy of this file, so it imports nothing of sarto.
"""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

# Only these are tried: Pillow would hand some other formats to another program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000")
_CONVERT = "Convert it to PNG or JPEG"


class BadImage(ValueError):
    """The message goes on from the file's name, and ends with the fix."""


def read_pixels(
    path: str | Path, height: int, width: int, channels: int, fit: str, bits: int
) -> np.ndarray:
    """Bytes, as height × width × channels: upright, opaque and of the given size."""
    try:
        with Path(path).open("rb") as file:
            image = _opened(file, str(path).lower())
            image = _eight_bits(ImageOps.exif_transpose(image), bits)
    except BadImage:
        raise
    except UnidentifiedImageError as error:
        raise BadImage(f"is empty, or not an image that can be read. {_CONVERT}") from error
    except Image.DecompressionBombError as error:
        raise BadImage("has too many pixels. Shrink it, or cut it into tiles") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise BadImage(f"cannot be read ({cause}). Replace it, or leave it out") from error
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = _sized(image.convert("L" if channels == 1 else "RGB"), (width, height), fit)
    return np.array(image).reshape(height, width, channels)


def _opened(file: io.BufferedReader, name: str) -> Image.Image:
    if file.read(132)[128:] == b"DICM" or name.endswith((".dcm", ".dicom")):
        raise BadImage(f"is DICOM, which is not supported. {_CONVERT}")
    if name.endswith((".nii", ".nii.gz")):
        raise BadImage("is a NIfTI volume, which is not supported. Save its slices as PNG")
    image = Image.open(file, formats=_FORMATS)
    # A camera's JPEG may carry a preview as a second frame.
    if image.format != "MPO" and getattr(image, "n_frames", 1) > 1:
        raise BadImage("has several frames, which is not supported. Save each as an image")
    return image


def _eight_bits(image: Image.Image, bits: int) -> Image.Image:
    if image.mode != "F" and not image.mode.startswith("I"):
        return image
    values, top = np.asarray(image), 1 if image.mode == "F" else 2**bits - 1
    if not ((values >= 0) & (values <= top)).all():
        fix = "Raise data.bits" if image.mode != "F" and bits < 16 else "Scale it, and save as PNG"
        raise BadImage(f"has pixel values outside 0 to {top}. {fix}")
    return Image.fromarray(np.rint(values * np.float32(255 / top)).astype(np.uint8))


def _sized(image: Image.Image, size: tuple[int, int], fit: str) -> Image.Image:
    if image.size == size:
        return image
    if fit == "exact":
        raise BadImage(
            f"is {image.width}x{image.height} pixels, and this model takes {size[0]}x{size[1]}. "
            "Resize it"
        )
    smooth = Image.Resampling.BILINEAR
    if fit == "crop":
        return ImageOps.fit(image, size, smooth)
    if fit == "pad":
        scale = min(size[0] / image.width, size[1] / image.height)
        inner = (max(1, round(image.width * scale)), max(1, round(image.height * scale)))
        padded = Image.new(image.mode, size)
        corner = ((size[0] - inner[0]) // 2, (size[1] - inner[1]) // 2)
        padded.paste(image.resize(inner, smooth), corner)
        return padded
    return image.resize(size, smooth)
