"""The kinds of information that can leave a client. A site's rules are written in these terms."""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Any


class Kind(StrEnum):
    """What a part of a reply tells the server. A part may be of several kinds."""

    CONTROL = auto()
    """Nothing about the rows: a name, a version, the ε spent, a reason for declining."""
    KEYS = auto()
    """Public keys, signatures and shares for masked sums, which owe nothing to the rows."""
    DATA_FORMAT = auto()
    """The type and shape of the inputs and, for images and samples, the names of the classes."""
    ROW_COUNTS = auto()
    FINGERPRINT = auto()
    """A hash of all the rows, under a key that stays at the site."""
    SPLIT_POINTS = auto()
    """Where rows with keys are split, sealed under the sites' secret, and a mark of that secret."""
    COLUMN_NAMES = auto()
    """Their names and types, the values that many rows hold, and flags such as that for gaps."""
    COLUMN_STATISTICS = auto()
    OWN_DESCRIPTION = auto()
    """The client's own column of Table 1, and its survival curve."""
    LABEL_COUNTS = auto()
    """The counts or shares of classes, or anything from which they follow."""
    WARNINGS = auto()
    ERROR = auto()
    """Why there is no answer. It may name a file, a column or a row's number, and never a cell."""
    MODEL_UPDATE = auto()
    """Trained weights, gradients or BatchNorm statistics."""
    FEATURE_STATISTICS = auto()
    """Sums or means, over rows, of what a model makes of them."""
    ROW_KEYS = auto()
    """A keyed hash for each row."""
    ROW_OUTPUTS = auto()
    """An embedding or a prediction for each row."""
    SCORES = auto()
    """How well a model does."""
    DIAGNOSTICS = auto()
    """Training losses, divergence and the gaps between models: what steers a run."""
    MODEL_CHOICE = auto()
    MODEL_HASH = auto()
    OTHER = auto()
    """Whatever a method sends whose file declares nothing."""


@dataclass(frozen=True)
class Release:
    """One part of a reply: a header field, a group of tensors or a JSON value."""

    path: tuple[str, ...]
    """Its place in the reply. The first name is `header`, `tensors` or `values`."""
    data: Any
    kinds: frozenset[Kind]
    rows: int | None
    """How many rows it was computed from, if any: 1 where each entry stands for one row."""
    masked: bool = False
    """The server can read it only in a sum with other clients', or cannot read it at all."""
    noised: bool = False
    """It has the noise of differential privacy, whatever the algorithm's file says."""

    @property
    def in_header(self) -> bool:
        """Whether it is a field of the header."""
        return self.path[0] == "header"


MEANINGS: dict[str, str] = {
    Kind.CONTROL: "The site's name, sarto's version, and the state of the run",
    Kind.ERROR: "Why the site gave no answer, as listed below",
    Kind.KEYS: "Public keys and key shares, which owe nothing to the rows",
    Kind.DATA_FORMAT: "The type and shape of the data",
    Kind.ROW_COUNTS: "Numbers of rows",
    Kind.FINGERPRINT: "A keyed hash of the file, which shows only that it has changed",
    Kind.SPLIT_POINTS: "Where rows with keys are split, sealed",
    Kind.COLUMN_NAMES: "The columns' names and types, and their common values",
    Kind.COLUMN_STATISTICS: "Means, deviations or histograms of columns",
    Kind.OWN_DESCRIPTION: "This site's own means, quartiles, counts or survival curve",
    Kind.LABEL_COUNTS: "Numbers of rows in each class, or what they follow from",
    Kind.WARNINGS: "Warnings about the data",
    Kind.MODEL_UPDATE: "Model updates or gradients",
    Kind.FEATURE_STATISTICS: "Means of what a model makes of the rows",
    Kind.ROW_KEYS: "A keyed hash for each row",
    Kind.ROW_OUTPUTS: "A model's output for each row",
    Kind.SCORES: "Scores and losses",
    Kind.DIAGNOSTICS: "Figures that steer training",
    Kind.MODEL_CHOICE: "Which model the site has kept",
    Kind.MODEL_HASH: "A hash of a model",
    Kind.OTHER: "Parts of no declared kind",
}
"""Each kind, for someone who does not know the field."""
