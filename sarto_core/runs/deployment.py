"""The server's folder of a deployed federation, and its registry of clients."""

from contextlib import suppress
from pathlib import Path
from typing import Self

from filelock import FileLock
from pydantic import Field

from sarto_core.config import Config
from sarto_core.config.fields import StrictModel
from sarto_core.errors import UserError
from sarto_core.storage import read_json, read_record, write_json

SERVED = "SARTO_DEPLOYMENT"
"""The variable in which `sarto serve` names its folder, for the ServerApps that it starts."""
PIECE_BYTES = 1 << 19
"""A cut link loses only the pieces that are on their way. Flower's own have 5 MB."""
IN_SMALL_PIECES = {"FLWR_PRIVATE_MAX_ARRAY_CHUNK_SIZE": str(PIECE_BYTES)}
"""For the environment of a process, before it imports Flower."""


class Registry(StrictModel):
    """A federation's address and its clients' public keys, as stored in `deployment.json`."""

    host: str
    port: int
    clients: dict[str, str] = Field(default_factory=dict)
    """Each client's public key, as PEM. A node is the client whose key it holds."""
    revoked: dict[str, str] = Field(default_factory=dict)
    """Each key that is refused for good, with the name that it had."""

    @property
    def address(self) -> str:
        """The server's HOST:PORT."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class DeploymentFolder:
    """The files of the folder that `sarto deploy init` makes."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self.registry_file = self.path / "deployment.json"
        self.ca_file = self.path / "ca.crt"
        self.ca_key_file = self.path / "ca.key"
        self.certificate_file = self.path / "server.crt"
        self.key_file = self.path / "server.key"
        self.compose_file = self.path / "compose.yaml"
        self.flower_home = self.path / "flower"
        self.log_file = self.path / "flower.log"
        self.status_file = self.path / "status.json"
        self.study_file = self.path / "study.json"
        self.waiting_file = self.path / "waiting.json"
        self.lock_file = self.path / ".serving"
        self.change_lock = self.path / ".changing"

    @classmethod
    def open(cls, path: str | Path) -> Self:
        """Open the folder of an existing federation, or raise `UserError`."""
        folder = cls(path)
        if not folder.registry_file.is_file():
            raise UserError(
                f"{path} is not a federation's folder: it has no deployment.json. "
                f"Make one: sarto deploy init {path} --host HOST --clients a,b,c"
            )
        return folder

    def make_private(self) -> None:
        """Close the folder to other users: whoever can write in it can have the server run code."""
        # A container's volume belongs to root, and has no other users.
        with suppress(PermissionError):
            self.path.chmod(0o700)

    def kit(self, name: str) -> Path:
        """Return the path of a client's kit."""
        return self.path / "kits" / f"{name}.zip"

    def registry(self) -> Registry:
        """Read `deployment.json`."""
        return read_record(self.registry_file, Registry)

    def waiting(self) -> dict[str, str]:
        """Return the clients that had not approved the study when they were last asked, and why."""
        return read_json(self.waiting_file)["clients"] if self.waiting_file.exists() else {}

    def note_waiting(self, clients: dict[str, str]) -> None:
        """Replace what `waiting` returns."""
        with FileLock(self.path / ".waiting"):
            if clients != self.waiting():
                write_json(self.waiting_file, {"clients": clients})

    def write_registry(self, registry: Registry) -> None:
        """Replace `deployment.json`."""
        write_json(self.registry_file, registry.model_dump())


class Submission:
    """The lock files by which a submitting command and its ServerApp each see the other is alive."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.caller_lock = self.path / "caller.lock"
        self.app_lock = self.path / "app.lock"
        self.started = self.path / "started"
        """Made once the ServerApp holds its lock."""


def refuse_server_paths(config: Config) -> None:
    """Raise `UserError` if a deployed run names a data file, which only a site may do."""
    if getattr(config.data, "path", None):
        raise UserError(
            "data.path has no effect with engine=deployment: each site names its own file, with "
            "`sarto join --data`. Leave it out, or set data.path=null."
        )
