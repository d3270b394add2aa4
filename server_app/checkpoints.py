"""The server's checkpoint. Clients keep their own state; this names the version of each."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any, Self

from sarto_core.bundle import Bundle
from sarto_core.runs.folder import RunFolder, state_file
from sarto_core.storage import flush_all
from strategies.base import FederatedStrategy

SAVE_EVERY = 5.0


@dataclass
class Totals:
    round: int = 0
    up_bytes: int = 0
    down_bytes: int = 0
    round_seconds: float = 0.0
    seconds: float = 0.0
    server_seconds: float = 0.0
    opened: int = 1
    """How many batches have begun."""
    arrivals: dict[str, Any] = field(default_factory=dict)
    """The test scores of newcomers' first models."""
    batches: list[dict[str, Any]] = field(default_factory=list)
    """Those that are over, each as a `Batch`."""

    @classmethod
    def stored_in(cls, folder: RunFolder) -> Self:
        return cls(**Bundle.load(folder.checkpoint_file).values["totals"])


class Checkpoints:
    """Remembers the end of each round, and writes it when that is due or the run stops.

    What is written is never the strategy's live state, which a stop in mid-round leaves half made.
    """

    def __init__(self, folder: RunFolder, strategy: FederatedStrategy) -> None:
        self._folder, self._strategy = folder, strategy
        self._unsaved: Bundle | None = None
        self._saved_at = time.monotonic()

    def restore(self) -> Totals:
        stored, roster = Bundle.load(self._folder.checkpoint_file), self._strategy.roster
        self._strategy.state = Bundle(stored.tensors, stored.values["strategy"])
        roster.turn, roster.rounds_trained = stored.values["turn"], stored.values["rounds_trained"]
        roster.accepted, roster.saved = stored.values["accepted"], dict(stored.values["accepted"])
        return Totals(**stored.values["totals"])

    def remember(self, totals: Totals) -> None:
        state, roster = self._strategy.state.copy(), self._strategy.roster
        roster.settled = dict(roster.accepted)
        values = {
            "strategy": state.values,
            "turn": roster.turn,
            "accepted": roster.settled,
            "rounds_trained": dict(roster.rounds_trained),
            "totals": asdict(totals),
        }
        self._unsaved = Bundle(state.tensors, values)

    def save_if_due(self, next_round_seconds: float) -> None:
        # A round of real clients is dear, and a private one that is played twice is paid for twice.
        config = self._strategy.config
        every_round = config.engine.name == "deployment" or config.private
        if every_round or time.monotonic() + next_round_seconds - self._saved_at >= SAVE_EVERY:
            self.save()

    def save(self) -> None:
        if self._unsaved is None:
            return
        roster, accepted = self._strategy.roster, self._unsaved.values["accepted"]
        # What the checkpoint names must reach the disk before it does.
        changed = {name: turn for name, turn in accepted.items() if roster.saved.get(name) != turn}
        files = [state_file(self._folder.client(name), turn) for name, turn in changed.items()]
        flush_all(self._folder.path, [self._folder.history_file, *files])
        self._unsaved.save(self._folder.checkpoint_file)
        roster.saved, self._unsaved, self._saved_at = accepted, None, time.monotonic()
