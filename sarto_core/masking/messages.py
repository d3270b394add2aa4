"""What travels for a masked sum, beside the masked vectors."""

from typing import Annotated

from pydantic import Field

from sarto_core.config.fields import StrictModel
from sarto_core.masking.groups import Group
from sarto_core.masking.keys import Hex, Key, PublicIdentity
from sarto_core.masking.packing import Precision

SignatureText = Annotated[str, Field(pattern="^[0-9a-f]{128}$")]


class Invitation(StrictModel):
    """Asks a client to make keys for one sum, and to share them out."""

    group: Group
    identities: dict[str, PublicIdentity]
    """Of its neighbours."""


class Offer(StrictModel):
    """The public side of a client's secrets for one sum, signed by its identity."""

    key: Key
    seed_digest: Key
    signature: SignatureText


class Masking(StrictModel):
    """Asks a client to mask its reply."""

    group: str
    offers: dict[str, Offer]
    """Of the neighbours that have shared their keys."""
    shares: dict[str, Hex]
    """What each of those sealed for this client."""
    precision: Precision
    weighted: list[str]
    """The groups of tensors that each client multiplies by its rows."""


class Opening(StrictModel):
    """Asks a client for its shares, or first to sign the list of those whose terms arrived."""

    group: str
    survivors: list[str]
    signatures: dict[str, SignatureText] | None
    """Of its neighbours, on that list. They are needed only if a client has dropped out."""


class KeyRequest(StrictModel):
    """Opens one sum, prepares the next, or both. With neither it only asks for an identity."""

    opening: Opening | None = None
    invitation: Invitation | None = None


class KeyReply(StrictModel):
    """The answer to a `KeyRequest`. None of it depends on the rows, but whether they are enough."""

    identity: PublicIdentity
    can_send: bool = True
    fewest: int = 0
    """Its term opens in no sum of fewer clients."""
    offer: Offer | None = None
    sealed_shares: dict[str, Hex] = Field(default_factory=dict)
    signature: SignatureText | None = None
    shares: dict[str, Key] = Field(default_factory=dict)
    """By client: of its seed if it is a survivor, and else of its key."""
    objection: Annotated[str, Field(max_length=2000)] | None = None
    """Why it takes no part in the next sum."""
