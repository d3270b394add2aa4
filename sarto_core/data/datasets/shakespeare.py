"""Shakespeare's plays: from a window of a role's lines, the next character."""

import string
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import Natural, ShakespeareData
from sarto_core.data.datasets.catalogue import Benchmark, Layout
from sarto_core.data.datasets.download import Remote
from sarto_core.data.datasets.formats import Decoded
from sarto_core.data.datasets.loading import load_pool
from sarto_core.data.datasets.source import PublishedSource
from sarto_core.data.inputs import TextInputs
from sarto_core.data.pipeline.partitions import sample_clients
from sarto_core.data.samples.pool import Pool
from sarto_core.data.tokenisation import number_characters
from sarto_core.errors import UserError

ALPHABET = " " + string.ascii_letters + string.digits + "!\"&'(),-.:;?[]"
_FEWEST_CHARACTERS = 2000
"""A role with fewer has too few windows to hold some out."""


def read_speeches(files: Sequence[Path]) -> Decoded:
    """Read a table with a row for each speech, in order, with `character_id` and `text`."""
    import pandas as pd

    speeches = pd.read_parquet(files[0], columns=["character_id", "text"]).dropna()
    return _by_character(speeches.groupby("character_id")["text"].agg(" ".join).to_dict())


def read_windows(files: Sequence[Path]) -> Decoded:
    """Read LEAF's rows, in order: `character_id`, a window `x`, and the next character `y`."""
    import pandas as pd

    texts: dict[str, list[str]] = {}
    columns = ["character_id", "x", "y"]
    with pd.read_csv(
        files[0], usecols=columns, dtype=str, na_filter=False, chunksize=1 << 17
    ) as parts:
        for part in parts:
            for role, windows in part.groupby("character_id"):
                texts.setdefault(str(role), [windows["x"].iloc[0]]).append("".join(windows["y"]))
    return _by_character({role: "".join(texts[role]) for role in sorted(texts)})


def _by_character(texts: Mapping) -> Decoded:
    """A row for each character, which holds its token. Its label is the role that speaks it."""
    lines = [" ".join(text.split()) for text in texts.values()]
    tokens = number_characters(whole := "".join(lines), len(whole), ALPHABET).astype(np.uint8)
    return Decoded(tokens, np.repeat(np.arange(len(lines)), list(map(len, lines))), list(texts))


PLAYS = Benchmark(
    (
        Remote(
            "https://huggingface.co/datasets/flwrlabs/shakespeare/resolve/main/shakespeare.csv",
            None,
        ),
    ),
    (Layout(("shakespeare.csv",), read_windows), Layout(("speeches.parquet",), read_speeches)),
    mean=0,
    std=1,
)


@dataclass(frozen=True)
class _Windows:
    tokens: np.ndarray
    targets: np.ndarray
    """For each row, where its next character lies."""
    length: int

    def read(self, numbers: np.ndarray) -> np.ndarray:
        return self.tokens[self.targets[numbers, None] + np.arange(-self.length, 0)].astype(
            np.int32
        )

    def marks(self, numbers: np.ndarray) -> np.ndarray:
        return self.targets[numbers]


class ShakespeareSource(PublishedSource):
    """The plays, with a client for each role."""

    def __init__(self, config: Config, data: ShakespeareData) -> None:
        if not isinstance(config.partition, Natural) or config.split.by != "order":
            raise UserError(
                "data=shakespeare needs partition=natural and split.by=order: its windows overlap, "
                "so any other way would train on the text of test rows. Leave both out."
            )
        plays, checksum = load_pool(data.name, PLAYS, data.path)
        lengths = np.bincount(plays.labels, minlength=len(plays.classes))
        spans = {
            role: np.arange(end - length + data.window, end, data.stride)
            for role, length, end in zip(plays.classes, lengths, lengths.cumsum(), strict=True)
            if length >= _FEWEST_CHARACTERS
        }
        if not (roles := sample_clients(list(spans), config.partition.clients, config.seed)):
            raise UserError(
                f"data.path: no role has {_FEWEST_CHARACTERS:,} characters. Check the file."
            )
        targets = np.concatenate([spans[role] for role in roles])
        owners = np.repeat(np.array(roles, dtype=object), [len(spans[role]) for role in roles])
        inputs = TextInputs(length=data.window, vocabulary=len(ALPHABET) + 1, alphabet=ALPHABET)
        self._windows = _Windows(plays.images, targets, data.window)
        y = plays.images[targets].astype(np.int64) - 1
        super().__init__(config, Pool(inputs, self._windows, y, list(ALPHABET), owners), checksum)

    def row_numbers(self, client: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each split's rows, without windows that reach back into an earlier split's text."""
        train, val, test = super().row_numbers(client)
        return train, self._clear_of(train, val), self._clear_of(np.append(train, val), test)

    def _clear_of(self, earlier: np.ndarray, rows: np.ndarray) -> np.ndarray:
        targets = self._windows.targets
        return rows[targets[rows] - self._windows.length > targets[earlier].max(initial=-1)]
