"""The other clients' identities: those that a site has met, and those that its operator has pinned."""

import logging
import re
from collections.abc import Mapping
from pathlib import Path

from sarto_core.errors import UserError
from sarto_core.masking.keys import PublicIdentity
from sarto_core.names import printable
from sarto_core.storage import write_text

log = logging.getLogger("sarto")
FILE = "peers.txt"


def read_peers(path: Path) -> dict[str, str]:
    """Read each client's fingerprint from lines of `FINGERPRINT NAME`."""
    peers = {}
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise UserError(f"Cannot read {path} ({error}). Give a text file in UTF-8.") from error
    for number, line in enumerate(map(str.strip, lines), 1):
        if found := re.fullmatch(r"([0-9a-fA-F]{32})\s+(.+)", line):
            peers[found[2]] = found[1].lower()
        elif line and not line.startswith("#"):
            raise UserError(
                f"{path}, line {number}: write a client's fingerprint and then its name, as "
                "`sarto join` shows them at that client."
            )
    return peers


def peers_met(site: Path) -> dict[str, str]:
    """Return the fingerprints of the clients that a site has masked with."""
    return read_peers(site / FILE) if (site / FILE).exists() else {}


def meet(site: Path, pinned: Mapping[str, str] | None, peers: Mapping[str, PublicIdentity]) -> None:
    """Note some clients' identities. Raises `UserError` for one that is not as `pinned`."""
    known, seen = peers_met(site), {printable(n): peer.fingerprint for n, peer in peers.items()}
    for name, fingerprint in seen.items():
        if pinned is not None and pinned.get(name) != fingerprint:
            raise UserError(
                f"its --peers file does not list {name[:100]} with the identity {fingerprint}. If "
                "that client confirms it, the site can add it there."
            )
        if name not in known:
            log.info("Masking with %s, whose identity is %s.", name, fingerprint)
        elif known[name] != fingerprint:
            log.warning("%s has a new identity, %s. Ask that site why.", name, fingerprint)
    if seen.items() - known.items():
        write_text(site / FILE, "".join(f"{f} {name}\n" for name, f in (known | seen).items()))
