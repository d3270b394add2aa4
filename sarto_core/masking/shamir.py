"""Shamir's secret sharing (1979), over the integers modulo 2²⁵⁵ − 19."""

import math
import secrets
from collections.abc import Iterable, Mapping

PRIME = 2**255 - 19


def new_secret() -> int:
    """Draw a secret."""
    return secrets.randbelow(PRIME)


def as_bytes(number: int) -> bytes:
    """Return a secret or a share as 32 bytes."""
    return number.to_bytes(32, "big")


def split(secret: int, points: Iterable[int], threshold: int) -> dict[int, int]:
    """Return a share for each of `points`, which are above 0. Any `threshold` of them give `secret`."""
    coefficients, shares = [*(new_secret() for _ in range(threshold - 1)), secret], {}
    for point in points:
        value = 0
        for coefficient in coefficients:
            value = value * point + coefficient
        shares[point] = value % PRIME
    return shares


def combine(shares: Mapping[int, int]) -> int:
    """Return the value at 0 of the polynomial through `shares`."""
    product, secret = math.prod(shares), 0
    for point, share in shares.items():
        below = point * math.prod(other - point for other in shares if other != point)
        secret += share * product * pow(below, -1, PRIME)
    return secret % PRIME
