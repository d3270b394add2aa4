"""pFedDSH: pFedHN in which each batch of clients claims channels, and later batches cannot change them.

A batch's model is the hypernetwork's under that batch's mask. When a later batch ends, the server
can tune each earlier client's subnetwork on images that it inverts from the clients' models.
"""

import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch

from sarto_core.bundle import Bundle, Weights
from sarto_core.errors import UserError
from sarto_core.methods.pfeddsh import masks
from sarto_core.methods.pfeddsh.links import Link, links_of, output_reader
from sarto_core.models.parts import head_tensors
from sarto_core.seeds import derive_seed
from strategies.base import Exchange, Round
from strategies.pfeddsh import mask_learning
from strategies.pfeddsh.replay import Replay, Subnetwork, check_replay, contact_sheet
from strategies.pfedhn import PFedHn

log = logging.getLogger("sarto")


class PFedDsh(PFedHn):
    """Trains a hypernetwork whose channels each wave of clients claims in turn."""

    def begin(self, initial: Weights) -> None:
        claimed = {link.layer: torch.zeros(link.channels, dtype=torch.bool) for link in self._links}
        self._check_replay()
        trained = [p for p in self.architecture.parameters() if p.requires_grad]
        if len(trained) < len(list(self.architecture.named_parameters(remove_duplicate=False))):
            raise UserError(
                "algorithm=pfeddsh freezes weights by channel, and this model has frozen or tied "
                "ones of its own. Let every layer train, each with its own weights."
            )
        super().begin(initial)
        self.state.values |= {"batches": [], "round": 0}
        self._open_mask(claimed)

    def welcome(self, newcomers: Sequence[str]) -> None:
        """Freeze the channels and the classifiers of the wave before."""
        self._check_replay()
        tensors, batches, head = (
            self.state.tensors,
            self.state.values["batches"],
            head_tensors(self.architecture),
        )
        ending = [
            name
            for name in self.roster.rows
            if name in self.roster.earlier and self._batch_of(name) is None
        ]
        for name in ending:
            model = self.model_of(name)
            tensors[self.group_of(name, "own")] = {
                n: model[n] for n in model if n in head or n in tensors["rest"]
            }
        tensors[f"mask {len(batches)}"], claimed = self._mask, self._union
        batches.append(ending)
        if full := [layer for layer, channels in claimed.items() if channels.all()]:
            log.warning(
                "Batch %d finds no free channel in %s, and reuses the others' there. For more "
                "room, start with a lower algorithm.claim or a wider model.",
                *(len(batches) + 1, ", ".join(full)),
            )
        self._open_mask(claimed)
        # What free channels feed into claimed ones starts at 0, so the new model begins as the last.
        self.network.clear(masks.crossing(self._links, claimed, tensors["bias"]))

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        tensors, claimed = self.state.tensors, self.state.tensors["claimed"]
        self.state.values["round"] = number
        sent = self.deliver(cohort)
        expect = {
            n: {"model": bundle.tensors["model"], "gate gradients": tensors["logits"]}
            for n, bundle in sent.items()
        }
        updates = yield Exchange(sent, expect)
        free = {n: ~held for n, held in masks.frozen(self._links, claimed, tensors["bias"]).items()}
        self.move_embeddings(self.learn(sent, updates, free if self.roster.earlier else None))
        if updates and number <= mask_learning.soft_rounds(self.config.rounds):
            pulls = {name: update.tensors["gate gradients"] for name, update in updates.items()}
            pull = self.aggregate(
                pulls, {n: torch.zeros_like(z) for n, z in tensors["logits"].items()}
            )
            claim, price = self.settings.claim, self.settings.price
            tensors["logits"] = {
                layer: mask_learning.stepped(z, pull[layer], claimed[layer], claim, price)
                for layer, z in tensors["logits"].items()
            }

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        tensors, number = self.state.tensors, self.state.values["round"]
        opened = {
            layer: mask_learning.gates_at(z, number, self.config.rounds)
            if number
            else tensors["claimed"][layer].float()
            for layer, z in tensors["logits"].items()
        }
        mask = {"gates": opened, "claimed": tensors["claimed"]}
        return {
            name: self._offer(name)
            if name in self.roster.earlier
            else Bundle({"model": self.model_of(name)} | mask)
            for name in clients
        }

    def common_model(self) -> Weights:
        model = super().common_model()
        unread = masks.crossing(self._links, self._mask, model)
        return model | {name: model[name].masked_fill(mask, 0) for name, mask in unread.items()}

    def close_batch(self) -> None:
        tensors, newest = self.state.tensors, self.roster.training
        for stale in "union", "synthetic":
            tensors.pop(stale, None)
        union = self.settings.union
        if self.settings.replay is True if union == "auto" else union:
            models = {name: self.model_of(name) for name in newest}
            tensors["union"] = self.aggregate(models, models[newest[0]])
            shares = torch.stack([self.weight(n) * self.class_shares(n) for n in newest]).sum(0)
            tensors["union classes"] = {"shares": shares / shares.sum()}
        if not self.settings.replay:
            return
        seed = derive_seed(self.config.seed, "replay", len(self.state.values["batches"]))
        replay = Replay(self.architecture, self.schema, self.settings, seed)
        earlier = {n: self._subnetwork(n) for n in self.roster.rows if n in self.roster.earlier}
        tensors["synthetic"] = replay.prepare(
            {n: self._subnetwork(n) for n in newest},
            earlier if self.settings.teachers == "all" else {},
        )
        together: dict[object, dict[str, Subnetwork]] = {}
        for name, frozen in earlier.items():
            group = name if self.settings.replay_into == "copies" else self._batch_of(name)
            together.setdefault(group, {})[name] = frozen
        # Each time from the frozen one: a client may have refused the last offer, for good reason.
        for students in together.values():
            tensors |= {self.group_of(n, "replayed"): w for n, w in replay.tune(students).items()}

    def details(self) -> dict[str, Any]:
        tensors, capacity = self.state.tensors, []
        past = (tensors[f"mask {batch}"] for batch in range(len(self.state.values["batches"])))
        before = torch.tensor(False)
        for mask in (*past, self._mask):
            used = torch.cat([mask[link.layer] for link in self._links])
            shares = {"used": used, "reused": used & before, "claimed": (before := used | before)}
            capacity.append(
                {key: channels.float().mean().item() for key, channels in shares.items()}
            )
        images = tensors.get("synthetic")
        return {"capacity": capacity} | (
            {"synthetic": contact_sheet(images, self.schema)} if images else {}
        )

    @cached_property
    def _links(self) -> list[Link]:
        return links_of(self.architecture)

    @property
    def _mask(self) -> Weights:
        return {
            layer: mask_learning.mask_of(z) for layer, z in self.state.tensors["logits"].items()
        }

    @property
    def _union(self) -> Weights:
        return {
            layer: channels | self.state.tensors["claimed"][layer]
            for layer, channels in self._mask.items()
        }

    def _check_replay(self) -> None:
        if self.settings.replay and self.config.batch_count > 1:
            check_replay(self.architecture, self.schema)

    def _open_mask(self, claimed: Weights) -> None:
        batch = len(self.state.values["batches"])
        random = torch.Generator().manual_seed(derive_seed(self.config.seed, "mask", batch))
        logits = {
            n: mask_learning.first_logits(channels, self.settings.claim, random)
            for n, channels in claimed.items()
        }
        self.state.tensors |= {"claimed": claimed, "logits": logits}
        self.state.values["round"] = 0

    def _batch_of(self, client: str) -> int | None:
        """`None` until it is frozen."""
        return next(
            (n for n, names in enumerate(self.state.values["batches"]) if client in names), None
        )

    def _entries(self, client: str, model: Weights) -> Weights:
        batch = self._batch_of(client)
        mask = self._mask if batch is None else self.state.tensors[f"mask {batch}"]
        return masks.within(self._links, mask, model)

    def _subnetwork(self, client: str) -> Subnetwork:
        model = self.model_of(client)
        small = masks.packed(model, self._entries(client, model))
        return Subnetwork(small, self.class_shares(client), self.weight(client))

    def _offer(self, client: str) -> Bundle:
        tensors, like = self.state.tensors, self.state.tensors["bias"] | self.state.tensors["rest"]
        small = tensors.get(self.group_of(client, "replayed")) or self._subnetwork(client).weights
        weights = masks.unpacked(small, self._entries(client, like), like)
        offer = Bundle({"model": weights})
        if "union" in tensors:
            union, bias = (
                masks.folded(self._links, self._union, tensors["union"]),
                f"{output_reader(self._links)}.bias",
            )
            if self.schema.classes and bias in union:
                union[bias] = (
                    union[bias]
                    + (self.class_shares(client) / tensors["union classes"]["shares"]).log()
                )
            offer.tensors["union"] = union
        return offer
