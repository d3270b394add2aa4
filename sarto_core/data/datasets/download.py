"""Fetches a file into the cache, whole and verified or not at all."""

import hashlib
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from sarto_core.errors import UserError
from sarto_core.storage import replacing

log = logging.getLogger("sarto")
_FIX = "Try again, or fetch the data yourself and name its folder with data.path=FOLDER."


@dataclass(frozen=True)
class Remote:
    url: str
    md5: str | None
    """The publisher's checksum. Without one, the server must state a SHA-256, as a hub does."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def fetch(remote: Remote, folder: Path) -> Path:
    path = folder / remote.name
    if path.exists():
        return path
    import requests

    folder.mkdir(parents=True, exist_ok=True)
    log.info("Downloading %s", remote.url)
    found = hashlib.md5(usedforsecurity=False) if remote.md5 else hashlib.sha256()
    try:
        with requests.get(remote.url, stream=True, timeout=30) as reply, replacing(path) as partial:
            reply.raise_for_status()
            with partial.open("wb") as file:
                for chunk in reply.iter_content(1 << 20):
                    file.write(chunk)
                    found.update(chunk)
            stated = " ".join(r.headers.get("X-Linked-ETag", "") for r in [*reply.history, reply])
            expected = [remote.md5] if remote.md5 else re.findall(r"[0-9a-f]{64}", stated)
            if found.hexdigest() not in expected:
                raise UserError(f"{remote.url} does not match its checksum. {_FIX}")
    except requests.HTTPError as error:
        status = error.response.status_code
        raise UserError(f"Cannot download {remote.url} (HTTP {status}). {_FIX}") from error
    except OSError as error:
        raise UserError(f"Cannot download {remote.url} ({type(error).__name__}). {_FIX}") from error
    return path
