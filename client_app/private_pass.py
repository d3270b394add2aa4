"""Runs a pass under DP-SGD, once the ledger has paid for it."""

from dataclasses import replace

from client_app.passes import Trained
from client_app.privacy.ledger import Ledger, PlannedPass
from client_app.privacy.randomness import secret_seed
from client_app.privacy.steps import Mechanism
from client_app.training.minibatches import batches_per_epoch
from client_app.vectorised.jobs import TrainingJob
from sarto_core.bundle import digest
from sarto_core.config.defences import DpSgd
from sarto_core.errors import UserError


def train_privately(
    job: TrainingJob,
    privacy: DpSgd,
    ledger: Ledger,
    rows: int,
    purpose: str,
    number: int,
    rounds: int,
) -> Trained:
    """Train as in round `number` of `rounds`. The count `rows` sets the steps and sampling rate."""
    work, trainer = job.work, job.trainer
    if work.rows is not None or work.batches is not None:
        raise UserError("Under privacy=dp_sgd a pass that leaves cannot choose its own rows.")
    if work.seconds:
        raise UserError("Under privacy=dp_sgd a pass that leaves cannot stop by the clock.")
    steps, rate = trainer.steps(work, rows), 1 / batches_per_epoch(rows, trainer.train.batch_size)
    key = f"{purpose} {number} {job.lr} {digest(work.start)}".replace("/", " ")
    most_steps = (work.private_steps or steps) * rounds

    def train(mechanism: Mechanism) -> Trained:
        mechanism = replace(mechanism, expected_batch_size=rate * rows)
        return trainer.run(replace(work, steps=steps), job.rows, job.lr, secret_seed(), mechanism)

    planned = PlannedPass(key, number, rate, steps, most_steps=most_steps, reserved=work.reserved)
    skipped = Trained(work.start, work.optimizer or {}, 0, 0, 0, job.lr, False, over_budget=True)
    return ledger.release(planned, privacy, train) or skipped
