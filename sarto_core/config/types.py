"""The typed form of a run's whole configuration. The defaults are in `conf/`.

A key that is added here needs a default here too: stored configurations do not have it.
"""

import json
import math
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.compression import Compression, NoCompression, Quantize, TopK
from sarto_core.config.data import NO_TARGET, Data, Partition, Split, TableData
from sarto_core.config.defences import (
    Aggregator,
    Attack,
    AttackSettings,
    NoAttack,
    NoPrivacy,
    Privacy,
)
from sarto_core.config.fields import (
    Count,
    Items,
    Location,
    MetricSetting,
    Positive,
    Reference,
    Share,
    StrictModel,
)
from sarto_core.config.models import Model

_COOLDOWN = 0.3
"""The share of the rounds over which the rate falls."""


class OneMachine(StrictModel):
    """The settings of `engine=local`."""

    name: Literal["local"]
    workers: Count | Literal["auto"] = "auto"
    """How many processes train clients. `auto` is one for each core. With 1 they run in the calling
    process.
    """


class Simulated(StrictModel):
    """The settings of `engine=simulation`."""

    name: Literal["simulation"]
    workers: Count | Literal["auto"] = "auto"
    """How many processes train clients. `auto` is one for each core."""
    address: str | None = None
    """Of a Ray cluster to join: HOST:PORT, or `auto` for the one that this machine is part of."""


class Deployed(StrictModel):
    """The settings of `engine=deployment`."""

    name: Literal["deployment"]
    dir: Location
    """The folder that `sarto deploy init` made."""
    wait: Annotated[float, Field(ge=0)] = 60
    """Seconds to wait for absent clients: for all at the start, and later for a quorum."""


Engine = Annotated[OneMachine | Simulated | Deployed, Field(discriminator="name")]


class Algorithm(StrictModel):
    """A name, and the settings that the algorithm's own file declares."""

    model_config = ConfigDict(extra="allow")
    name: str
    auto: bool = False
    """`algorithm=auto` chose it."""

    @property
    def settings(self) -> dict[str, Any]:
        """The settings by name."""
        return dict(self.model_extra or {})

    @property
    def formula(self) -> str | None:
        """The terms of `glm`, if they are given."""
        formula = self.settings.get("formula")  # a user's own method may mean something else by it
        file = AlgorithmFile.of_finished_run(self.name) if formula else None
        return formula if file and file.parts else None

    def lacks_labels(self, client: str) -> bool:
        """Say whether only another client holds labels, under an algorithm that aligns rows."""
        holder = self.settings.get("labels_at")
        file = AlgorithmFile.of_finished_run(self.name) if holder not in (None, client) else None
        return bool(file and file.aligned)

    @property
    def last_epochs(self) -> int:
        """The number of epochs of fine-tuning at the end."""
        return self.settings.get("last_pass", 0)


class Preset(StrictModel):
    """The name of the preset that the run's defaults came from."""

    name: str = "none"


class Train(StrictModel):
    """The settings of local training."""

    optimizer: Literal["sgd", "adam"]
    """The clients' optimiser."""
    lr: Annotated[float, Field(ge=0)]
    """The learning rate, before the schedule."""
    momentum: Share
    """For SGD only."""
    weight_decay: Annotated[float, Field(ge=0)]
    """Adds so much of each weight to its gradient."""
    max_grad_norm: Positive | None = None
    """Clips the task's gradient. A private pass uses `privacy.clip` instead."""
    batch_size: Count
    """The most rows in a batch. An epoch's batches are even: 33 rows at 32 are 17 and 16."""
    epochs: Count
    """A client's work on each of its models in a round."""
    steps: Count | None = None
    """That work as a number of batches, in place of `epochs`."""
    schedule: Literal["cooldown", "cosine", "constant"]
    """`cooldown` is constant, and then falls in a line over the last 30% of rounds.

    Nothing averages a personal model, so at a constant rate its last step decides how good it is.
    """
    class_weight: Literal["auto", "none", "balanced"]
    """`auto` balances a table with a rare class."""
    augment: Literal["none", "shift", "shift_flip"]
    """For images: `shift` moves them by up to an eighth, and `shift_flip` also mirrors them."""
    loss: Reference | None = None
    """Your own function, in place of the task's loss."""

    def share_of_rate(self, number: int, rounds: int) -> float:
        """Return the schedule in round `number`, from 1. One that falls would reach 0 after the last."""
        done = (number - 1) / rounds
        if self.schedule == "cooldown":
            return min(1.0, (1 - done) / _COOLDOWN)
        return (1 + math.cos(math.pi * done)) / 2 if self.schedule == "cosine" else 1.0

    @model_validator(mode="after")
    def _momentum_needs_sgd(self) -> Self:
        if self.momentum and self.optimizer != "sgd":
            raise ValueError(
                "train.momentum applies to SGD only. Leave it out, or set train.optimizer=sgd."
            )
        return self


class Server(StrictModel):
    """How the server moves a model toward the mean of the clients' training."""

    optimizer: Literal["auto", "none", "momentum", "adam", "yogi"] = "auto"
    """It takes the mean update as a gradient. `auto` is momentum for the default method, else none."""
    lr: Positive | Literal["auto"] = "auto"
    """That optimiser's rate."""
    buffer: Count | None = None
    """It takes a step whenever so many updates have come, and waits for no client."""

    @property
    def optimizes(self) -> bool:
        """Whether the next model is anything but the mean itself."""
        return self.optimizer not in ("auto", "none")

    @model_validator(mode="after")
    def _a_rate_needs_an_optimizer(self) -> Self:
        if self.lr != "auto" and not self.optimizes:
            raise ValueError("server.lr needs server.optimizer=momentum, adam or yogi. Set one.")
        return self


class Onboarding(StrictModel):
    """The settings for clients that arrive in waves."""

    batches: Annotated[Items[Count | Literal["rest"]], Field(min_length=1)] | None = None
    """How many clients arrive in each batch."""

    @model_validator(mode="after")
    def _the_rest_come_last(self) -> Self:
        if "rest" in (self.batches or [])[:-1]:
            raise ValueError(
                "onboarding.batches: only the last batch can be `rest`, as in [12,rest]."
            )
        return self


class OneClient(StrictModel):
    """What differs at one client."""

    model: Model
    data: dict[str, Any] = Field(default_factory=dict)
    """The settings with which its table is read, where they are its own."""


class Config(StrictModel):
    """All the settings of one run."""

    seed: Annotated[int, Field(ge=0)]
    """The source of every random stream, except privacy noise and masks."""
    rounds: Count
    """How many times the clients train and the server combines."""
    out: Location | None = None
    """The run folder, by default `runs/TIME-ALGORITHM-DATA`. One that holds anything is refused."""
    init: Location | None = None
    """A finished run whose settings, schema and networks this one starts from.

    `seed`, `split` and `model` cannot change.
    """
    quorum: Annotated[float, Field(gt=0, le=1)]
    """The share of a round's clients that must answer. Below it the run stops, and can be resumed."""
    deadline: Positive | None = None
    """The seconds that a round waits for its clients."""
    metric: MetricSetting
    """`accuracy`, `balanced_accuracy`, `auroc`, `auprc`, `sensitivity`, `specificity`, `log_loss`, `rmse`,
    `mae`, `loss`, `c_index`, `brier`, `deviance`, or your own function.
    """
    clients_per_round: Count | None = None
    """A seeded sample for each round, in place of all clients."""
    eval_every: Annotated[int, Field(ge=0)]
    """Rounds between validation scores. With 0, only the end is scored."""
    baseline: bool
    """Whether each client also trains alone, for comparison."""
    choose_by: Literal["auto", "loss", "error"] = "loss"
    """What the choice of λ and of the final model compares."""
    device: Literal["auto", "cpu", "cuda", "mps"]
    """`auto` takes CUDA, then MPS. MPS is untested."""
    threads: Count | Literal["auto"]
    """For one client's training. `auto` shares the cores among the workers.

    With 1, models are the same bit for bit on every engine.
    """
    precision: Literal["fp32", "bf16"]
    """`bf16` trains under autocast. On a processor without bfloat16 it is many times slower."""
    secure: bool | Literal["auto"] = "auto"
    """Whether sums are masked. `auto` masks them in a deployment of three or more."""
    engine: Engine
    algorithm: Algorithm
    aggregator: Aggregator
    attack: Attack = NoAttack()
    privacy: Privacy = NoPrivacy()
    compression: Compression = NoCompression()
    data: Data
    partition: Partition
    split: Split
    model: Model
    train: Train
    server: Server = Server()
    preset: Preset = Preset()
    onboarding: Onboarding = Onboarding()
    clients: dict[str, OneClient] = Field(default_factory=dict)
    """One client's own `clients.NAME.model` or, under `cordial`, `clients.NAME.data.KEY`."""

    def for_client(self, name: str) -> Self:
        """Return the configuration as one client runs it."""
        unlabelled = self.algorithm.lacks_labels(name)
        if not (self.clients or unlabelled):
            return self
        client = self.clients.get(name) or OneClient(model=self.model)
        data = self.data
        if client.data:  # as JSON, so that no setting can name a file to open
            data = data.model_validate_json(json.dumps(data.model_dump(mode="json") | client.data))
        if unlabelled and isinstance(data, TableData):
            data = data.without_target(self.held_labels)
        return self.model_copy(update={"model": client.model, "data": data, "clients": {}})

    @property
    def held_labels(self) -> list[str]:
        """The target's columns at the one client that holds labels."""
        data = self.for_client(self.algorithm.settings["labels_at"]).data
        return [name for name in getattr(data, "target_columns", ()) if name != NO_TARGET]

    def with_cuts(self, cuts: str | None) -> Self:
        """Return this configuration with other `split.cuts`."""
        return self.model_copy(update={"split": self.split.model_copy(update={"cuts": cuts})})

    def with_model(self, **settings: Any) -> Self:
        """Give this configuration with other `model.*` settings, which are validated."""
        model = self.model.model_validate(self.model.model_dump() | settings)
        return self.model_copy(update={"model": model})

    @property
    def batch_count(self) -> int:
        """The number of onboarding waves, which is 1 without onboarding."""
        return len(self.onboarding.batches or [0])

    @property
    def codec(self) -> Quantize | TopK | None:
        """The compression, if there is any."""
        return None if isinstance(self.compression, NoCompression) else self.compression

    @property
    def private(self) -> bool:
        """Whether the run has differential privacy."""
        return not isinstance(self.privacy, NoPrivacy)

    @model_validator(mode="after")
    def _defences_fit_the_rest(self) -> Self:
        colluding = isinstance(self.attack, AttackSettings) and self.attack.sees_honest_updates
        if colluding and self.engine.name == "deployment":
            raise ValueError(
                f"attack={self.attack.name} needs the honest clients' updates, so it exists only in a "
                "simulation. Use engine=local."
            )
        if self.onboarding.batches and isinstance(self.attack, AttackSettings):
            raise ValueError(
                "attack does not work with onboarding: who is hostile would change from batch to "
                "batch. Leave one out."
            )
        if self.private and self.data.name == "table" and not self.data.model_dump().get("schema"):
            raise ValueError(
                "privacy=dp_sgd on a table needs data.schema: else the columns' means and categories "
                "would leave the clients unprotected. List each column's public range or categories "
                "in it, as in `age: {type: number, range: [18, 110]}`."
            )
        if self.private and self.train.class_weight == "balanced":
            raise ValueError(
                "train.class_weight=balanced needs the clients' label counts, which privacy=dp_sgd "
                "keeps at home. Leave it out."
            )
        return self
