"""Fetches a file into the cache, whole and verified or not at all."""

import logging
from dataclasses import dataclass
from pathlib import Path

from sarto_core.errors import UserError

log = logging.getLogger("sarto")
_FIX = "Try again, or fetch the data yourself and name its folder with data.path=FOLDER."


@dataclass(frozen=True)
class Remote:
    """A file to download."""

    url: str
    md5: str | None
    """The publisher's checksum. Without one, the server must state a SHA-256, as a hub does."""

    @property
    def name(self) -> str:
        """The file's name."""
        return self.url.rpartition("/")[2]


def fetch(remote: Remote, folder: Path) -> Path:
    """Return the file's path in `folder`, and download it if it is not there."""
    if (path := folder / remote.name).exists():
        return path
    import pooch
    import requests

    log.info("Downloading %s", remote.url)
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        known = f"md5:{remote.md5}"
        if not remote.md5:
            stated = requests.head(remote.url, timeout=30).headers.get("X-Linked-ETag", "")
            known = "sha256:" + stated.strip('"')
        return Path(pooch.retrieve(remote.url, known, remote.name, folder))
    except requests.HTTPError as error:
        status = error.response.status_code
        raise UserError(f"Cannot download {remote.url} (HTTP {status}). {_FIX}") from error
    except OSError as error:
        raise UserError(f"Cannot download {remote.url} ({type(error).__name__}). {_FIX}") from error
    except ValueError as error:
        raise UserError(f"{remote.url} does not match its checksum. {_FIX}") from error
