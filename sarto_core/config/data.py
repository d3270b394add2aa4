"""Settings that say which rows there are, whose they are, and which are held out."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from sarto_core.config.fields import Count, Location, Positive, Section, Share


class BenchmarkData(Section):
    name: Literal[
        "digits", "mnist", "fashion_mnist", "cifar10", "cifar100", "tiny_imagenet", "femnist"
    ]
    path: Location | None = None
    limit: Count | None = None


Data = BenchmarkData


class Natural(Section):
    name: Literal["natural"]
    clients: Count | None = None


class Iid(Section):
    name: Literal["iid"]
    clients: Count


class Dirichlet(Section):
    name: Literal["dirichlet"]
    clients: Count
    alpha: Positive


class Classes(Section):
    name: Literal["classes"]
    clients: Count
    per_client: Count


class Quantity(Section):
    name: Literal["quantity"]
    clients: Count
    alpha: Positive


class Rotation(Section):
    name: Literal["rotation"]
    clients: Count
    groups: Count


class PartitionFile(Section):
    name: Literal["file"]
    clients: Count | None = None
    path: Location


Partition = Annotated[
    Natural | Iid | Dirichlet | Classes | Quantity | Rotation | PartitionFile,
    Field(discriminator="name"),
]


class Split(Section):
    val: Share
    test: Share
    by: str
    group: str | None = None

    @model_validator(mode="after")
    def _leaves_training_rows(self) -> Self:
        if self.val + self.test >= 1:
            raise ValueError(
                f"split.val={self.val} and split.test={self.test} leave no training rows. "
                "Make their sum less than 1."
            )
        return self
