"""Settings that say which rows there are, whose they are, and which are held out."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from sarto_core.config.fields import (
    Count,
    HubModel,
    Items,
    Location,
    Positive,
    Share,
    StrictModel,
    TaskSetting,
    as_list,
    list_text,
)
from sarto_core.config.mapping import DataMapping, read_mapping
from sarto_core.config.tables import CellStyle, DeclaredSchema, read_declared
from sarto_core.config.user_data import CustomData, ImagesData, LeafData
from sarto_core.data.normalisation import column_key
from sarto_core.tasks import takes_numbers

_POSIX_LAST_YEAR = 2068
NO_GROUP = "none"
NO_TARGET = "(none)"
"""The target of a table that is only described."""
MOST_TARGETS = 200
_TASK_OF = {"event": "survival", "horizon": "survival", "exposure": "count", "family": "count"}
_SEVERAL = "multilabel"
USUAL_FOLDS, MOST_FOLDS = 5, 20


class BenchmarkData(StrictModel):
    """The settings of a public image data set."""

    name: Literal[
        "digits", "mnist", "fashion_mnist", "cifar10", "cifar100", "tiny_imagenet", "femnist"
    ]
    path: Location | None = None
    """A file or folder with a local copy. Without it, the data set is downloaded once."""
    limit: Count | None = None
    """Keeps a seeded sample of that many rows, over all clients."""


class ShakespeareData(BenchmarkData):
    """The settings of `data=shakespeare`."""

    name: Literal["shakespeare"]  # type: ignore[assignment]
    window: Annotated[int, Field(ge=1, le=500)]
    """The characters of a row."""
    stride: Count
    """The characters from one row's start to the next."""


class LinearViews(BenchmarkData):
    """The settings of `data=cordial_linear`. Its clients all see the same `limit` rows."""

    name: Literal["cordial_linear"]  # type: ignore[assignment]
    limit: Annotated[int, Field(ge=1, le=1_000_000)]
    """The number of rows."""
    inputs: Annotated[int, Field(ge=1, le=100)]
    """A client's number of inputs."""
    outputs: Annotated[int, Field(ge=1, le=100)]
    """A client's number of targets."""
    noise: Annotated[float, Field(ge=0, le=1000)]
    """The scale of the targets' noise."""
    distribution: Literal["gaussian", "laplacian"]
    """What the made-up numbers are drawn from."""
    central: bool = False
    """Each client gets the inputs of all."""


class DigitViews(BenchmarkData):
    """The settings of `data=pairwise10`."""

    name: Literal["pairwise10"]  # type: ignore[assignment]
    limit: Annotated[int, Field(ge=1, le=1_000_000)]
    """The number of rows."""
    pool: Annotated[int, Field(ge=1, le=5000)]
    """The images of each digit that training rows draw on."""
    central: bool = False
    """Each client gets the inputs of all."""


class CommonCause(DigitViews):
    """The settings of `data=common_cause`."""

    name: Literal["common_cause"]  # type: ignore[assignment]
    agreement: Annotated[float, Field(ge=0, le=1)]
    """The probability that a client's digit is the common one."""


class TableData(StrictModel):
    """The settings of `data=table`. `path` and `target` are required only when it is opened."""

    # pydantic keeps the attribute `schema` for itself.
    model_config = ConfigDict(serialize_by_alias=True)
    name: Literal["table"] = "table"
    path: Location | None = None
    """A file, folder or pattern.

    Each file is a client, named without its extension, or after its folder if all files have one
    name.
    """
    limit: Count | None = None
    """Keeps a seeded sample of that many rows, over all clients."""
    target: str | None = None
    """The column to predict, or a list of yes-or-no columns.

    Rows without it are left out, and counted in a warning.
    """
    event: str | None = None
    """For survival: the column that says whether the time in `target` ended in the event."""
    horizon: Positive | None = None
    """For survival: the time at which risks are scored."""
    exposure: str | None = None
    """For counts: the column of what each is taken over."""
    family: Literal["poisson", "negative_binomial"] | None = None
    """For counts: their distribution."""
    client_column: str | None = None
    """The column that names each row's client, in place of a file for each."""
    key: Items[str] | None = None
    """For Cordial learning: the columns that say which rows of different clients are the same."""
    task: TaskSetting = "auto"
    """`classification`, `regression`, `survival`, `count` or `multilabel`.

    `auto` takes words, two values, or up to 20 whole numbers as classes, and other numbers as a
    quantity.
    """
    positive: Items[str] | None = None
    """Target values that form the positive class, as in `1,2,3,4`. All others are negative."""
    ignore: Items[str] | None = None
    """Columns to leave out."""
    numbers: Items[str] | None = None
    """Columns that must be read as numbers."""
    categories: Items[str] | None = None
    """Columns that are categories, such as numbers that are codes."""
    text: Items[str] | None = None
    """Columns of free text to learn from."""
    embed: HubModel | None = None
    """A sentence encoder for them, by its name or folder."""
    known: Items[str] | None = None
    """Columns that foretell the target, and are known before it."""
    mapping: Annotated[DataMapping | None, BeforeValidator(read_mapping)] = None
    """A file that brings clients' columns into line."""
    columns: Items[str] | None = None
    """Names, in order, for files with no header."""
    missing: Items[str] | None = None
    """Further cells that count as missing, such as `-999`."""
    decimal: Literal["auto", "point", "comma"] = "auto"
    """Settles numbers that have two readings, such as `1.234`."""
    dates: Literal["auto", "day_first", "month_first"] = "auto"
    """Settles dates that have two readings, such as `01/02/2024`."""
    encoding: str | None = None
    """A text encoding, such as `cp1251`."""
    sheet: str | None = None
    """The sheet of a workbook."""
    reader: Annotated[int, Field(ge=1, le=2)] = 2
    """The version of the rules by which cells are read. A stored run keeps its own."""
    declared: Annotated[DeclaredSchema | None, BeforeValidator(read_declared)] = Field(
        default=None, alias="schema"
    )
    """A file that declares the encoding, so that clients need not describe their columns."""

    @property
    def style(self) -> CellStyle:
        """What the settings say of how cells are written."""
        last_year = _POSIX_LAST_YEAR if self.reader == 1 else None
        return CellStyle(decimal=self.decimal, dates=self.dates, last_year=last_year)

    @property
    def stated_task(self) -> str:
        """The task that the settings or the declared schema name, or `auto`."""
        return self.declared.task if self.declared else self.task

    @property
    def labels(self) -> list[str]:
        """The targets, if there are several."""
        return as_list(self.target) if self.target and self.stated_task == _SEVERAL else []

    @property
    def target_columns(self) -> list[str]:
        """All the columns that the target is read from."""
        return self.labels or [name for name in (self.target, self.event, self.exposure) if name]

    @property
    def typed_columns(self) -> list[str]:
        """Those whose type the user has given."""
        return [*(self.numbers or ()), *(self.categories or ()), *(self.text or ())]

    @property
    def text_keys(self) -> set[str]:
        """The keys of the columns that `text` or the declared schema gives as free text."""
        declared = self.declared.features if self.declared else {}
        names = [name for name, feature in declared.items() if feature.type == "text"]
        return set(map(column_key, [*names, *(self.text or ())]))

    @property
    def positive_classes(self) -> list[str] | None:
        """`positive`, unless it is about the event."""
        return None if self.event else self.positive

    def without_target(self, labels: list[str]) -> Self:
        """Return the settings for a table whose `labels` are elsewhere. It ignores any copy of them."""
        ignore = [*(self.ignore or ()), *labels] or None
        changes = {"target": NO_TARGET, "task": "auto", "positive": None, "ignore": ignore}
        return self.model_copy(update=changes)

    @model_validator(mode="before")
    @classmethod
    def _implied_task(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        target, task = fields.get("target"), fields.get("task", "auto")
        listed = isinstance(target, list | tuple)
        if task == "auto" and (listed or re.fullmatch(r"\[.+,.+\]", str(target))):
            task = _SEVERAL
        elif task == "auto":
            task = next((task for key, task in _TASK_OF.items() if fields.get(key)), task)
        if target and task == _SEVERAL:
            target = list_text(as_list(target))
        elif listed:
            raise ValueError(
                f"data.task={task} takes one target. For several, leave data.task out."
            )
        return fields | {"target": target, "task": task}

    @model_validator(mode="after")
    def _target_fits_the_task(self) -> Self:
        task, columns = self.stated_task, self.target_columns
        for key, needed in _TASK_OF.items():
            if getattr(self, key) and task != needed:
                raise ValueError(f"data.{key} is for data.task={needed}. Leave one of the two out.")
        if task == _TASK_OF["event"] and not self.event:
            raise ValueError(
                "data.task=survival needs data.event: the column that says whether the time in "
                "data.target ended in the event."
            )
        if len(set(map(column_key, columns))) < len(columns) or "" in columns:
            raise ValueError(
                f"The target is read from {', '.join(columns)}. Name each column once."
            )
        if len(columns) > MOST_TARGETS:
            raise ValueError(f"data.target takes at most {MOST_TARGETS} columns. Name fewer.")
        return self

    @model_validator(mode="after")
    def _one_task(self) -> Self:
        declared = self.declared
        if declared and self.task not in ("auto", declared.task):
            raise ValueError(f"data.task={self.task}, but data.schema says {declared.task}.")
        if self.positive_classes and takes_numbers(task := self.stated_task):
            raise ValueError(f"data.positive makes two classes. Leave it out for {task}.")
        if self.positive and declared and len(declared.classes) > 2:
            raise ValueError("data.positive makes two classes. List only two in data.schema.")
        if declared and (self.numbers or self.categories):
            raise ValueError(
                "data.schema gives each column its type. Leave out data.numbers and data.categories."
            )
        return self


PublicData = BenchmarkData | ShakespeareData | LinearViews | DigitViews | CommonCause
Data = Annotated[
    PublicData | TableData | ImagesData | LeafData | CustomData, Field(discriminator="name")
]
Sealed = Annotated[str, Field(pattern="^[0-9a-f]+$", max_length=100_000)]
"""Bytes that only those with the sites' secret can read."""


class Natural(StrictModel):
    """The partition in which each row belongs to the client that the data names."""

    name: Literal["natural"]
    clients: Count | None = None
    """Keeps a seeded sample of that many clients."""


class Iid(StrictModel):
    """The partition that gives clients equal random shares."""

    name: Literal["iid"]
    clients: Count
    """How many clients the rows are divided among."""


class Dirichlet(StrictModel):
    """The partition that draws each class's shares of the clients from a Dirichlet distribution."""

    name: Literal["dirichlet"]
    clients: Count
    """How many clients the rows are divided among."""
    alpha: Positive
    """The smaller, the fewer classes a client has."""


class Classes(StrictModel):
    """The partition that gives each client a few of the classes."""

    name: Literal["classes"]
    clients: Count
    """How many clients the rows are divided among."""
    per_client: Count
    """A client's number of classes."""


class Quantity(StrictModel):
    """The partition that draws the clients' sizes from a Dirichlet distribution."""

    name: Literal["quantity"]
    clients: Count
    """How many clients the rows are divided among."""
    alpha: Positive
    """The smaller, the more their sizes differ."""


class Rotation(StrictModel):
    """The partition in which each group of clients has its images rotated by another angle."""

    name: Literal["rotation"]
    clients: Count
    """How many clients the rows are divided among."""
    groups: Count
    """The number of angles."""


class PartitionFile(StrictModel):
    """The partition that a CSV file lists."""

    name: Literal["file"]
    clients: Count | None = None
    """The number of clients that the file must have."""
    path: Location
    """A CSV file with the columns `index`, `client` and `split`."""


Partition = Annotated[
    Natural | Iid | Dirichlet | Classes | Quantity | Rotation | PartitionFile,
    Field(discriminator="name"),
]


class Split(StrictModel):
    """How each client's rows are divided for training, validation and test."""

    val: Share
    """The share of a client's rows for validation. With 0, a network's client chooses nothing."""
    test: Share
    """The share for the test."""
    by: str
    """`random`, `order`, or a column of dates or numbers. The oldest rows train and the newest test."""
    group: str | None = None
    """A column, such as a patient number, whose rows stay on one side. It is not a feature.

    The shares then count groups. In a table sarto looks for one, unless this is `none`.
    """
    folds: Annotated[int, Field(ge=1, le=MOST_FOLDS)] | Literal["auto", "clients"] = "auto"
    """For `glm`, `trees` and `stack`: 1 is one split, and more hold every row out in turn.

    `clients` holds each client out.
    """
    follows: Literal["content", "position"] = "content"
    """What a row's side follows from. Public data sets never change, and always go by position."""
    cuts: Sealed | None = None
    """With `data.key`, where validation and test rows begin. Registration fills it in."""

    @property
    def group_column(self) -> str | None:
        """The column that `group` names. `none` names no column, and none is then looked for."""
        return None if self.group == NO_GROUP else self.group

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError(
                f"split.val={self.val} and split.test={self.test} leave no training rows. "
                "Make their sum less than 1."
            )
        return self
