"""Cordial learning (Shitrit and Bistritz, 2026): the server picks common batches, and relays.

A round is one exchange of many steps. A client gets its batches with its peers' embeddings of those
rows, trains, and returns its own embeddings of the next round's rows. So an embedding is up to one
round old.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sarto_core.bundle import Bundle, Weights
from sarto_core.data.pipeline.position_split import SPLIT_NAMES
from sarto_core.errors import RunError, UserError
from sarto_core.methods.cordial import is_sorted, join_embeddings, ranks_in
from sarto_core.names import name_some
from sarto_core.runs.federation import Federation
from sarto_core.seeds import stream
from strategies.base import Ask, Exchange, FederatedStrategy, Round
from strategies.cordial import prediction

log = logging.getLogger("sarto")


class Cordial(FederatedStrategy):
    """Passes embeddings between the clients, and holds no weights."""

    _drawn: tuple[int, Tensor, Tensor] | None = None

    def begin(self, initial: Weights) -> None:
        config, names = self.config, self.roster.rows
        if config.algorithm.last_epochs:
            raise UserError(
                "algorithm=cordial has no last pass: it would train without the peers. Leave it out."
            )
        linear = all(
            config.for_client(name).model.name == "linear" and not self.roster.schemas[name].classes
            for name in names
        )
        plain = config.train.optimizer == "sgd" and not config.train.momentum
        if self.settings.variant == "linear" and not (linear and plain):
            raise UserError(
                "algorithm.variant=linear is for regression with model=linear and plain SGD. "
                "Set algorithm.variant=deep."
            )

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        if not self.state.tensors:
            yield from self._meet()
            yield from self._gather(self._requests(cohort), "embed", number)
        if (holder := self.settings.labels_at) is not None:  # it answers with its residuals
            yield from self._gather(self._relayed(number, [holder]), "train", number)
        sent = self._relayed(number, list(self._requests(cohort)))
        every = self.config.eval_every
        scored = every and (number % every == 0 or number == self.config.rounds)
        yield from self._gather(sent, "train", number + 1, ["val"] if scored else [])

    def conclude(self) -> Round:
        yield from self._gather(self._requests(self.roster.rows), "embed", None, ["val", "test"])

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        return {name: self._held_out(name, "val") for name in clients}

    def deliver_last(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        return {name: self._held_out(name, "val", "test") for name in clients}

    def details(self) -> dict[str, int]:
        return {"steps": self.config.rounds * len(self._batches(1))}

    def extend_results(self, results: dict[str, Any]) -> None:
        for client in results["clients"].values():
            client.setdefault("peers", {})

    @classmethod
    def predict_at_sites(cls, federation: Federation, client: str, ask: Ask) -> dict[str, Any]:
        return prediction.predict_at_sites(federation, client, ask)

    def _meet(self) -> Round:
        counts = {name: count.model_dump() for name, count in self.roster.rows.items()}
        expect = {
            name: {"keys": {s: torch.empty(count[s], dtype=torch.int64) for s in SPLIT_NAMES}}
            for name, count in counts.items()
        }
        updates = yield Exchange(dict.fromkeys(counts, Bundle()), expect, "keys")
        keys = {name: update.tensors["keys"] for name, update in updates.items()}
        if failed := [
            n for n in counts if n not in keys or not all(map(is_sorted, keys[n].values()))
        ]:
            raise RunError(
                f"No usable keys came from {name_some(failed)}. The first round needs every client."
            )
        _check_overlap(keys)
        self.state.tensors |= {f"keys {slot}": keys[name] for slot, name in enumerate(counts)}

    def _requests(self, clients: Iterable[str]) -> dict[str, Bundle]:
        """An empty message for each client that sends embeddings. Nobody needs a sole label holder's."""
        return {name: Bundle() for name in clients if name != self.settings.labels_at}

    def _relayed(self, number: int, cohort: Sequence[str]) -> dict[str, Bundle]:
        """Each client's batches of a round, with what its peers have sent of those rows."""
        (rows, places), sent = self._rows_of(number), {}
        peers, found = {n: self.roster.schemas[n].peers for n in cohort}, self._embedded("train")
        sizes = {peer: size for sizes in peers.values() for peer, size in sizes.items()}
        relayed = {peer: join_embeddings({peer: size}, found, rows) for peer, size in sizes.items()}
        for name in cohort:
            ranks = ranks_in(self._keys(name)["train"], rows)
            held = ranks >= 0
            batch = {
                "ranks": ranks[held].int(),
                "peers": torch.cat([relayed[peer] for peer in peers[name]], dim=1)[held],
                "steps": torch.where(held, held.cumsum(0) - 1, -1)[places].int(),
            }
            sent[name] = Bundle({"batch": batch})
        return sent

    def _rows_of(self, number: int) -> tuple[Tensor, Tensor]:
        """A round's sorted keys, and its batches as places among them. The round before asks too."""
        if self._drawn is None or self._drawn[0] != number:
            rows, places = self._batches(number).unique(return_inverse=True)
            self._drawn = number, rows, places
        return self._drawn[1:]

    def _batches(self, number: int) -> Tensor:
        """A row of keys for each step. The linear variant's is two independent batches."""
        train, known = self.config.train, self._training_keys
        steps = train.steps or train.epochs * -(-len(known) // train.batch_size)
        random = stream(self.config.seed, "batches", number)
        if self.settings.variant == "linear":
            return known[random.integers(len(known), size=(steps, 2 * train.batch_size))]
        size = min(train.batch_size, len(known))
        epochs = [random.permutation(len(known)) for _ in range(-(-steps * size // len(known)))]
        return known[np.concatenate(epochs)[: steps * size].reshape(steps, size)]

    def _gather(
        self, sent: dict[str, Bundle], exchange: str, coming: int | None, whole: Sequence[str] = ()
    ) -> Round:
        """Ask also for embeddings: of the rows of round `coming`, and of `whole` splits."""
        rows, asked, expect = None if coming is None else self._rows_of(coming)[0], {}, {}
        for name, payload in sent.items():
            keys, size = self._keys(name), self.roster.schemas[name].outputs
            wanted = asked[name] = {split: keys[split] for split in whole}
            if rows is not None:
                wanted["train"] = rows[ranks_in(keys["train"], rows) >= 0]
            payload.tensors["asked"] = {s: ranks_in(keys[s], wanted[s]).int() for s in wanted}
            expect[name] = {"embeddings": {s: torch.empty(len(wanted[s]), size) for s in wanted}}
        updates = yield Exchange(sent, expect, exchange)
        for name, slot in self._slots.items():
            if name not in sent and f"embeddings {slot}" in self.state.tensors:
                continue
            found = updates[name].tensors["embeddings"] if name in updates else {}
            self.state.tensors[f"embeddings {slot}"] = found
            self.state.tensors[f"embedded keys {slot}"] = asked[name] if found else {}

    def _held_out(self, client: str, *splits: str) -> Bundle:
        keys, peers = self._keys(client), self.roster.schemas[client].peers
        return Bundle(
            {"held out": {s: join_embeddings(peers, self._embedded(s), keys[s]) for s in splits}}
        )

    def _embedded(self, split: str) -> dict[str, tuple[Tensor, Tensor]]:
        """Each client's latest embeddings of rows of that split, with their keys."""
        tensors = self.state.tensors
        return {
            name: (tensors[f"embeddings {slot}"][split], tensors[f"embedded keys {slot}"][split])
            for name, slot in self._slots.items()
            if split in tensors[f"embeddings {slot}"]
        }

    def _keys(self, client: str) -> Weights:
        return self.state.tensors[f"keys {self._slots[client]}"]

    @cached_property
    def _slots(self) -> dict[str, int]:
        return {name: slot for slot, name in enumerate(self.roster.rows)}

    @cached_property
    def _training_keys(self) -> Tensor:
        return torch.cat([self._keys(name)["train"] for name in self._slots]).unique()


def _check_overlap(keys: Mapping[str, Weights]) -> None:
    sides = [torch.cat([held[split] for held in keys.values()]) for split in SPLIT_NAMES]
    distinct = torch.cat([side.unique() for side in sides])
    if torn := len(distinct) - len(distinct.unique()):
        raise UserError(
            f"{torn:,} keys are on different sides of the split at different clients. The column of "
            "split.by or split.group must be the same everywhere: correct it, or leave that out."
        )
    known, holders = sides[0].unique(return_counts=True)
    apart = [n for n, held in keys.items() if holders[ranks_in(known, held["train"])].max() == 1]
    if len(apart) == len(keys):
        raise UserError(
            "No two clients have a training row with the same key. "
            "Check data.key, and that all write it in the same way."
        )
    if apart:
        log.warning("No peer has a training row of %s. Check data.key there.", name_some(apart))
