"""From an image file, or a PIL image, to the pixels that a model takes.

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
    source: str | Path | Image.Image, height: int, width: int, channels: int, fit: str, bits: int
) -> np.ndarray:
    """Read an image as bytes, height × width × channels: upright, opaque and of the given size."""
    try:
        if isinstance(source, Image.Image):
            image = _eight_bits(ImageOps.exif_transpose(source), bits)
        else:
            with Path(source).open("rb") as file:
                image = _opened(file, str(source).lower())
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
    image = _sized(_opaque(image).convert("L" if channels == 1 else "RGB"), (width, height), fit)
    return np.array(image).reshape(height, width, channels)


def unit_pixels(image: Image.Image, channels: int | None = None) -> np.ndarray:
    """Return an image as numbers from 0 to 1, channels × height × width.

    A palette and CMYK become RGB, and other modes keep their bands. An image is brought to another
    number of `channels` only if it loses no colour by that.
    """
    if image.mode == "F" or image.mode.startswith("I"):
        planes = _deep_pixels(image)[None]
    else:
        plain = {"1": "L", "La": "LA", "RGBa": "RGBA", "RGBX": "RGB"}.get(image.mode, image.mode)
        image = image if plain == image.mode else image.convert(plain)
        wanted = channels or (3 if plain == "CMYK" else len(image.getbands()))
        if plain in ("P", "PA") or wanted != len(image.getbands()):
            image = image.convert("RGBA") if channels in (2, 4) else _opaque(image).convert("RGB")
        planes = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1) / np.float32(255)
    if channels is None or channels == len(planes) or not 1 <= channels <= 4:
        return planes
    colours, alpha = planes[:3], planes[3:] if len(planes) == 4 else np.ones_like(planes[:1])
    if channels < 3 and (colours != colours[0]).any():
        raise BadImage("it is in colour, and should be grey. Convert all images to one mode")
    colours = colours[:1] if channels < 3 else np.broadcast_to(colours, (3, *alpha.shape[1:]))
    return np.concatenate([colours, alpha])[:channels]


def _deep_pixels(image: Image.Image) -> np.ndarray:
    values = np.asarray(image).astype(np.float32)
    top = 1 if image.mode == "F" else 65535
    if top == 1 and values.max() > 1 and (values == values.round()).all():
        top = 255  # as `convert("F")` leaves a grey image
    if not ((values >= 0) & (values <= top)).all():
        raise BadImage(
            f"its pixels, of mode {image.mode}, are not all from 0 to {top}. "
            "Scale them, or give the image as an array"
        )
    return values / np.float32(top)


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))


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
