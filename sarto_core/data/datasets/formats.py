"""Readers of the formats in which image data sets are published. None unpickles anything."""

import gzip
import io
import json
import tarfile
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Decoded:
    """A data set's training rows, then its test rows."""

    images: np.ndarray
    """Bytes, as rows × height × width × channels."""
    labels: np.ndarray
    classes: list[str]
    owners: np.ndarray | None = None


def read_digits(_: Sequence[Path]) -> Decoded:
    """Read the digits that ship with scikit-learn."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return Decoded(digits.images.astype(np.uint8)[..., None], digits.target, list("0123456789"))


def read_idx(files: Sequence[Path], classes: Sequence[str]) -> Decoded:
    """Read MNIST's format: the training images and labels, then the test images and labels."""
    arrays = [_idx_array(file) for file in files]
    images, labels = np.concatenate(arrays[::2]), np.concatenate(arrays[1::2])
    return Decoded(images[..., None], labels, list(classes))


def _idx_array(path: Path) -> np.ndarray:
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    if data[:3] != b"\0\0\x08":
        raise ValueError(f"{path.name} is not an IDX file of bytes")
    shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
    return np.frombuffer(data, np.uint8, offset=4 + 4 * data[3]).reshape(shape)


def read_cifar(files: Sequence[Path], label_bytes: int, names_file: str) -> Decoded:
    """Read CIFAR's binary archive: a record is its labels, the finest last, then three colour planes."""
    with tarfile.open(files[0]) as archive:
        members = {
            Path(member.name).name: content.read()
            for member in archive
            if (content := archive.extractfile(member))
        }
    batches = sorted((n for n in members if n.endswith(".bin")), key=lambda n: ("test" in n, n))
    data = np.frombuffer(b"".join(members[name] for name in batches), np.uint8)
    records = data.reshape(-1, label_bytes + 3 * 32 * 32)
    images = records[:, label_bytes:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Decoded(images, records[:, label_bytes - 1], members[names_file].decode().split())


def read_tiny_imagenet(files: Sequence[Path]) -> Decoded:
    """Read the published zip. Its test images have no labels, so its validation images follow."""
    root = "tiny-imagenet-200"
    with zipfile.ZipFile(files[0]) as archive:
        classes = sorted(archive.read(f"{root}/wnids.txt").decode().split())
        labelled = [
            (name, name.split("/")[2])
            for name in sorted(archive.namelist())
            if name.startswith(f"{root}/train/") and name.endswith(".JPEG")
        ]
        for line in archive.read(f"{root}/val/val_annotations.txt").decode().splitlines():
            name, label, *_ = line.split()
            labelled.append((f"{root}/val/images/{name}", label))
        images = _decode((archive.read(name) for name, _ in labelled), "RGB")
    return Decoded(images, np.searchsorted(classes, [label for _, label in labelled]), classes)


def read_parquet(
    files: Sequence[Path], image: str, label: str, mode: str, owner: str | None = None
) -> Decoded:
    """Read the Hugging Face layout: encoded images in a struct, and class names in the metadata."""
    import pyarrow
    import pyarrow.parquet

    columns = [image, label, *([owner] if owner else [])]
    table = pyarrow.concat_tables([pyarrow.parquet.read_table(f, columns=columns) for f in files])
    labels = table[label].to_numpy()
    try:
        features = json.loads(table.schema.metadata[b"huggingface"])["info"]["features"]
        classes = features[label]["names"]
    except (KeyError, TypeError):
        classes = [str(number) for number in range(labels.max() + 1)]
    encoded = (item.as_py() for chunk in table[image].chunks for item in chunk.field("bytes"))
    owners = table[owner].to_numpy().astype(str) if owner else None
    return Decoded(_decode(encoded, mode), labels, classes, owners)


def _decode(encoded: Iterable[bytes], mode: str) -> np.ndarray:
    from PIL import Image

    images = (Image.open(io.BytesIO(data)).convert(mode) for data in encoded)
    return np.stack([np.atleast_3d(np.asarray(image)) for image in images])
