"""A client's steps of secure aggregation: it shares out keys, masks one term, and helps to open one sum.

Every step is on disk before its reply leaves. So a repeated message gets the same reply, and no
restart lets a mask be used for a second term, or a sum be opened over a second set of clients.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from sarto_core.bundle import Bundle, digest, is_finite
from sarto_core.config.secure import FEWEST_CLIENTS
from sarto_core.errors import UserError
from sarto_core.masking import shamir
from sarto_core.masking.groups import Group
from sarto_core.masking.keys import Identity, PublicIdentity, agree, mask_key, public_key
from sarto_core.masking.messages import Invitation, KeyReply, KeyRequest, Masking, Offer, Opening
from sarto_core.masking.packing import GROUP, as_payload, to_vectors
from sarto_core.masking.ring import add_mask
from sarto_core.protocol.messages import Contribution, Question

Header = TypeVar("Header", bound=Contribution)
FILE = "masks.safetensors"
_SUMS_KEPT = 2
"""The one that is being opened, and the next."""


@dataclass(frozen=True)
class Keyring:
    """One client's secrets for the masked sums of one run."""

    name: str
    identity: Identity
    folder: Path
    durable: bool = False
    fewest: int = FEWEST_CLIENTS
    """Its term opens in no sum of fewer clients, and it helps to open none."""
    trust: Callable[[Mapping[str, PublicIdentity]], None] = lambda peers: None
    """Raises `UserError` for a client that it will not mask with."""

    def answer(self, request: KeyRequest, *, can_send: bool) -> KeyReply:
        """Help to open one sum, and share out keys for the next."""
        fields: dict[str, Any] = {}
        with self._book() as book:
            if request.opening:
                fields |= self._open(book, request.opening)
            if request.invitation and can_send:
                try:
                    fields |= self._share(book, request.invitation)
                except UserError as error:  # the shares above must still leave
                    fields["objection"] = str(error)
        return KeyReply(
            identity=self.identity.public, can_send=can_send, fewest=self.fewest, **fields
        )

    def mask(
        self, masking: Masking, question: Question, header: Header, terms: Bundle
    ) -> tuple[Header, Bundle]:
        """Return the reply as it travels: with masked vectors, or with the reason for none."""
        if not all(map(is_finite, terms.tensors.values())):
            return header.model_copy(update={"declined": "its update is not finite"}), Bundle()
        with self._book() as book:
            held = _Held(self._held(book, masking.group))
            vectors = to_vectors(terms, masking.precision, len(held.group.members))
            if vectors is None:
                why = {"declined": "its update is too large to be added up", "too_large": True}
                return header.model_copy(update=why), Bundle()
            term = digest(as_payload(vectors).tensors[GROUP])
            use = [question.whole, term, sorted(masking.offers)]
            if held.values.setdefault("use", use) != use:
                raise UserError("its keys have masked another term, and are never used twice.")
            held.values["subject"] = question.subject
            self._take_shares(held, masking)
            add_mask(vectors, shamir.as_bytes(held.values["seed"]))
            for other, offer in masking.offers.items():
                seed = agree(
                    mask_key(held.values["key"]), offer.key, held.group.digest, question.whole
                )
                add_mask(vectors, seed, subtract=self.name > other)
            place = book["opened"].get(question.subject)
            opened = None if place is None else book["subsets"][place]
        return header.model_copy(update={"opened": opened}), as_payload(vectors)

    def _share(self, book: dict[str, Any], invitation: Invitation) -> dict[str, Any]:
        group, peers = invitation.group, invitation.identities
        if group.id in book["sums"]:
            return book["sums"][group.id]["reply"]
        if self.name not in group.members or {self.name, *peers} != {*group.holders(self.name)}:
            raise UserError("it was not given the identities of its own neighbours.")
        if len({self.identity.public, *peers.values()}) <= len(peers):
            raise UserError("two clients have one identity. Give each site its own --dir.")
        self._require_enough(len(group.members))
        self.trust(peers)
        key, seed = shamir.new_secret(), shamir.new_secret()
        points = {name: group.points[name] for name in group.holders(self.name)}
        # The others could open a sum without this client, so its own minimum guards its seed.
        for_seed = min(max(group.threshold, self.fewest), len(points))
        split = [
            shamir.split(key, points.values(), group.threshold),
            shamir.split(seed, points.values(), for_seed),
        ]
        shares = {
            name: b"".join(shamir.as_bytes(of_secret[point]) for of_secret in split)
            for name, point in points.items()
        }
        public = public_key(mask_key(key)), hashlib.sha256(shamir.as_bytes(seed)).hexdigest()
        signature = self.identity.sign("offer", group.digest, self.name, *public)
        reply = {
            "offer": {"key": public[0], "seed_digest": public[1], "signature": signature},
            "sealed_shares": {
                name: self.identity.seal(shares[name], peer, group.digest)
                for name, peer in peers.items()
            },
        }
        held = {"invitation": invitation.model_dump(), "key": key, "seed": seed, "reply": reply}
        held["shares"] = {self.name: shares[self.name].hex()}
        book["sums"] = dict([*book["sums"].items(), (group.id, held)][-_SUMS_KEPT:])
        return reply

    def _take_shares(self, held: "_Held", masking: Masking) -> None:
        group, peers = held.group, held.invitation.identities
        if len(masking.offers) + 1 < group.threshold:
            raise UserError("it was given the keys of too few clients to mask with.")
        for name, offer in masking.offers.items():
            peer, sealed = peers.get(name), masking.shares.get(name, "")
            share = peer and self.identity.unseal(sealed, peer, group.digest)
            if not (peer and share and _is_signed(offer, name, peer, group)):
                raise UserError(
                    f"the keys that it was given for {name[:80]} are not that client's."
                )
            held.values["shares"][name] = share.hex()

    def _open(self, book: dict[str, Any], opening: Opening) -> dict[str, Any]:
        held, survivors = _Held(self._held(book, opening.group)), sorted(set(opening.survivors))
        group, shares, left = held.group, held.values["shares"], set(survivors)
        near = left.intersection(group.holders(self.name))
        if not ("use" in held.values and self.name in near and near <= shares.keys()) or (
            not left <= group.points.keys() or len(near) < group.threshold
        ):
            raise UserError("it was asked to open a sum that it is not in, or that too few are in.")
        self._require_enough(len(survivors))
        if survivors not in book["subsets"]:
            book["subsets"].append(survivors)
        place = book["subsets"].index(survivors)
        if book["opened"].setdefault(held.values["subject"], place) != place:
            raise UserError("it has helped to open this sum over other clients, and does so once.")
        statement = "survivors", group.digest, survivors
        if opening.signatures is None:
            return {"signature": self.identity.sign(*statement)}
        if (
            shares.keys() - left
        ):  # else no share of a key leaves, and nothing is to be gained by lying
            peers = held.invitation.identities
            agreed = (
                name in near and name in peers and peers[name].has_signed(signature, *statement)
                for name, signature in opening.signatures.items()
            )
            if 1 + sum(agreed) < group.threshold:
                raise UserError("too few clients have signed the list of those who are left.")
        return {"shares": {n: both[64:] if n in left else both[:64] for n, both in shares.items()}}

    def _require_enough(self, clients: int) -> None:
        if clients < self.fewest:
            raise UserError(
                f"it takes part in no sum of under {self.fewest} clients, and this has {clients}. "
                "Bring more clients online."
            )

    def _held(self, book: dict[str, Any], group: str) -> dict[str, Any]:
        if group not in book["sums"]:
            raise UserError("it has no keys for this sum.")
        return book["sums"][group]

    @contextmanager
    def _book(self) -> Iterator[dict[str, Any]]:
        """Changes are saved when the block ends, and none if it raises."""
        path, book = self.folder / FILE, Bundle(values={"sums": {}, "subsets": [], "opened": {}})
        book = Bundle.load(path) if path.exists() else book
        yield book.values
        self.folder.mkdir(parents=True, exist_ok=True)
        book.save(path, durable=self.durable)


@dataclass
class _Held:
    """What a client has stored for one sum."""

    values: dict[str, Any]

    @cached_property
    def invitation(self) -> Invitation:
        return Invitation.model_validate(self.values["invitation"])

    @property
    def group(self) -> Group:
        return self.invitation.group


def _is_signed(offer: Offer, name: str, peer: PublicIdentity, group: Group) -> bool:
    return peer.has_signed(
        offer.signature, "offer", group.digest, name, offer.key, offer.seed_digest
    )
