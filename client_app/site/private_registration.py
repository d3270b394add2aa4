"""What a client may say at registration of a private run."""

import hashlib
import json
import logging
import math
from pathlib import Path

from client_app.policy import Policy
from client_app.privacy.ledger import Ledger
from sarto_core.accounting import Spending, noise_for
from sarto_core.config import Config
from sarto_core.config.defences import DpSgd
from sarto_core.config.fields import StrictModel
from sarto_core.data.schema import RowCounts, Summary
from sarto_core.errors import UserError
from sarto_core.storage import read_record, write_json

log = logging.getLogger("sarto")
FILE = "roll_call.json"
_WITHHELD = "withheld"
_NOISE_FACTOR = 5
"""A count has 5 times the noise that would use the whole budget, and so takes 1/25 of it."""
_MADE_FROM_ROWS = (
    "features-*.npy",
    "alone/features-*.npy",
    "alone.safetensors",
    "last-pass-*.safetensors",
)


class Registration(StrictModel):
    """A real site's record of its registration for a run."""

    fingerprint: str
    """Of the rows that the run reads. Under privacy it stays at the site."""
    sent_fingerprint: str = _WITHHELD
    question: str | None = None
    """Under privacy, a digest of the settings that choose the rows."""
    count: float = 0
    """Their number, with noise."""
    noise: float | None = None
    """The standard deviation of that noise, if the run paid for a count."""

    @property
    def began_in_format_1(self) -> bool:
        """Whether the run's server was told the exact count and a fingerprint."""
        return self.question is None or self.sent_fingerprint != _WITHHELD

    def cost(self, config: Config) -> tuple[Spending, ...]:
        """Return the privacy that the count spent. Clients that share noise must all reckon alike."""
        noise = _noise(config, None) if config.privacy.shared_by else self.noise
        return ((noise, 1.0, 1),) if noise else ()

    def counts(self, config: Config) -> RowCounts:
        """Return the noised total, divided by the shares of the split."""
        val, test = config.split.val, config.split.test
        shares = {"train": 1 - val - test, "val": val, "test": test}
        return RowCounts(**{key: math.ceil(self.count * share) for key, share in shares.items()})


def private_summary(exact: Summary, registration: Registration, config: Config) -> Summary:
    """Build a real site's summary from what does not depend on its rows, and the noised count."""
    kept = ("kind", "inputs", "classes", "values")
    return Summary(
        rows=registration.counts(config),
        fingerprint=registration.sent_fingerprint,
        description={key: exact.description[key] for key in kept if key in exact.description},
    )


def register(exact: Summary, config: Config, policy: Policy, ledger: Ledger) -> Registration:
    """Find a private run's row count, and pay for it if nobody has asked this question before.

    A run keeps its count, and goes on, when the rows change: stopping would tell the server so.
    """
    path = Path(config.out, FILE) if config.out else None
    earlier = read_record(path, Registration) if path and path.exists() else None
    if policy.max_epsilon and policy.holds_a_file:
        _refuse_split_by_position(config)
    question, noise = _question(config, policy), _noise(config, policy.max_epsilon)
    found = earlier or Registration(fingerprint=exact.fingerprint)
    if earlier and earlier.question is None:
        found = _continued(earlier, question, config, ledger)
    if found.question is None:
        total = sum(exact.rows.model_dump().values())
        noised = ledger.release_count(f"{question} {_version(policy)}", total, noise)
        # A count near 0 would make each step's gradient far too long.
        count = max(noise, ledger.last_count() if noised is None else noised)
        paid = None if noised is None else noise
        found = found.model_copy(update={"question": question, "count": count, "noise": paid})
    if path and found.fingerprint != exact.fingerprint:
        log.warning("The run's rows have changed since it began. It goes on with the new ones.")
        for stale in (file for pattern in _MADE_FROM_ROWS for file in path.parent.glob(pattern)):
            stale.unlink()
        found = found.model_copy(update={"fingerprint": exact.fingerprint})
    if path and found != earlier:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_json(path, found.model_dump())
    return found


def _refuse_split_by_position(config: Config) -> None:
    """Only a run that format 1 began, or one that starts from such a run, keeps that split."""
    paths = [Path(folder, FILE) for folder in (config.out, config.init) if folder]
    records = [read_record(path, Registration) for path in paths if path.exists()]
    old = any(record.began_in_format_1 for record in records)
    if config.split.follows == "position" and not old:
        raise UserError(
            "This site has --max-epsilon, and takes no split.follows=position, under which one row "
            "moves others in or out of training. Leave it out, and start without init."
        )


def _continued(old: Registration, question: str, config: Config, ledger: Ledger) -> Registration:
    """Take up a run that format 1 began. Its server has the exact count and the sealed fingerprint.

    The count follows from the sampling rate in the ledger, so the run's budget holds as planned.
    """
    changes: dict[str, object] = {"sent_fingerprint": ledger.seal(old.fingerprint)}
    if rate := ledger.sampling_rate():
        train = (round(1 / rate) - 0.5) * config.train.batch_size
        share = 1 - config.split.val - config.split.test
        changes |= {"question": question, "count": train / share}
    return old.model_copy(update=changes)


def _noise(config: Config, limit: float | None) -> float:
    privacy = config.privacy
    assert isinstance(privacy, DpSgd)
    epsilon = max(0.2, min(privacy.epsilon, limit or math.inf))
    return _NOISE_FACTOR * noise_for(epsilon, privacy.delta, 1.0, 1)


def _question(config: Config, policy: Policy) -> str:
    """It is made of settings alone: equal answers must not show that two of them pick the same rows."""
    asked = config.model_dump(mode="json", include={"data": True, "split": {"by", "group"}})
    if not policy.holds_a_file:
        asked |= config.model_dump(mode="json", include={"partition", "seed"})
    text = json.dumps([asked, policy.part, policy.share_labels, _noise(config, policy.max_epsilon)])
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _version(policy: Policy) -> str:
    """A digest that changes when the operator gives the site other data."""
    path = Path(policy.data)
    if policy.holds_a_file and path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:32]
    files = sorted(filter(Path.is_file, path.rglob("*"))) if policy.holds_a_file else []
    listing = [(str(file), file.stat().st_size) for file in files]
    return hashlib.sha256(json.dumps(listing).encode()).hexdigest()[:32]
