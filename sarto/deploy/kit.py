"""A kit: the one file that a site is sent. It holds no secret but, at most, that site's own key."""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography import x509

from client_app.study.terms import Study
from sarto.deploy.keys import PrivateKey, private_text, read_private_key, read_small
from sarto_core.errors import UserError
from sarto_core.storage import FORMAT, check_format, write_secret

_LARGEST = 1 << 20


@dataclass(frozen=True)
class Kit:
    """What a site needs to reach its server."""

    name: str
    host: str
    """The name in the server's certificate."""
    address: str
    ca: bytes
    key: PrivateKey | None
    """`None` where the site made its own."""
    study: Study | None = None
    """Joining with the kit approves it."""

    def save(self, path: Path) -> None:
        """Write the kit as a zip archive."""
        about = {"format": FORMAT, "name": self.name, "host": self.host, "address": self.address}
        files = {"kit.json": json.dumps(about, indent=1).encode(), "ca.crt": self.ca}
        if self.key:
            files["client.key"] = private_text(self.key)
        if self.study:
            files["study.json"] = self.study.model_dump_json(indent=1).encode()
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)  # with mode 0600
        path.parent.mkdir(exist_ok=True)
        write_secret(path, packed.getvalue())

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a kit from its archive, or from the folder that a mail program has unpacked it into."""
        try:
            files = _read(path.expanduser())
            about = json.loads(files["kit.json"])
            check_format(about, path)
            x509.load_pem_x509_certificate(files["ca.crt"])
            key = read_private_key(files["client.key"], path) if "client.key" in files else None
            study = (
                Study.model_validate_json(files["study.json"]) if "study.json" in files else None
            )
            name, host, address = (str(about[field]) for field in ("name", "host", "address"))
        except UserError:
            raise
        except (zipfile.BadZipFile, zlib.error, LookupError, ValueError, RuntimeError) as error:
            raise UserError(
                f"{path} is not a kit, or is damaged. Ask the server's operator for the file "
                "kits/NAME.zip that `sarto deploy` made."
            ) from error
        return cls(name, host, address, files["ca.crt"], key, study)


def _read(path: Path) -> dict[str, bytes]:
    names = ("kit.json", "ca.crt", "client.key", "study.json")
    if path.is_dir():
        return {name: read_small(path / name) for name in names if (path / name).exists()}
    with zipfile.ZipFile(io.BytesIO(read_small(path))) as archive:
        return {n: archive.open(n).read(_LARGEST) for n in names if n in archive.namelist()}
