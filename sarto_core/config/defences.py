"""Settings for hostile clients and private rows."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from sarto_core.config.fields import Count, Positive, StrictModel


class Mean(StrictModel):
    """The settings of `aggregator=mean`."""

    name: Literal["mean"]
    cap: Count | None = None
    """The most rows that a client's weight counts."""


class Robust(StrictModel):
    """The settings of an aggregator that resists attackers."""

    name: Literal["median", "trimmed_mean", "krum", "multi_krum", "geometric_median"]
    f: Annotated[int, Field(ge=0)] | Literal["auto", "max"] = "auto"
    """How many of a round's updates may be hostile. `auto` is a quarter."""
    nnm: bool = False
    """Each update is first averaged with its nearest neighbours."""

    @model_validator(mode="after")
    def _f_has_an_effect(self) -> Self:
        if self.name.endswith("median") and self.f != "auto" and not self.nnm:
            raise ValueError(
                f"aggregator={self.name} needs no aggregator.f: it withstands any minority. "
                "Leave it out, or add aggregator.nnm=true, which uses it."
            )
        return self

    @property
    def margin(self) -> int:
        """The rule needs `2f + margin` clients."""
        return 3 if self.name.endswith("krum") else 1

    def f_among(self, clients: int) -> int:
        """Return how many of a round's updates may be hostile: by default a quarter."""
        largest = max(0, (clients - self.margin) // 2)
        asked = (
            {"auto": -(-clients // 4), "max": largest}[self.f]
            if isinstance(self.f, str)
            else self.f
        )
        return min(asked, largest)

    def too_few(self, clients: int) -> str | None:
        """Say why rounds of this many clients are refused, if they are."""
        f = self.f if isinstance(self.f, int) else 1
        if clients >= 2 * f + self.margin:
            return None
        largest = (clients - self.margin) // 2
        fix = f"Set aggregator.f={largest} or less" if largest > 0 else "Add clients"
        return (
            f"aggregator={self.name} needs at least 2f + {self.margin} = {2 * f + self.margin} clients "
            f"a round to withstand f = {f}, and has {clients}. {fix}, or choose another aggregator."
        )


Aggregator = Annotated[Mean | Robust, Field(discriminator="name")]


class NoAttack(StrictModel):
    """The choice `attack=none`."""

    name: Literal["none"] = "none"


class AttackSettings(StrictModel):
    """The settings of a simulated attack."""

    name: Literal["label_poison", "random_update", "replacement", "sign_flip", "ipm", "alie", "nan"]
    fraction: Annotated[float, Field(ge=0, lt=1)]
    """The share of the clients that attack."""

    @property
    def sees_honest_updates(self) -> bool:
        """Whether the attackers make their updates from the honest clients'."""
        return self.name in ("ipm", "alie")


Attack = Annotated[NoAttack | AttackSettings, Field(discriminator="name")]


class NoPrivacy(StrictModel):
    """The choice `privacy=none`."""

    name: Literal["none"] = "none"
    shared_by: ClassVar[None] = None


class DpSgd(StrictModel):
    """The settings of `privacy=dp_sgd`."""

    name: Literal["dp_sgd"]
    # Rényi accounting, which serves the smallest δ, cannot show an ε much below this.
    epsilon: Annotated[float, Field(ge=0.2)]
    """Each client's budget for the whole run."""
    delta: Annotated[float, Field(ge=1e-12, le=0.01)]
    """The δ at which ε holds."""
    clip: Positive
    """The norm to which each row's gradient is cut."""
    lr: Positive | Literal["auto"] | None = None
    """The rate of the passes that leave. With `null`, it is `train.lr`."""
    batch_size: Count | Literal["auto"] | None = None
    """Their batch. With `null`, it is `train.batch_size`."""
    shared_by: Annotated[int, Field(ge=2)] | None = None
    """Each client adds the noise for one of so many, and no sum of fewer is opened."""


Privacy = Annotated[NoPrivacy | DpSgd, Field(discriminator="name")]
