"""The server's steps around a masked sum: it relays keys and shares, and takes the masks off.

Keys for the next sum travel with the shares that open the last, so a sum takes two round trips. When
a client has dropped out it takes a third, in which the others agree on who is left.
"""

import hashlib
import logging
import secrets
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np
from flwr.app import Message

from sarto_core.config.secure import FEWEST_CLIENTS
from sarto_core.masking import shamir
from sarto_core.masking.groups import Group
from sarto_core.masking.keys import PublicIdentity, agree, mask_key, public_key
from sarto_core.masking.messages import Invitation, KeyReply, KeyRequest, Masking, Opening
from sarto_core.masking.packing import Precision
from sarto_core.masking.ring import add_mask
from sarto_core.names import printable
from sarto_core.protocol.messages import MessageType
from strategies.runtime.registry import ClientRegistry

log = logging.getLogger("sarto")
Result = TypeVar("Result")
Steps = Generator[list[Message], Iterable[Message], Result]
"""Yields the messages of each round trip, and gets back their replies."""


@dataclass
class SharedKeys:
    """One group's keys, which serve one sum."""

    group: Group
    replies: dict[str, KeyReply] = field(default_factory=dict)
    """Of the members that have shared theirs."""

    def neighbours(self, name: str, among: Mapping[str, object]) -> list[str]:
        """Return a member's neighbours that are `among` some clients."""
        return [other for other in self.group.holders(name) if other != name and other in among]

    def suffice(self, survivors: Iterable[str]) -> bool:
        """Say whether these clients hold enough shares of every secret."""
        left, group = set(survivors), self.group
        counts = (len(left.intersection(group.holders(name))) for name in self.replies)
        return min(counts, default=0) >= group.threshold

    def willing(self, senders: Sequence[str]) -> list[str]:
        """Return the most of `senders` that are, together, as many as each of them asks for."""
        kept = sorted(senders, key=lambda name: self.replies[name].fewest)
        while kept and self.replies[kept[-1]].fewest > len(kept):
            kept.pop()
        return kept

    def masking(self, name: str, precision: Precision, weighted: list[str]) -> Masking:
        """Return what a member needs to mask its term."""
        others = {other: self.replies[other] for other in self.neighbours(name, self.replies)}
        return Masking(
            group=self.group.id,
            offers={other: reply.offer for other, reply in others.items() if reply.offer},
            shares={other: reply.sealed_shares[name] for other, reply in others.items()},
            precision=precision,
            weighted=weighted,
        )


@dataclass
class MaskedSum:
    """The sum of the masked terms that arrived."""

    keys: SharedKeys
    survivors: list[str]
    vectors: list[np.ndarray]
    question: str

    def unmask(self, replies: Mapping[str, KeyReply]) -> bool:
        """Take the masks off in place, and say whether the survivors' shares were enough and right."""
        group, survivors = self.keys.group, dict.fromkeys(self.survivors)
        offers = {name: reply.offer for name, reply in self.keys.replies.items() if reply.offer}
        for name, offer in offers.items():
            given = [h for h in group.holders(name) if h in replies and name in replies[h].shares]
            shares = {group.points[h]: int(replies[h].shares[name], 16) for h in given}
            needed = max(group.threshold, self.keys.replies[name].fewest)
            secret = shamir.combine(dict(list(shares.items())[:needed]))
            if name in survivors:
                if hashlib.sha256(seed := shamir.as_bytes(secret)).hexdigest() != offer.seed_digest:
                    return False
                add_mask(self.vectors, seed, subtract=True)
            elif public_key(key := mask_key(secret)) != offer.key:
                return False
            else:
                for other in self.keys.neighbours(name, survivors):
                    seed = agree(key, offers[other].key, group.digest, self.question)
                    add_mask(self.vectors, seed, subtract=name > other)
        return True


class KeyExchange:
    """Knows the clients' identities, and holds the keys that they have made for the next sum."""

    def __init__(self, registry: ClientRegistry, deadline: float | None) -> None:
        self._registry, self._deadline = registry, deadline
        self.round = 0
        self.identities: dict[str, PublicIdentity] = {}
        """Of the clients that can send, and that answered when they were last asked."""
        self.objections: dict[str, str] = {}
        self._asked: set[str] = set()
        self._next: list[SharedKeys] = []

    def identify(self, clients: Iterable[str]) -> Steps[None]:
        """Ask for the identities of those who have never been asked."""
        if new := [name for name in clients if name not in self._asked]:
            yield from self._ask(dict.fromkeys(new, KeyRequest()))

    def share(self, parts: Sequence[Sequence[str]]) -> Steps[list[SharedKeys]]:
        """Return new keys for each part of a cohort that has enough clients at hand."""
        yield from self.identify(name for part in parts for name in part)
        found, self._next = self._next, []
        if [keys.group.members for keys in found] == self._at_hand(parts) and found:
            return found
        for _ in range(2):  # the second time, without those who did not answer
            found = self._new_keys(parts)
            yield from self._invite(parts, found, {})
            if found and all(keys.suffice(keys.replies) for keys in found):
                break
        return [keys for keys in found if keys.suffice(keys.replies)]

    def open(
        self, sums: Sequence[MaskedSum], next_parts: Sequence[Sequence[str]]
    ) -> Steps[list[MaskedSum]]:
        """Unmask `sums`, and return those that could be. `next_parts` share keys for another."""
        openings = {
            name: Opening(group=one.keys.group.id, survivors=one.survivors, signatures={})
            for one in sums
            for name in one.survivors
        }
        if short := [one for one in sums if len(one.survivors) < len(one.keys.replies)]:
            yield from self._collect_signatures(short, openings)
        self._next = self._new_keys(next_parts)
        replies = yield from self._invite(next_parts, self._next, openings)
        if not all(keys.suffice(keys.replies) for keys in self._next):
            self._next = []
        return [one for one in sums if one.unmask(replies)]

    def _collect_signatures(
        self, sums: Sequence[MaskedSum], openings: dict[str, Opening]
    ) -> Steps[None]:
        names = [name for one in sums for name in one.survivors]
        unsigned = {
            name: openings.pop(name).model_copy(update={"signatures": None}) for name in names
        }
        replies = yield from self._ask({n: KeyRequest(opening=o) for n, o in unsigned.items()})
        signed = {name: reply.signature for name, reply in replies.items() if reply.signature}
        for one in sums:
            for name in filter(signed.__contains__, one.survivors):
                theirs = {other: signed[other] for other in one.keys.neighbours(name, signed)}
                openings[name] = unsigned[name].model_copy(update={"signatures": theirs})

    def _at_hand(self, parts: Sequence[Sequence[str]]) -> list[list[str]]:
        present = ([name for name in part if name in self.identities] for part in parts)
        return [names for names in present if len(names) >= FEWEST_CLIENTS]

    def _new_keys(self, parts: Sequence[Sequence[str]]) -> list[SharedKeys]:
        groups = (Group(id=secrets.token_hex(16), members=names) for names in self._at_hand(parts))
        return [SharedKeys(group) for group in groups]

    def _invite(
        self,
        parts: Sequence[Sequence[str]],
        wanted: Sequence[SharedKeys],
        openings: Mapping[str, Opening],
    ) -> Steps[dict[str, KeyReply]]:
        """Everyone in `parts` is asked, so that a client which has come back is noticed."""
        known = dict(self.identities)
        invitations = {
            name: Invitation(
                group=keys.group, identities={n: known[n] for n in keys.neighbours(name, known)}
            )
            for keys in wanted
            for name in keys.group.members
        }
        requests = {
            name: KeyRequest(opening=openings.get(name), invitation=invitations.get(name))
            for name in (*openings, *(name for part in parts for name in part))
        }
        replies = yield from self._ask(requests)
        for keys in wanted:
            for name in filter(replies.__contains__, keys.group.members):
                reply = replies[name]
                whole = reply.sealed_shares.keys() == invitations[name].identities.keys()
                if reply.offer and whole and reply.identity == known[name]:
                    keys.replies[name] = reply
        return replies

    def _ask(self, requests: Mapping[str, KeyRequest]) -> Steps[dict[str, KeyReply]]:
        registry, self._asked = self._registry, self._asked | requests.keys()
        messages = [
            registry.message(name, MessageType.KEYS, request, None, self._deadline, self.round)
            for name, request in requests.items()
            if name in registry.nodes
        ]
        replies = registry.collect(requests, (yield messages), KeyReply)
        for name, request in requests.items():
            reply = replies.headers.get(name)
            self.identities.pop(name, None)
            if reply and reply.can_send and not reply.objection:
                self.identities[name] = reply.identity
            if reply and (reply.objection or request.invitation):
                self.objections[name] = reply.objection or ""
            elif not reply and replies.faults[name].detail:
                log.warning("In a masked sum, %s", printable(f"{name} {replies.faults[name]}"))
        return replies.headers
