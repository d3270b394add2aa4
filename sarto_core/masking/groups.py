"""The clients of one sum, and which of them exchange keys."""

import hashlib
import math
from functools import cached_property
from typing import Annotated

from pydantic import Field, field_validator

from sarto_core.config.fields import StrictModel
from sarto_core.config.secure import FEWEST_CLIENTS
from sarto_core.masking.keys import digest_of

_REACH = 7
"""Neighbours on each side, for each doubling of the clients. If 30% of 1,000 drop out at random,
the chance that some client's neighbours are too few to open the sum is under 10⁻⁴."""


class Group(StrictModel):
    """The members stand in a ring, in an order that nobody chooses, and are joined to the nearest.

    Up to some 90 clients, that joins everyone to everyone.
    """

    id: Annotated[str, Field(pattern="^[0-9a-f]{32}$")]
    members: Annotated[list[str], Field(min_length=FEWEST_CLIENTS)]

    @field_validator("members")
    @classmethod
    def _are_distinct(cls, members: list[str]) -> list[str]:
        if len(set(members)) < len(members):
            raise ValueError("a client is listed twice")
        return members

    @cached_property
    def digest(self) -> str:
        """What every key and signature of this sum is bound to."""
        return digest_of(self.id, self.members)

    @cached_property
    def points(self) -> dict[str, int]:
        """Each member's place in the ring, from 1, which is also the point of its shares."""
        ring = sorted(
            self.members, key=lambda n: hashlib.sha256((self.digest + n).encode()).digest()
        )
        return {name: place for place, name in enumerate(ring, 1)}

    @cached_property
    def threshold(self) -> int:
        """How many shares give a secret: those of over half of its holders."""
        return min(2 * self._reach + 1, len(self.members)) // 2 + 1

    def holders(self, name: str) -> list[str]:
        """Return those who hold shares of a member's secrets: itself and its neighbours."""
        ring, place, reach = list(self.points), self.points[name] - 1, self._reach
        if 2 * reach + 1 >= len(ring):
            return ring
        return [ring[(place + step) % len(ring)] for step in range(-reach, reach + 1)]

    @property
    def _reach(self) -> int:
        return math.ceil(_REACH * math.log2(len(self.members)))
