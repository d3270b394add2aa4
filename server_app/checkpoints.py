"""The server's checkpoint. Clients keep their own state; this names the version of each."""

import time
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

from sarto_core.bundle import Bundle
from sarto_core.runs.folder import RunFolder, state_file
from sarto_core.storage import flush_all
from strategies.base import FederatedStrategy

SAVE_EVERY = 5.0


@dataclass
class Totals:
    """What a run has done so far, over all its resumes."""

    round: int = 0
    up_bytes: int = 0
    down_bytes: int = 0
    exchanges: int = 0
    round_seconds: float = 0.0
    seconds: float = 0.0
    server_seconds: float = 0.0
    converged: bool = False
    secure: bool = False
    """Every sum so far was masked."""
    schedule: dict[str, Any] = field(default_factory=dict)
    """What the run's `Schedule` remembers. A checkpoint holds these keys beside the others."""

    @classmethod
    def of(cls, checkpoint: Bundle) -> Self:
        """Read the totals in a checkpoint."""
        stored = dict(checkpoint.values["totals"])
        known = {f.name: stored.pop(f.name) for f in fields(cls) if f.name in stored}
        return cls(**known, schedule=stored)

    def stored(self) -> dict[str, Any]:
        """Return a copy in the form that a checkpoint holds."""
        stored = asdict(self)
        return stored.pop("schedule") | stored


class Checkpoints:
    """Remembers the end of each round, and writes it when that is due or the run stops.

    What is written is never the strategy's live state, which a stop in mid-round leaves half made.
    """

    def __init__(self, folder: RunFolder, strategy: FederatedStrategy) -> None:
        self._folder, self._strategy = folder, strategy
        self._unsaved: Bundle | None = None
        self._saved_at = time.monotonic()

    def restore(self) -> Totals:
        """Load the checkpoint into the strategy, and return the run's totals."""
        stored, registry = Bundle.load(self._folder.checkpoint_file), self._strategy.roster
        if registry.downlink:
            registry.downlink.restore(stored)
        self._strategy.state = Bundle(stored.tensors, stored.values["strategy"])
        registry.state_version, registry.rounds_trained = (
            stored.values["turn"],
            stored.values["rounds_trained"],
        )
        registry.accepted, registry.saved = (
            stored.values["accepted"],
            dict(stored.values["accepted"]),
        )
        return Totals.of(stored)

    def remember(self, totals: Totals) -> None:
        """Keep a copy of the present state, to be written by the next `save`."""
        state, registry = self._strategy.state.copy(), self._strategy.roster
        registry.settled = dict(registry.accepted)
        values = {
            "strategy": state.values,
            "turn": registry.state_version,
            "accepted": registry.settled,
            "rounds_trained": dict(registry.rounds_trained),
            "totals": totals.stored(),
        }
        copies = registry.downlink.stored() if registry.downlink else Bundle()
        self._unsaved = Bundle(state.tensors | copies.tensors, values | copies.values)

    def save_if_due(self, next_round_seconds: float) -> None:
        """Save if enough time would have passed by the end of the next round."""
        # A round of real clients is dear, and a private one that is played twice is paid for twice.
        config = self._strategy.config
        every_round = config.engine.name == "deployment" or config.private
        if every_round or time.monotonic() + next_round_seconds - self._saved_at >= SAVE_EVERY:
            self.save()

    def save(self) -> None:
        """Write what was last remembered, after the clients' states that it names."""
        if self._unsaved is None:
            return
        registry, accepted = self._strategy.roster, self._unsaved.values["accepted"]
        # What the checkpoint names must reach the disk before it does.
        changed = {name: v for name, v in accepted.items() if registry.saved.get(name) != v}
        files = [state_file(self._folder.client(name), v) for name, v in changed.items()]
        flush_all([self._folder.history_file, *files])
        self._unsaved.save(self._folder.checkpoint_file)
        registry.saved, self._unsaved, self._saved_at = accepted, None, time.monotonic()
