"""Makes a federation's folder, and changes who belongs to it."""

import ipaddress
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from client_app.study.terms import Study
from sarto.deploy import keys
from sarto.deploy.compose import write_compose_file
from sarto.deploy.kit import Kit
from sarto.deploy.status import await_registration
from sarto_core.config import compose
from sarto_core.config.secure import FEWEST_IN_A_FEDERATION, is_secure, shows_single_updates
from sarto_core.config.settings import read_settings
from sarto_core.errors import UserError, suggest
from sarto_core.names import printable
from sarto_core.runs.deployment import DeploymentFolder, Registry, refuse_server_paths
from sarto_core.storage import read_record, write_json, write_secret


def initialise(
    path: Path,
    host: str,
    port: int,
    names: Sequence[str],
    *,
    exist_ok: bool = False,
    study_file: Path | None = None,
) -> DeploymentFolder:
    """Make a federation's folder, with its certificates and a kit for each client."""
    folder, registry = DeploymentFolder(path), Registry(host=checked_host(host), port=port)
    _check_names(names, registry)
    study = study_file and _read_study(study_file, folder, len(names))
    if exist_ok and folder.registry_file.exists():
        if study and study != stored_study(folder):
            raise UserError(f"The kits of {path} have another study or none. Leave --study out.")
        if (found := folder.registry().address) != registry.address:
            raise UserError(f"{path} is a federation at {found}. Give that, or another folder.")
        return folder
    if folder.path.exists() and (not folder.path.is_dir() or any(folder.path.iterdir())):
        raise UserError(
            f"{path} already exists and is never overwritten. Choose another folder, or add to it: "
            f"sarto deploy add {path} NAME"
        )
    folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.make_private()
    ca, ca_key = keys.new_authority()
    certificate, key = keys.issue_certificate([registry.host], ca_key)
    write_secret(folder.ca_key_file, ca_key)
    folder.ca_file.write_bytes(ca)
    folder.certificate_file.write_bytes(certificate)
    write_secret(folder.key_file, key)
    if study:
        write_json(folder.study_file, study.model_dump(mode="json"))
    for name in names:
        _enrol(folder, registry, name, None)
    write_compose_file(folder, registry)
    folder.write_registry(registry)
    return folder


def add(folder: DeploymentFolder, names: Sequence[str], public_key: Path | None = None) -> None:
    """Register more clients, and write their kits."""
    if public_key and len(names) > 1:
        raise UserError("--public-key is one client's key. Add the clients one at a time.")
    key = keys.read_public_key(public_key) if public_key else None
    with _changing(folder) as registry:
        _check_names(names, registry)
        owners = {known: name for name, known in registry.clients.items()} | registry.revoked
        if key in owners:
            raise UserError(
                f"{public_key} is or was the key of {owners[key]}, and a key is used only once. "
                "Make a new one: sarto deploy key FILE"
            )
        for name in names:
            _enrol(folder, registry, name, key)


def revoke(folder: DeploymentFolder, names: Sequence[str]) -> None:
    """Remove clients' keys from a federation."""
    with _changing(folder) as registry:
        if unknown := [name for name in names if name not in registry.clients]:
            hint = suggest(unknown[0], registry.clients)
            raise UserError(f"{folder.path} has no client {printable(unknown[0])}. {hint}")
        for name in dict.fromkeys(names):
            registry.revoked[registry.clients.pop(name)] = name
            folder.kit(name).unlink(missing_ok=True)


@contextmanager
def _changing(folder: DeploymentFolder) -> Iterator[Registry]:
    with FileLock(folder.change_lock):
        registry = folder.registry()
        yield registry
        folder.write_registry(registry)
        write_compose_file(folder, registry)
    await_registration(folder)


def _enrol(folder: DeploymentFolder, registry: Registry, name: str, public: str | None) -> None:
    key = None
    if public is None:
        key = keys.new_key()
        public = keys.public_text(key.public_key())
    registry.clients[name] = public
    ca, study = folder.ca_file.read_bytes(), stored_study(folder)
    Kit(name, registry.host, registry.address, ca, key, study).save(folder.kit(name))


def _read_study(file: Path, folder: DeploymentFolder, clients: int) -> Study:
    """Without clients yet, it is taken that there will be enough for masked sums."""
    settings = {k: v for k, v in read_settings(file, asked_by="--study").items() if k != "init"}
    config = compose(settings | {"engine": "deployment", "engine.dir": str(folder.path)})
    refuse_server_paths(config)
    if config.data.name == "table" and not (config.data.model_dump()["target"] or config.clients):
        raise UserError(f"--study: {file} does not say what to predict. Add data.target.")
    count = clients or FEWEST_IN_A_FEDERATION
    return Study.of(config, unmasked=shows_single_updates(config, is_secure(config, count), count))


def stored_study(folder: DeploymentFolder) -> Study | None:
    """Return the study that goes into every kit, if there is one."""
    return read_record(folder.study_file, Study) if folder.study_file.exists() else None


def _check_names(names: Sequence[str], registry: Registry) -> None:
    """A name is also its kit's file name, on a disk that may ignore case."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    taken = set(map(folded, registry.clients))
    for name in names:
        usable = re.fullmatch(r'[^.\-/\\:*?"<>|][^/\\:*?"<>|]*', name) and name.isprintable()
        if not usable or len(name.encode()) > 100:
            raise UserError(
                f"'{printable(name[:120])}' cannot be a client's name, which also names its kit. Use "
                'up to 100 bytes, none of / \\ : * ? " < > |, and no dot or dash at the start.'
            )
        if folded(name) in taken:
            raise UserError(
                f"There is already a client {name}. Choose another name or, to give it a new key, "
                "revoke it first."
            )
        taken.add(folded(name))


def checked_host(host: str) -> str:
    """Return a host's name or address in its usual form, or raise `UserError`."""
    try:
        address = ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        if len(host) <= 253 and re.fullmatch(r"\w[\w-]*(\.\w[\w-]*)*", host, re.ASCII):
            return host.lower()
    else:
        if not address.is_unspecified:
            return str(address)
    raise UserError(
        f"--host {printable(host)}: give the name or IP address at which clients reach this machine, "
        "such as fl.example.org, with no scheme. The port goes in --port."
    )
