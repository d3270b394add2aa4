"""Runs a pass that leaves the client under DP-SGD, within the budget of the client's ledger."""

import math
from dataclasses import dataclass, replace

from client_app.passes import Pass, Trained
from client_app.privacy.ledger import Ledger, PlannedPass
from client_app.privacy.mechanism import Mechanism
from client_app.privacy.randomness import secret_seed
from client_app.training.minibatches import batches_per_epoch
from client_app.vectorised.jobs import TrainingJob
from sarto_core.accounting import noise_for
from sarto_core.bundle import digest
from sarto_core.config import Config
from sarto_core.config.defences import DpSgd
from sarto_core.errors import UserError

_DRIFT, _LEAST_DRIFT, _MOST_DRIFT = 1.8, 0.05, 0.2
"""Under `privacy.lr=auto`, all of a run's noise moves a weight of the shared model by about
1.8/√inputs, within these bounds."""
_MOST_TIMES_THE_RATE, _LONGEST_STEP = 10, 1.0
_LARGER_BATCHES = 4
"""Under `privacy.batch_size=auto`. At the same ε, the same steps on larger batches have less noise."""


@dataclass(frozen=True)
class PrivatePlan:
    """The batches and the learning rate of private passes. They follow from public figures alone."""

    config: Config
    privacy: DpSgd
    inputs: int
    """How many numbers a row has."""
    rows: int
    """The client's training rows, as the server knows them."""
    cohort: int
    cohort_rows: int

    def rate(self, rows: int | None = None) -> float:
        """Return the probability that a row is in a batch."""
        if self.privacy.shared_by:
            return 1.0
        larger = _LARGER_BATCHES if self.privacy.batch_size == "auto" else 1
        return min(1.0, larger / self._epoch(rows))

    def steps(self, work: Pass, rows: int | None = None) -> int:
        """Return the number of steps that a pass takes."""
        if self.privacy.shared_by:  # a second step would start from weights with too little noise
            return 1
        if work.steps is not None:
            return work.steps
        train, epoch = self.config.train, self._epoch(rows)
        return (
            work.epochs * epoch if work.epochs is not None else train.steps or train.epochs * epoch
        )

    @property
    def lr(self) -> float:
        """The learning rate before its schedule. It is the same at every client."""
        train, privacy = self.config.train, self.privacy
        if isinstance(privacy.lr, float):
            return privacy.lr
        if privacy.lr is None or train.optimizer != "sgd":
            return train.lr
        # Clipped gradients are short, so the rate is as high as the noise allows.
        rows = max(1, self.cohort_rows // self.cohort if self.cohort_rows else self.rows)
        steps, rate = self.steps(Pass({}), rows) * self.config.rounds, self.rate(rows)
        noise = noise_for(privacy.epsilon, privacy.delta, rate, steps)
        averaged = math.sqrt(self.cohort * (privacy.shared_by or 1))
        drift = min(max(_DRIFT / math.sqrt(self.inputs), _LEAST_DRIFT), _MOST_DRIFT)
        step = drift * averaged * rate * rows / (noise * math.sqrt(steps))
        lr = (1 - train.momentum) * min(step, _LONGEST_STEP) / privacy.clip
        return min(lr, _MOST_TIMES_THE_RATE * train.lr)

    def _epoch(self, rows: int | None) -> int:
        size = self.privacy.batch_size
        size = size if isinstance(size, int) else self.config.train.batch_size
        return max(1, batches_per_epoch(self.rows if rows is None else rows, size))


def train_privately(
    job: TrainingJob, plan: PrivatePlan, ledger: Ledger, purpose: str, number: int, rounds: int
) -> Trained:
    """Train as in round `number` of `rounds`."""
    work, trainer = job.work, job.trainer
    if work.rows is not None or work.batches is not None:
        raise UserError("Under privacy=dp_sgd a pass that leaves cannot choose its own rows.")
    if work.seconds:
        raise UserError("Under privacy=dp_sgd a pass that leaves cannot stop by the clock.")
    steps, rate = plan.steps(work), plan.rate()
    key = f"{purpose} {number} {job.lr} {digest(work.start)}".replace("/", " ")
    most_steps = (steps if plan.privacy.shared_by else work.private_steps or steps) * rounds

    def train(mechanism: Mechanism) -> Trained:
        mechanism = replace(mechanism, expected_batch_size=rate * plan.rows)
        return trainer.run(replace(work, steps=steps), job.rows, job.lr, secret_seed(), mechanism)

    planned = PlannedPass(key, number, rate, steps, most_steps=most_steps, reserved=work.reserved)
    skipped = Trained(work.start, work.optimizer or {}, 0, 0, 0, job.lr, False, over_budget=True)
    return ledger.release(planned, plan.privacy, train) or skipped
