"""The clients' updates, as a matrix that is never made whole."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import torch


class Updates:
    """A row for each client, of `model − base`. A copy of it all would cost more than most rules."""

    def __init__(
        self, models: Sequence[Sequence[torch.Tensor]], base: Sequence[torch.Tensor]
    ) -> None:
        wide = any(tensor.dtype == torch.float64 for tensor in base)
        self.dtype = torch.float64 if wide else torch.float32

        def flat(tensor: torch.Tensor) -> np.ndarray:
            return (tensor if tensor.dtype is self.dtype else tensor.to(self.dtype)).numpy().ravel()

        self._base = [flat(tensor) for tensor in base]
        self._models = [[flat(tensor) for tensor in model] for model in models]

    @classmethod
    def of(cls, updates: "Matrix") -> Self:
        """Wrap a plain matrix, or return `updates` if it is wrapped already."""
        if isinstance(updates, cls):
            return updates
        assert isinstance(updates, torch.Tensor)
        return cls([[row] for row in updates], [torch.zeros_like(updates[0])])

    def __len__(self) -> int:
        return len(self._models)

    def spans(self, columns: int) -> list[tuple[int, slice]]:
        """List spans, each of which names a tensor and at most `columns` of its numbers."""
        return [
            (tensor, slice(first, first + columns))
            for tensor, base in enumerate(self._base)
            for first in range(0, len(base), columns)
        ]

    def block(self, span: tuple[int, slice], rows: Sequence[int] | None = None) -> np.ndarray:
        """Return the updates in one span. A difference that overflows becomes the largest finite number."""
        tensor, columns = span
        base, models = self._base[tensor][columns], self._models
        chosen = models if rows is None else [models[row] for row in rows]
        block = np.array([model[tensor][columns] for model in chosen])
        try:
            with np.errstate(over="raise"):
                block -= base
        except FloatingPointError:
            np.nan_to_num(block, copy=False)
        return block

    def blocks(self, columns: int, rows: Sequence[int] | None = None) -> Iterator[np.ndarray]:
        """Yield the matrix in blocks of at most `columns` columns."""
        return (self.block(span, rows) for span in self.spans(columns))


Matrix = Updates | torch.Tensor
