"""One client for the length of one message: its rows, its folder and the process's learner.

What trains networks is imported only when it is used, so that a site with tables needs no torch.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from client_app.passes import Pass, Trained
from client_app.privacy.ledger import Ledger
from client_app.saved_model import FILE, START_FILE, FinalModel
from sarto_core.bundle import Weights
from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.defences import DpSgd
from sarto_core.data.inputs import TableInputs
from sarto_core.data.rows import FederatedDataset, Rows, Splits
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.learners import Learner
from sarto_core.seeds import derive_seed
from sarto_core.tasks.base import Predictions, Scores, Task
from sarto_core.user_functions import task_in

if TYPE_CHECKING:
    from torch import Tensor

    from client_app.private_pass import PrivatePlan
    from client_app.training.trainer import Trainer


@dataclass
class Client:
    """One client's rows, settings and learner, as a solver uses them."""

    name: str
    folder: Path
    config: Config
    schema: Schema
    source: FederatedDataset
    learner: Learner
    learner_for: Callable[[Config, Schema], Learner]
    """Gives the learner for another architecture, other inputs or other class weights."""
    earlier_folder: Path | None = None
    """Its folder in the run that `init` names."""
    noised_rows: int | None = None
    """At a real site under privacy, the count of training rows that sets all that leaves."""
    cohort: tuple[int, int] = 1, 0
    """The clients of the exchange, and their training rows if the server has said."""
    withheld: frozenset[str] = frozenset()
    """The groups of tensors that this client's replies leave out."""
    durable: bool = True
    """It flushes its final model and result itself. In a simulation the server does, for all at once."""
    adjust_outputs: Callable[[Weights, Rows, np.ndarray], np.ndarray] | None = None
    """Set by a solver whose predictions for some rows take more than the model's own outputs."""
    cache: dict[str, Any] = field(default_factory=dict)
    """Lasts between messages that the same process answers, for what is slow to make again."""

    @cached_property
    def algorithm(self) -> AlgorithmFile:
        """The algorithm's file."""
        return AlgorithmFile.named(self.config.algorithm.name)

    @cached_property
    def task(self) -> Task:
        """The schema's task, with any loss and metric of the user's own."""
        return task_in(self.config, self.schema)

    @cached_property
    def rows(self) -> Splits:
        """The client's training, validation and test rows, encoded."""
        return self.learner.prepare(self.source.rows(self.name, self.schema), self.folder)

    @property
    def trainer(self) -> Trainer:
        """What runs a network's passes."""
        if (trainer := getattr(self.learner, "trainer", None)) is None:
            raise UserError(
                f"algorithm={self.config.algorithm.name} has no network to train. Its solver can "
                "yield no Pass: leave out algorithm.last_pass and the model.* settings."
            )
        return trainer

    @property
    def initial(self) -> Weights:
        """The weights that the run starts from, the same at every client."""
        return self.learner.initial()

    def with_model(self, **settings: Any) -> Client:
        """Give the same client with other `model.*` settings."""
        config = self.config.with_model(**settings)
        changed = replace(self, config=config, learner=self.learner_for(config, self.schema))
        changed.rows, changed.ledger = self.rows, self.ledger
        return changed

    def own_start(self, default: Weights) -> Weights:
        """Return where a model that stays at home begins: with `init`, the client's earlier final model."""
        return self._earlier_model or default

    @cached_property
    def _earlier_model(self) -> Weights | None:
        if self.earlier_folder and (self.earlier_folder / FILE).exists():
            file = START_FILE if (self.earlier_folder / START_FILE).exists() else FILE
            earlier = FinalModel.load(self.earlier_folder, file)
            same_kind = bool(earlier.learner_reference) != self.algorithm.trains_networks
            if same_kind and earlier.config.model.width == self.config.model.width:
                return earlier.own_weights
        return None

    @property
    def can_choose(self) -> bool:
        """Whether it has validation rows, or the other clients may have some."""
        return self.config.split.val > 0 or len(self.rows.val) > 0

    @cached_property
    def ledger(self) -> Ledger:
        """A deployed site puts its own here, which all of its runs share."""
        return Ledger(self.folder, "run", self.earlier_folder)

    def run(self, work: Pass, number: int, rounds: int, rows: Rows | None = None) -> Trained:
        """Train as in round `number` of `rounds`."""
        from client_app.private_pass import train_privately
        from client_app.training.optimizers import learning_rate
        from client_app.vectorised.jobs import TrainingJob
        from client_app.vectorised.scheduler import carry_out

        purpose = work.stream or ("shared" if work.leaves else "personal")
        seed = derive_seed(self.config.seed, self.name, number, purpose)
        plan, train = self._private_plan(work), self.config.train
        train = train.model_copy(update={"lr": plan.lr}) if plan else train
        lr = learning_rate(train, number, rounds) if work.lr is None else work.lr
        rows = self.rows.train if rows is None else rows
        job = TrainingJob(self.trainer, work, rows, lr, seed)
        if plan:
            return train_privately(job, plan, self.ledger, purpose, number, rounds)
        return carry_out(job)

    @property
    def public_rows(self) -> int:
        """The number of training rows that the server knows."""
        return self.noised_rows or len(self.rows.train)

    def _private_plan(self, work: Pass) -> PrivatePlan | None:
        if not (work.leaves and isinstance(privacy := self.config.privacy, DpSgd)):
            return None
        from client_app.private_pass import PrivatePlan

        inputs = math.prod(self.schema.inputs.shape)
        return PrivatePlan(self.config, privacy, inputs, self.public_rows, *self.cohort)

    def row_counts(self, used: str) -> dict[str, int]:
        """Count what `Reply.rows` has, where `used` is the named split.

        Under privacy it reads no rows for that: a failure to read them would show.
        """
        if self.config.private and "rows" not in vars(self):
            return {}
        counts = {split: len(rows) for split, rows in self.rows._asdict().items()}
        schema = self.schema
        counts["used"] = sum(counts.values()) if schema.cross_validated else counts[used]
        if len(sizes := np.unique(self.task.strata(self.rows.train.y), return_counts=True)[1]):
            counts["rarest"] = int(sizes.min())
        if isinstance(schema.inputs, TableInputs) and self.config.model.name == "linear":
            counts["parameters"] = (1 + schema.inputs.shape[0]) * (
                schema.outputs - bool(schema.classes)
            )
        fold = counts["used"] // schema.folds if schema.folds > 1 else counts["val"]
        if self.algorithm.parts and not schema.left_out and (fold or schema.folds > 1):
            counts["fold"] = fold
        return counts

    def steps(self, work: Pass) -> int:
        """Return the number of steps that a pass takes on this client's rows."""
        plan = self._private_plan(work)
        return plan.steps(work) if plan else self.trainer.steps(work, len(self.rows.train))

    def made_up_rows(self, count: int = 2) -> Rows:
        """Make rows of zeros, of the shape and type of the client's own."""
        train = self.source.rows(self.name, self.schema).train
        x, y = (np.zeros((count, *part.shape[1:]), part.dtype) for part in (train.x[:0], train.y))
        return Rows(x, y)

    def features(self, weights: Weights, rows: Rows) -> Tensor:
        """Return the penultimate features of `rows`."""
        return self.trainer.features(weights, rows.x)

    def outputs(self, weights: Weights, rows: Rows) -> np.ndarray:
        """Return a model's logits or standardised values for some rows."""
        outputs = self.learner.outputs(weights, rows.x)
        return self.adjust_outputs(weights, rows, outputs) if self.adjust_outputs else outputs

    def costs(
        self, outputs: np.ndarray, y: np.ndarray, votes: np.ndarray | None = None
    ) -> np.ndarray:
        """Return, for each row, what the choice among models lowers.

        `votes` are the outputs that pick a row's class, where they are not `outputs`.
        """
        if self.config.choose_by == "error":
            return self.task.error_costs(outputs, y, outputs if votes is None else votes)
        if self.config.choose_by == "auto":
            return self.task.selection_costs(outputs, y, self.schema.metric)
        return self.task.row_losses(outputs, y)

    def score(self, weights: Weights, rows: Rows) -> Scores:
        """Score a model on some rows, without calibration."""
        return self.task.score(Predictions(self.outputs(weights, rows)), rows.y)
