"""Each public data set: where it is published, and the layouts in which a copy may lie."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import MappingProxyType

from sarto_core.data.datasets import formats
from sarto_core.data.datasets.download import Remote


@dataclass(frozen=True)
class Layout:
    """One way in which a data set's files may be laid out, and its reader."""

    patterns: tuple[str, ...]
    """File names to look for, in the order in which `read` takes them. All must be there."""
    read: Callable[[Sequence[Path]], formats.Decoded]


@dataclass(frozen=True)
class Benchmark:
    """A public data set."""

    remotes: tuple[Remote, ...]
    layouts: tuple[Layout, ...]
    """The first is that of the remote files."""
    mean: float
    std: float
    """Of a pixel, roughly. Fixed, so that no statistic of a client's rows is needed."""
    owner_column: str | None = None


_IDX_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_CLOTHES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"


def _idx(site: str, md5s: Sequence[str], classes: str, mean: float, std: float) -> Benchmark:
    read = partial(formats.read_idx, classes=classes.split(","))
    zipped = tuple(f"{name}.gz" for name in _IDX_FILES)
    remotes = tuple(Remote(f"{site}/{name}", md5) for name, md5 in zip(zipped, md5s, strict=True))
    return Benchmark(remotes, (Layout(zipped, read), Layout(_IDX_FILES, read)), mean, std)


def _colour(remote: Remote, archive: Callable, image: str, label: str, held_out: str) -> Benchmark:
    parquet = partial(formats.read_parquet, image=image, label=label, mode="RGB")
    layouts = (
        Layout((remote.name,), archive),
        Layout(("train-*.parquet", f"{held_out}-*.parquet"), parquet),
    )
    return Benchmark((remote,), layouts, mean=120, std=64)


BENCHMARKS = MappingProxyType(
    {
        "digits": Benchmark((), (Layout((), formats.read_digits),), mean=5, std=6),
        "mnist": _idx(
            "https://ossci-datasets.s3.amazonaws.com/mnist",
            (
                "f68b3c2dcbeaaa9fbdd348bbdeb94873",
                "d53e105ee54ea40749a09fcbcd1e9432",
                "9fb629c4189551a2d022fa330f9573f3",
                "ec29112dd5afa0611ce80d1b7f02629c",
            ),
            "0,1,2,3,4,5,6,7,8,9",
            mean=33,
            std=79,
        ),
        "fashion_mnist": _idx(
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
            (
                "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
                "25c81989df183df01b3e8a0aad5dffbe",
                "bef4ecab320f06d8554ea6380940ec79",
                "bb300cfdad3c16e7a12a480ee83cd310",
            ),
            _CLOTHES,
            mean=73,
            std=90,
        ),
        "cifar10": _colour(
            Remote(
                "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
                "c32a1d4ab5d03f1284b67883e8d87530",
            ),
            partial(formats.read_cifar, label_bytes=1, names_file="batches.meta.txt"),
            "img",
            "label",
            "test",
        ),
        "cifar100": _colour(
            Remote(
                "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
                "03b5dce01913d631647c71ecec9e9cb8",
            ),
            partial(formats.read_cifar, label_bytes=2, names_file="fine_label_names.txt"),
            "img",
            "fine_label",
            "test",
        ),
        "tiny_imagenet": _colour(
            Remote(
                "http://cs231n.stanford.edu/tiny-imagenet-200.zip",
                "90528d7ca1a48142e341f4ef8d21d0de",
            ),
            formats.read_tiny_imagenet,
            "image",
            "label",
            "valid",
        ),
        "femnist": Benchmark(
            (
                Remote(
                    "https://huggingface.co/datasets/flwrlabs/femnist/resolve/main/data/"
                    "train-00000-of-00001.parquet",
                    None,
                ),
            ),
            (
                Layout(
                    ("train-*.parquet",),
                    partial(
                        formats.read_parquet,
                        image="image",
                        label="character",
                        mode="L",
                        owner="writer_id",
                    ),
                ),
            ),
            mean=245,
            std=41,
            owner_column="writer_id",
        ),
    }
)
