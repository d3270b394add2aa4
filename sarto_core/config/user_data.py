"""Settings of a user's own images, LEAF files and torch datasets."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sarto_core.config.fields import Count, Items, Location, Reference, StrictModel, TaskSetting
from sarto_core.config.tables import MOST_CLASSES
from sarto_core.tasks import all_tasks, takes_numbers

MOST_TOKENS = 1 << 22
MOST_PIXELS_A_SIDE = 2048


class UserData(StrictModel):
    """The settings that all of a user's own images and samples have."""

    name: str
    path: Location | None = None
    """The file or folder that holds the data."""
    limit: Count | None = None
    """Keeps a seeded sample of that many rows, over all clients."""
    task: TaskSetting = "auto"
    """`auto` takes words and whole numbers as classes, and other numbers as `regression`."""
    classes: Items[str] | None = None
    """In the order of the model's outputs. Without it they are those that the clients hold."""

    @model_validator(mode="after")
    def _classes_fit(self) -> Self:
        if self.task != "auto" and all_tasks()[self.task].needs_table:
            raise ValueError(f"data.task={self.task} reads several columns. Give data=table.")
        if self.classes is None:
            return self
        if takes_numbers(self.task):
            raise ValueError(f"data.task={self.task} takes no data.classes. Leave one out.")
        if not 2 <= len(set(self.classes)) == len(self.classes) <= MOST_CLASSES:
            raise ValueError(f"data.classes must list 2 to {MOST_CLASSES:,} different labels.")
        return self


class ImagesData(UserData):
    """The settings of `data=images`."""

    name: Literal["images"]
    size: Items[Count] = Field(default_factory=lambda: [32])
    """One side, or the height and the width."""
    colour: bool = True
    """`false` gives one grey channel."""
    fit: Literal["crop", "pad", "stretch"] = "crop"
    """How another shape gets to `size`: `crop` the middle, `pad` with black, or `stretch`."""
    bits: Annotated[int, Field(ge=8, le=16)] = 16
    """How many bits the pixels of a 16-bit grey image use."""
    layout: Literal["auto", "class", "class/group", "client/class", "client/class/group"] = "auto"
    """What the levels of folders are."""
    path_column: str | None = None
    """A manifest's column of files."""
    target: str | None = None
    """A manifest's column of labels."""
    client_column: str | None = None
    """A manifest's column of clients."""
    encoding: str | None = None
    """A manifest's text encoding."""
    sheet: str | None = None
    """A manifest's sheet."""

    @model_validator(mode="after")
    def _size_fits(self) -> Self:
        if len(self.size) not in (1, 2) or max(self.size) > MOST_PIXELS_A_SIDE:
            raise ValueError(
                f"data.size is one side or HEIGHT,WIDTH, each at most {MOST_PIXELS_A_SIDE:,} pixels."
            )
        return self


class SampleData(UserData):
    """The settings of samples, each an input (numbers, tokens or a text) with a label."""

    inputs: Literal["auto", "numbers", "tokens"] = "auto"
    """Whether integers are quantities or tokens. `auto` goes by their type."""
    shape: Items[Count] | None = None
    """Reshapes a flat row."""
    length: Annotated[int, Field(ge=1, le=1 << 16)] | None = None
    """Tokens are cut to it, or padded with 0."""
    vocabulary: Annotated[int, Field(ge=2, le=MOST_TOKENS)] | None = None
    """The number of different tokens."""


class LeafData(SampleData):
    """The settings of `data=leaf` and `data=sent140`."""

    name: Literal["leaf", "sent140"]
    min_rows: Count = 1
    """Users with fewer rows are left out."""


class CustomData(SampleData):
    """The settings of `data=custom`. Without a factory, `path` holds what `sarto.run` was given."""

    name: Literal["custom"]
    factory: Reference | None = None
    """The function that loads the data."""
