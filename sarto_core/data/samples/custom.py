"""`data=custom`: the datasets that a user's function returns, or that `sarto.run` was given."""

import inspect
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sarto_core.config.user_data import CustomData
from sarto_core.data.samples.pool import SPLITS_BY_NAME, Pool
from sarto_core.data.samples.storing import NO_SPLIT, Sample, is_stored, open_samples, store_samples
from sarto_core.errors import UserError
from sarto_core.names import printable
from sarto_core.seeds import seeded
from sarto_core.user_code import resolve

_FORMS = "a torch dataset of (input, label) pairs, or a pair of arrays (x, y)"


def custom_pool(data: CustomData, site: str | None = None, *, rowwise: bool = False) -> Pool:
    """Open the samples that a user's factory returns, or that `sarto.run` staged."""
    if data.factory is None:
        if data.path is None or not is_stored(Path(data.path)):
            raise UserError(
                "data.factory needs a value: the function that returns the datasets, as "
                "data.factory=file.py:function or package.module:function."
            )
        return open_samples(Path(data.path), data, rowwise=rowwise)
    # A random split or transform must give every process, and a later resume, the same rows.
    with tempfile.TemporaryDirectory(prefix="sarto-") as folder, seeded():
        given = _call(data.factory, data.path)
        if site and isinstance(given, Mapping) and not _is_split(given):
            if site not in (named := {str(name): dataset for name, dataset in given.items()}):
                raise UserError(f"data.factory returns no client {site}. Return one dataset.")
            given = named[site]
        store_samples(samples_of(given), data, Path(folder), "TMPDIR", rowwise=rowwise)
        return open_samples(Path(folder), data, rowwise=rowwise)


def samples_of(given: Any) -> Iterator[Sample]:
    """Yield the samples of one dataset, or of a mapping of client names to datasets."""
    if not isinstance(given, Mapping) or _is_split(given):
        yield from _of_client(given, "", "The dataset")
        return
    if len({str(name).strip() for name in given} - {""}) < len(given):
        raise UserError("Each client needs a name of its own, and none may be empty. Rename them.")
    for name, dataset in given.items():
        yield from _of_client(dataset, str(name), f"Client {name}")


def _call(reference: str, path: str | None) -> Any:
    factory, arguments = resolve(reference, "data.factory"), [path] if path else []
    try:
        inspect.signature(factory).bind(*arguments)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"data.factory={reference} must be a function that takes data.path if that is set, "
            f"and else no argument ({error})."
        ) from error
    with _users_code(f"data.factory={reference}"):
        return factory(*arguments)


def _is_split(given: Mapping) -> bool:
    return bool(given) and all(name in SPLITS_BY_NAME for name in given)


def _of_client(given: Any, owner: str, title: str) -> Iterator[Sample]:
    split = isinstance(given, Mapping) and _is_split(given)
    count = 0
    for part, dataset in given.items() if split else [("", given)]:
        where = f"{title}, {part}" if part else title
        with _users_code(where):
            for number, item in enumerate(_items(dataset, where)):
                if not isinstance(item, tuple | list) or len(item) != 2:
                    raise UserError(
                        printable(f"{where}, item {number} is not a pair. Give {_FORMS}.")
                    )
                count += 1
                side = SPLITS_BY_NAME.get(part, NO_SPLIT)
                yield Sample(item[0], item[1], owner, side, f"{where}, item {number}")
    if not count:
        raise UserError(printable(f"{title} has no rows. Give it some, or leave it out."))


def _items(dataset: Any, where: str) -> Iterable[Any]:
    from torch.utils.data import DataLoader, IterableDataset

    if isinstance(dataset, tuple) and len(dataset) == 2:
        x, y = (item.to_numpy() if hasattr(item, "to_numpy") else item for item in dataset)
        if len(x) != len(y):
            raise UserError(
                f"{where} has {len(x):,} inputs and {len(y):,} labels. Make them equal."
            )
        return zip(x, y, strict=True)
    if isinstance(dataset, IterableDataset | Iterator):
        return dataset
    is_other = isinstance(dataset, str | Mapping | DataLoader) or hasattr(dataset, "to_numpy")
    if is_other or not (hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")):
        raise UserError(printable(f"{where} is a {type(dataset).__name__}. Give {_FORMS}."))
    return (dataset[number] for number in range(len(dataset)))


@contextmanager
def _users_code(where: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(printable(f"{where} raised {type(error).__name__}: {error}")) from error
