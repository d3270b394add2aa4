"""Image files as a pool. Each is decoded once, when it is first needed, into the cache."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sarto_core.config import Config
from sarto_core.config.user_data import ImagesData
from sarto_core.data.cache import cache_entry, writing_to
from sarto_core.data.images.folders import Listing, list_folders
from sarto_core.data.images.pixels import BadImage, read_pixels
from sarto_core.data.inputs import ImageInputs
from sarto_core.data.pipeline.position_split import TEST
from sarto_core.data.samples.labels import merge_labels
from sarto_core.data.samples.pool import Pool, RowFile, mark_of
from sarto_core.data.samples.source import PoolSource
from sarto_core.errors import UserError
from sarto_core.names import name_some, printable

log = logging.getLogger("sarto")
_MEAN, _STD = 120, 64
"""Of a photograph's pixel, roughly. Fixed, so that no statistic of a client's images is needed."""
_AT_ONCE = 1024
_THREADS = 4
_NEARLY_BLACK = 16
_MANIFEST_KEYS = ("path_column", "target", "client_column", "encoding", "sheet")


def decode(file: str | Path, inputs: ImageInputs) -> np.ndarray:
    """Read an image file as a model's stored input, or raise `UserError`."""
    try:
        return read_pixels(
            file, inputs.height, inputs.width, inputs.channels, inputs.fit, inputs.bits
        )
    except BadImage as error:
        raise UserError(printable(f"{file} {error}.")) from error


@dataclass(frozen=True)
class _Cached:
    """A row whose mark is 0 is not decoded yet. Processes that race write the same bytes."""

    files: list[str]
    inputs: ImageInputs
    folder: Path
    pixels: RowFile
    done: RowFile
    rowwise: bool = False
    """An image that cannot be read is black, and the log says so."""

    def read(self, numbers: np.ndarray) -> np.ndarray:
        self.marks(numbers)
        return self.pixels.read(numbers)

    def marks(self, numbers: np.ndarray) -> np.ndarray:
        marks = self.done.read(numbers)
        waiting, broken = np.flatnonzero(marks == 0), list[UserError]()
        for first in range(0, len(waiting), _AT_ONCE):
            places = waiting[first : first + _AT_ONCE]
            with writing_to(self.folder), ThreadPoolExecutor(_THREADS) as threads:
                made = list(threads.map(self._store, numbers[places].tolist()))
                self.pixels.flush()  # before the marks say that the pixels are there
                for place, mark in zip(places, made, strict=True):
                    if isinstance(mark, UserError):
                        broken.append(mark)
                    else:
                        marks[place] = mark
                        self.done.write(int(numbers[place]), marks[place])
            if broken:
                others = [self.files[numbers[place]] for place in places if not marks[place]][1:]
                more = f" These cannot be used either: {name_some(others)}." if others else ""
                raise UserError(f"{broken[0]}{more}") from broken[0]
        return marks

    def _store(self, number: int) -> int | UserError:
        try:
            image = decode(self.files[number], self.inputs)
        except UserError as error:
            if not self.rowwise:
                return error
            log.warning("%s It counts as a black image.", error)
            image = np.zeros(
                (self.inputs.height, self.inputs.width, self.inputs.channels), np.uint8
            )
        self.pixels.write(number, image)
        return mark_of(image)


class ImageSource(PoolSource):
    """A user's image files, in folders or listed by manifests."""

    def __init__(self, config: Config, site: str | None = None) -> None:
        data = config.data
        assert isinstance(data, ImagesData)
        if data.path is None:
            raise UserError("data.path needs a value: a folder of images, or a manifest.")
        in_folders, rowwise = Path(data.path).is_dir(), site is not None and config.private
        if in_folders:
            listing = _from_folders(data, site, rowwise=rowwise)
        else:
            listing = _from_manifests(data, config, rowwise=rowwise)
        if config.split.group_column and listing.groups is None:
            raise UserError(
                f"split.group={config.split.group}: these folders have no level for groups. Put each "
                "image in CLIENT/CLASS/GROUP/, or list the images in a manifest."
            )
        y, classes = merge_labels(listing.labels, data, rowwise=rowwise)
        if listing.groups is not None and listing.row_splits is not None and not rowwise:
            _refuse_straddling(listing.groups, listing.row_splits)
        height, width, channels = shape = data.size[0], data.size[-1], 3 if data.colour else 1
        inputs = ImageInputs(
            height=height,
            width=width,
            channels=channels,
            mean=_MEAN,
            std=_STD,
            fit=data.fit,
            bits=data.bits,
        )
        with cache_entry(
            "images", f"{data.path} {inputs!r}" + " rowwise" * rowwise, listing.files
        ) as folder:
            pixels, done = (
                RowFile(folder / "rows", shape, "u1"),
                RowFile(folder / "marks", (), "u8"),
            )
        pool = Pool(
            inputs,
            _Cached(listing.files, inputs, folder, pixels, done, rowwise),
            y,
            classes,
            listing.owners,
            listing.groups,
            listing.dates,
            listing.row_splits,
            by_class=in_folders and listing.groups is None,
            warnings=listing.warnings,
        )
        super().__init__(config, pool, site)

    def _warnings(self, client: str, train: np.ndarray, test: np.ndarray) -> list[str]:
        found, x = super()._warnings(client, train, test), self._pool.x
        if copies := np.isin(x.marks(test), x.marks(train)).sum():
            found.append(
                f"{client} has test images that are copies of training images ({copies:,}), which "
                "flatters its scores. Remove them, or put them in one group."
            )
        if len(train) and x.read(train[:: len(train) // 16 + 1]).max() <= _NEARLY_BLACK:
            found.append(
                f"The images of {client} are nearly black. If they use 10 or 12 of their 16 bits, "
                "say so in data.bits."
            )
        return found


def _from_folders(data: ImagesData, site: str | None, *, rowwise: bool) -> Listing:
    if given := [key for key in _MANIFEST_KEYS if getattr(data, key) and not site]:
        raise UserError(
            f"data.{given[0]} is for a manifest, and data.path is a folder. Name the manifest in "
            "data.path, or leave it out."
        )
    layout = data.layout.removeprefix("client/") if site else data.layout
    return list_folders(Path(str(data.path)), layout, one_client=site is not None, rowwise=rowwise)


def _from_manifests(data: ImagesData, config: Config, *, rowwise: bool) -> Listing:
    from sarto_core.data.images.manifest import Manifest, join_listings
    from sarto_core.data.tables.reading.files import find_files, name_clients

    if data.layout != "auto" and config.engine.name != "deployment":
        raise UserError("data.layout is for folders, and data.path is not one. Leave it out.")
    try:
        files = name_clients(find_files(str(data.path)))
    except UserError as error:
        if "no table" not in str(error):
            raise
        raise UserError(
            f"data.path: there is nothing at {data.path}. Name a folder of images, or a manifest."
        ) from error
    listings = [
        Manifest(file, data, rowwise=rowwise).listing(config.split) for file in files.values()
    ]
    return listings[0] if len(listings) == 1 else join_listings(listings, list(files))


def _refuse_straddling(groups: np.ndarray, row_splits: np.ndarray) -> None:
    if len(both := np.intersect1d(groups[row_splits == TEST], groups[row_splits != TEST])):
        raise UserError(
            f"The split that the images come with has {name_some(both)} both in test and outside "
            "it. Put each group on one side, or remove the split and sarto will make one."
        )
