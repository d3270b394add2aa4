"""One client for the length of one message: its rows, its folder and the process's trainer."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from client_app.passes import Pass, Trained
from client_app.privacy.ledger import Ledger, Release
from client_app.privacy.randomness import secret_seed
from client_app.saved_model import FILE, START_FILE, FinalModel
from client_app.training.frozen_features import embedded
from client_app.training.minibatches import batches_per_epoch
from client_app.training.optimizers import learning_rate
from client_app.training.trainer import Trainer
from client_app.vectorised.jobs import Job
from client_app.vectorised.scheduler import carry_out
from sarto_core.bundle import Weights, digest
from sarto_core.config import Config
from sarto_core.config.defences import DpSgd
from sarto_core.data.rows import FederatedDataset, Rows, Splits
from sarto_core.data.schema import Schema
from sarto_core.errors import UserError
from sarto_core.seeds import derive_seed
from sarto_core.tasks import task_of
from sarto_core.tasks.base import Predictions, Scores


@dataclass
class Client:
    name: str
    folder: Path
    config: Config
    schema: Schema
    source: FederatedDataset
    trainer: Trainer
    earlier_folder: Path | None = None
    """Its folder in the run that `init` names."""
    trainers: Callable[[Config], Trainer] | None = None
    """Gives the trainer of another architecture."""
    noised_rows: int | None = None
    """At a real site under privacy, the count of training rows that sets all that leaves."""
    withheld: frozenset[str] = frozenset()
    """The groups of tensors that this client's replies leave out."""
    trainer_for: Callable[[Config, Schema], Trainer] | None = None
    """Gives a trainer for other inputs or class weights than the run's."""
    adjust_outputs: Callable[[Weights, Rows, np.ndarray], np.ndarray] | None = None
    """Set by a solver whose predictions for some rows take more than the model's own outputs."""

    @cached_property
    def rows(self) -> Splits:
        rows = self.source.rows(self.name, self.schema)
        if self.trainer.body is None:
            return rows
        return embedded(
            rows, self.trainer, self.folder, augmented=self.config.train.augment != "none"
        )

    @property
    def initial(self) -> Weights:
        """The weights that the run starts from, the same at every client."""
        return self.trainer.initial

    def with_model(self, **settings: Any) -> "Client":
        """Give the same client with other `model.*` settings, and a trainer for that model."""
        assert self.trainers is not None
        config = self.config.with_model(**settings)
        changed = replace(self, config=config, trainer=self.trainers(config))
        changed.rows, changed.ledger = self.rows, self.ledger
        return changed

    def own_start(self, default: Weights) -> Weights:
        """Where a model that stays at home begins: with `init`, the client's earlier final model."""
        return self._earlier_model or default

    @cached_property
    def _earlier_model(self) -> Weights | None:
        if self.earlier_folder and (self.earlier_folder / FILE).exists():
            file = START_FILE if (self.earlier_folder / START_FILE).exists() else FILE
            earlier = FinalModel.load(self.earlier_folder, file)
            if earlier.config.model.width == self.config.model.width:
                return earlier.weights
        return None

    @property
    def can_choose(self) -> bool:
        """It has validation rows, or the other clients may have some."""
        return self.config.split.val > 0 or len(self.rows.val) > 0

    @cached_property
    def ledger(self) -> Ledger:
        """A deployed site puts its own here, which all of its runs share."""
        return Ledger(self.folder, "run", self.earlier_folder)

    def run(self, work: Pass, number: int, rounds: int, rows: Rows | None = None) -> Trained:
        """Train as in round `number` of `rounds`."""
        purpose = work.stream or ("shared" if work.leaves else "personal")
        seed = derive_seed(self.config.seed, self.name, number, purpose)
        lr = learning_rate(self.config.train, number, rounds) if work.lr is None else work.lr
        rows = self.rows.train if rows is None else rows
        if not (work.leaves and isinstance(privacy := self.config.privacy, DpSgd)):
            return carry_out(Job(self.trainer, work, rows, lr, seed))
        if work.rows is not None or work.batches is not None:
            raise UserError("Under privacy=dp_sgd a pass that leaves cannot choose its own rows.")
        if work.seconds:
            raise UserError("Under privacy=dp_sgd a pass that leaves cannot stop by the clock.")
        count = self.noised_rows or len(rows)
        steps = self.trainer.steps(work, count)
        rate = 1 / batches_per_epoch(count, self.config.train.batch_size)
        key = f"{purpose} {number} {lr} {digest(work.start)}".replace("/", " ")
        trained = self.ledger.release(
            Release(
                key,
                number,
                rate,
                steps,
                most_steps=(work.private_steps or steps) * rounds,
                reserved=work.reserved,
            ),
            privacy,
            lambda mechanism: self.trainer.run(
                replace(work, steps=steps),
                rows,
                lr,
                secret_seed(),
                replace(mechanism, expected_batch_size=rate * count),
            ),
        )
        return trained or Trained(
            work.start, work.optimizer or {}, 0, 0, 0, lr, False, over_budget=True
        )

    def steps(self, work: Pass) -> int:
        count = self.noised_rows if work.leaves else None
        return self.trainer.steps(work, count or len(self.rows.train))

    def made_up_rows(self, count: int = 2) -> Rows:
        """Rows of zeros, of the shape and type of the client's own."""
        own = self.source.rows(self.name, self.schema).train
        x, y = (np.zeros((count, *part.shape[1:]), part.dtype) for part in (own.x[:0], own.y))
        return Rows(x, y)

    def features(self, weights: Weights, rows: Rows) -> Tensor:
        """The penultimate features of `rows`."""
        return self.trainer.features(weights, rows.x)

    def outputs(self, weights: Weights, rows: Rows) -> np.ndarray:
        outputs = self.trainer.outputs(weights, rows.x)
        return self.adjust_outputs(weights, rows, outputs) if self.adjust_outputs else outputs

    def costs(
        self, outputs: np.ndarray, y: np.ndarray, votes: np.ndarray | None = None
    ) -> np.ndarray:
        """For each row, what the choice among models lowers.

        `votes` are the outputs that pick a row's class, where they are not `outputs`.
        """
        task = task_of(self.schema)
        if self.config.choose_by == "loss":
            return task.row_losses(outputs, y)
        return task.selection_costs(outputs, y, outputs if votes is None else votes)

    def score(self, weights: Weights, rows: Rows) -> Scores:
        return task_of(self.schema).score(Predictions(self.outputs(weights, rows)), rows.y)
