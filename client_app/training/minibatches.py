"""Minibatches, cut from whole tensors by a seeded permutation."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count, islice

import torch
from torch import Tensor

from sarto_core.devices import sent_to

# Rows are gathered, augmented and converted this many numbers at a time, not batch by batch.
_NUMBERS_AT_ONCE = 1 << 20


def batches_per_epoch(rows: int, batch_size: int) -> int:
    """Return how many batches cover the rows once."""
    return -(-rows // batch_size)


def minibatches(
    shape: Sequence[int],
    steps: int,
    batch_size: int,
    fetch: Callable[[Tensor], tuple[Tensor, Tensor]],
    random: torch.Generator,
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield `steps` shuffled batches, epoch after epoch. `fetch` gets rows by their numbers.

    An epoch's batches differ in size by at most one row: 33 rows at batch size 32 are 17 and 16.
    A last batch of one row would move the model as far as a full one, on one row's evidence.
    """
    per_epoch = batches_per_epoch(shape[0], batch_size)
    at_once = max(1, _NUMBERS_AT_ONCE // (batch_size * max(1, math.prod(shape[1:]))))
    epochs = (torch.randperm(shape[0], generator=random).tensor_split(per_epoch) for _ in count())
    remaining = islice(chain.from_iterable(epochs), steps)
    while batches := list(islice(remaining, at_once)):
        (x, y), sizes = fetch(torch.cat(batches)), [batch.numel() for batch in batches]
        yield from zip(x.split_with_sizes(sizes), y.split_with_sizes(sizes), strict=True)


def augment(images: Tensor, kind: str, random: torch.Generator) -> Tensor:
    """Shift each image by up to an eighth of its size; `shift_flip` also mirrors half of them.

    Images are rows × height × width × channels, and their edges are repeated.
    """
    rows, height, width, _ = images.shape

    def shifted(size: int) -> Tensor:
        reach = max(1, size // 8)
        offsets = torch.randint(-reach, reach + 1, (rows, 1), generator=random)
        return (torch.arange(size) + offsets).clamp(0, size - 1)

    down, across = shifted(height), shifted(width)
    if kind == "shift_flip":
        mirrored = torch.rand(rows, 1, generator=random) < 0.5
        across = torch.where(mirrored, across.flip(1), across)
    places = torch.arange(rows)[:, None, None], down[:, :, None], across[:, None, :]
    return images[tuple(sent_to(images.device, batch) for batch in places)]
