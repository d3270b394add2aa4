"""A client's identity, and the keys that it agrees on with others. All is from `cryptography`.

An identity is made at the client, since the server's operator may have seen the key in its kit.
"""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Self

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import Field

from sarto_core.config.fields import StrictModel
from sarto_core.errors import UserError
from sarto_core.masking.shamir import as_bytes
from sarto_core.storage import write_secret

Key = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
Hex = Annotated[str, Field(pattern="^([0-9a-f]{2})+$")]
_FILE = "identity.key"
_NONCE = 12


def digest_of(*parts: Any) -> str:
    """Hash some JSON values, which say what a key or a signature is for."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


class PublicIdentity(StrictModel):
    """The public half of an identity."""

    signing: Key
    sealing: Key

    @property
    def fingerprint(self) -> str:
        """What people compare: 128 bits of a hash of both keys."""
        return digest_of(self.signing, self.sealing)[:32]

    def has_signed(self, signature: str, *parts: Any) -> bool:
        """Say whether `signature` is this identity's, of `parts`."""
        key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.signing))
        try:
            key.verify(bytes.fromhex(signature), digest_of(*parts).encode())
        except InvalidSignature:
            return False
        return True


class Identity:
    """An Ed25519 key that signs, and an X25519 key under which clients write to each other."""

    def __init__(self, secret: bytes) -> None:
        self._signing = Ed25519PrivateKey.from_private_bytes(secret[:32])
        self._sealing = X25519PrivateKey.from_private_bytes(secret[32:])
        self.public = PublicIdentity(
            signing=self._signing.public_key().public_bytes_raw().hex(),
            sealing=public_key(self._sealing),
        )

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Return the identity in `folder`, which the first call makes."""
        if not (path := folder / _FILE).exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_secret(path, os.urandom(64))
        if len(secret := path.read_bytes()) != 64:
            raise UserError(f"{path} is damaged. Restore it, or delete it to get a new identity.")
        return cls(secret)

    def sign(self, *parts: Any) -> str:
        """Sign some JSON values."""
        return self._signing.sign(digest_of(*parts).encode()).hex()

    def seal(self, content: bytes, receiver: PublicIdentity, purpose: str) -> str:
        """Encrypt `content` so that only `receiver` can read it, and knows who wrote it."""
        nonce, cipher = os.urandom(_NONCE), self._cipher(receiver, purpose, self.public)
        return (nonce + cipher.encrypt(nonce, content, None)).hex()

    def unseal(self, sealed: str, sender: PublicIdentity, purpose: str) -> bytes | None:
        """Decrypt what `sender` sealed, or return `None` if it is anything else."""
        data = bytes.fromhex(sealed)
        try:
            return self._cipher(sender, purpose, sender).decrypt(data[:_NONCE], data[_NONCE:], None)
        except (InvalidTag, ValueError):
            return None

    def _cipher(self, other: PublicIdentity, purpose: str, sender: PublicIdentity) -> AESGCM:
        return AESGCM(agree(self._sealing, other.sealing, "seal", purpose, sender.sealing))


@lru_cache(maxsize=1024)
def mask_key(secret: int) -> X25519PrivateKey:
    """Return the key of one sum's pairwise masks, from the secret that is shared out."""
    return X25519PrivateKey.from_private_bytes(as_bytes(secret))


def public_key(key: X25519PrivateKey) -> str:
    """Return a key's public half."""
    return key.public_key().public_bytes_raw().hex()


def agree(key: X25519PrivateKey, other: str, *purpose: Any) -> bytes:
    """Return the 256 bits that the holders of two keys both get, for one purpose."""
    shared = key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(other)))
    return HKDF(SHA256(), 32, None, digest_of(*purpose).encode()).derive(shared)
