"""A client's durable account of all that it has released. Unlike its state, it never rolls back."""

import hashlib
import hmac
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from client_app.passes import Trained
from client_app.privacy.mechanism import Mechanism
from client_app.privacy.randomness import SecureRandom
from sarto_core.accounting import Spending, epsilon_of, noise_for
from sarto_core.bundle import Bundle
from sarto_core.config.defences import DpSgd
from sarto_core.privacy import Spent
from sarto_core.protocol.sums import as_array

FILE = "privacy.safetensors"
SUMMARY, STATISTICS = " summary", " statistics"
"""What a run releases beside its passes: a method's summary, and its term of the schema."""


@dataclass(frozen=True)
class PlannedPass:
    """A private pass that a solver asks for."""

    key: str
    """Equal for the same pass of the same message."""
    round: int
    rate: float
    steps: int
    most_steps: int
    """What the whole run can ask for."""
    reserved: tuple[Spending, ...] = ()
    """What the run spends besides, on a summary."""


@dataclass(frozen=True)
class Ledger:
    """A client's record of the privacy that each of its runs has spent."""

    folder: Path
    """Every run that is made from this folder adds to the one ledger."""
    run: str
    earlier: Path | None = None
    """A folder whose ledger this one continues."""
    most_epsilon: float | None = None
    most_delta: float = 1e-5
    """The site's own limit on all runs together."""
    count_cost: tuple[Spending, ...] = ()
    """What the run's row count cost. It is a part of the run's budget."""

    def release(
        self, asked: PlannedPass, privacy: DpSgd, train: Callable[[Mechanism], Trained]
    ) -> Trained | None:
        """Train a private pass, and store its cost before returning it. `None` if the budget is spent."""
        with self._open() as book:
            same_round = book.values["round"] == [self.run, asked.round]
            if same_round and asked.key in book.values["replies"]:
                return Trained(
                    book.tensors[asked.key],
                    book.tensors[f"{asked.key} optimizer"],
                    **book.values["replies"][asked.key],
                )
            spendings = book.values["runs"].setdefault(self.run, [])
            sharers = _note_sharers(book, self.run, privacy.shared_by)
            reserved = (*asked.reserved, *self.count_cost, *_credited(book, self.run + STATISTICS))
            # The noise is set once, so that training a finished run further cannot thin it.
            noise = (
                spendings[0][0]
                if spendings
                else noise_for(
                    privacy.epsilon, privacy.delta, asked.rate, asked.most_steps, reserved
                )
                / math.sqrt(sharers)
            )
            if spendings and spendings[-1][:2] == [noise, asked.rate]:
                spendings[-1][2] += asked.steps
            else:
                spendings.append([noise, asked.rate, asked.steps])
            spent = epsilon_of([*_credited(book, self.run), *reserved], privacy.delta)
            if spent > privacy.epsilon or self._over_limit(book):
                return None
            trained = train(Mechanism(noise, asked.rate, privacy.clip))
            if not same_round:
                book.tensors = {
                    g: t for g, t in book.tensors.items() if g.endswith((SUMMARY, STATISTICS))
                }
                book.values |= {"round": [self.run, asked.round], "replies": {}}
            book.tensors |= {
                asked.key: trained.weights,
                f"{asked.key} optimizer": trained.optimizer,
            }
            book.values["replies"][asked.key] = {
                key: value for key, value in vars(trained).items() if not isinstance(value, dict)
            }
            book.save(self.folder / FILE)
            return trained

    def release_summary(
        self,
        exact: Mapping[str, Any],
        sensitivity: float,
        noise: float,
        kind: str = SUMMARY,
        shared_by: int | None = None,
        number: int = 1,
    ) -> dict[str, np.ndarray] | None:
        """Return `exact` with Gaussian noise of `noise × sensitivity`, or `None` at the site's limit.

        A run's releases of one kind have rising numbers. Asked for any other, it gives its last again.
        """
        key = self.run + kind
        with self._open() as book:
            numbers = book.values.setdefault("release numbers", {})
            if key not in book.tensors or number > numbers.get(key, 1):
                noise /= math.sqrt(_note_sharers(book, key, shared_by))
                book.values["runs"].setdefault(key, []).append([noise, 1.0, 1])
                numbers[key] = number
                if self._over_limit(book):
                    return None
                random = SecureRandom()
                book.tensors[key] = {
                    name: random.noised(as_array(tensor), noise * sensitivity)
                    for name, tensor in exact.items()
                }
                book.save(self.folder / FILE)
            return {name: as_array(tensor) for name, tensor in book.tensors[key].items()}

    def release_count(self, question: str, exact: int, noise: float) -> int | None:
        """Return a row count with Gaussian noise. `None` at the site's limit.

        A question is paid for once, and gets the same answer ever after, in any run.
        """
        with self._open() as book:
            counts = book.values.setdefault("counts", {})
            if question not in counts:
                book.values["runs"][f"count {question}"] = [[noise, 1.0, 1]]
                if self._over_limit(book):
                    return None
                # The noise is rounded first, so that no digit of a float can give the count away.
                drawn = round(SecureRandom().normal(1, noise).item())
                counts[question] = book.values["last count"] = exact + drawn
                book.save(self.folder / FILE)
            return counts[question]

    def last_count(self) -> int:
        """Return the newest count that has been released, or 0."""
        with self._open() as book:
            return book.values.get("last count", 0)

    def sampling_rate(self) -> float | None:
        """Return the rate of the run's first private pass, if it has made one."""
        with self._open() as book:
            spendings = book.values["runs"].get(self.run)
            return spendings[0][1] if spendings else None

    def spent(self, delta: float) -> Spent:
        """Return the ε spent so far, by this run and by all runs."""
        with self._open() as book:
            spendings = book.values["runs"].get(self.run, [])
            of_run = _credited(book, self.run, self.run + SUMMARY, self.run + STATISTICS)
            shared = book.values.get("shared by")
            return Spent(
                epsilon=epsilon_of(_credited(book, *book.values["runs"]), delta),
                epsilon_of_run=epsilon_of([*of_run, *self.count_cost], delta),
                epsilon_colluding=epsilon_of(_all(book), delta) if shared else None,
                delta=delta,
                noise=spendings[0][0] if spendings else None,
                steps=sum(steps for _, _, steps in spendings),
            )

    def seal(self, fingerprint: str) -> str:
        """Return a fingerprint that still shows a change of rows, but cannot be tested against a guess."""
        with self._open() as book:
            secret = bytes.fromhex(book.values["secret"])
        return hmac.new(secret, fingerprint.encode(), hashlib.sha256).hexdigest()

    def _over_limit(self, book: Bundle) -> bool:
        limit = self.most_epsilon
        return limit is not None and epsilon_of(_all(book), self.most_delta) > limit

    @contextmanager
    def _open(self) -> Iterator[Bundle]:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / ".privacy.lock"):
            if not (self.folder / FILE).exists():
                before = self.earlier / FILE if self.earlier else None
                old = Bundle.load(before).values if before and before.exists() else {}
                values: dict[str, Any] = {
                    "secret": os.urandom(32).hex(),
                    "round": None,
                    "replies": {},
                }
                for key in ("runs", "shared by"):
                    values[key] = {
                        f"before {run}": of_run for run, of_run in old.get(key, {}).items()
                    }
                Bundle(values=values).save(self.folder / FILE)
            yield Bundle.load(self.folder / FILE)


def _note_sharers(book: Bundle, run: str, shared_by: int | None) -> int:
    """A run is credited with the fewest sharers of its noise that it has ever had."""
    known = book.values.setdefault("shared by", {})
    sharers = min(shared_by or 1, known.get(run, 1)) if book.values["runs"].get(run) else shared_by
    known.pop(run, None)
    known |= {run: sharers} if sharers and sharers > 1 else {}
    return sharers or 1


def _credited(book: Bundle, *runs: str) -> list[Spending]:
    """What some runs have spent, counting the noise that other clients add to a shared sum."""
    sharers = book.values.get("shared by", {})
    return [
        (noise * math.sqrt(sharers.get(run, 1)), rate, steps)
        for run in runs
        for noise, rate, steps in book.values["runs"].get(run, ())
    ]


def _all(book: Bundle) -> list[Spending]:
    """What has been spent if only the client's own noise counts."""
    return [spending for run in book.values["runs"].values() for spending in run]
