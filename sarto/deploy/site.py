"""`sarto join`: from a kit and the operator's flags, to a site and its route to the server."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING
from zipfile import is_zipfile

from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from client_app.policy import AUDIT_LOG, FILE, Policy, known_as
from client_app.study.approvals import Approvals
from client_app.study.terms import Study
from client_app.study.wording import as_text, in_plain_words
from sarto.deploy.addresses import choose_proxy, join_address, split_address
from sarto.deploy.keys import read_private_key, read_small
from sarto.deploy.kit import Kit
from sarto.deploy.site_data import describe_data
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.fields import Reference
from sarto_core.config.groups import choices
from sarto_core.errors import UserError, suggest
from sarto_core.masking.keys import Identity
from sarto_core.names import printable
from sarto_core.user_code import resolve

if TYPE_CHECKING:
    from sarto.flower.fleet import Route

log = logging.getLogger("sarto")


def find_route(
    kit: Kit, key_file: Path | None, server: str | None, proxy: str | None, *, insecure: bool
) -> "Route":
    """Work out how a site reaches its server, from its kit and its flags."""
    if key_file and is_zipfile(key_file.expanduser()):
        key = Kit.load(key_file).key
    else:
        key = read_private_key(read_small(key_file), key_file) if key_file else kit.key
    if key is None:
        raise UserError("This kit holds no key. Give the site's own, or its first kit: --key FILE")
    host, port = split_address(kit.address, "The kit's address", 0)
    if server:
        host, port = split_address(server, "--server", port)
    if proxy := choose_proxy(proxy, host):
        os.environ["no_grpc_proxy"] = "invalid"  # noqa: SIM112  (else NO_PROXY overrules --proxy)
    os.environ.setdefault("GRPC_VERBOSITY", "none")
    from sarto.flower.fleet import Route

    return Route(join_address(host, port), kit.host, None if insecure else kit.ca, key, proxy)


def checked_secret(file: Path | None) -> str | None:
    """Return the absolute path of a file for `--secret`, once it is found to be usable."""
    if file is None:
        return None
    from sarto_core.data.tables.keys import Secret

    Secret.read(path := file.expanduser().absolute())
    return str(path)


def allowed_code(listed: list[str]) -> list[str]:
    """Check the files of `--allow` by loading each, so that a mistake shows now and not in a run."""
    allowed: dict[str, str] = {}
    for code in listed:
        if code.endswith((".yaml", ".yml")):
            algorithm = AlgorithmFile.named(code)
            algorithm.load("solver")
            code = algorithm.name
        elif ":" in code:
            code = TypeAdapter(Reference).validate_python(code)
            resolve(code, "--allow")
        else:
            raise UserError(f"--allow {code}: give FILE.yaml, FILE.py:FUNCTION or MODULE:FUNCTION.")
        if allowed.setdefault(known_as(code), code) != code:
            raise UserError(f"--allow names two things called {known_as(code)}. Keep one.")
    return list(allowed.values())


def folder_or_name(model: str) -> str:
    """Return a model of `--allow-backbone`: the absolute path of a folder, or else its name."""
    return str(folder.absolute()) if (folder := Path(model).expanduser()).is_dir() else model


def known_algorithms(listed: list[str], allowed: list[str]) -> list[str]:
    """Check the names of `--allow-unmasked`: each is built in, or a file of `--allow`."""
    known = [*choices("algorithm"), *map(known_as, allowed)]
    names = [known_as(name.strip()) for text in listed for name in text.split(",")]
    if unknown := [name for name in names if name not in known]:
        raise UserError(
            f"--allow-unmasked {unknown[0]} is no algorithm. {suggest(unknown[0], known)}"
        )
    return names


@contextmanager
def occupying(site: Path, policy: Policy) -> Iterator[None]:
    """Make `site` this client's folder, for this process alone."""
    try:
        site.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = FileLock(site / ".lock")
        lock.acquire(timeout=2)
    except Timeout as error:
        raise UserError(f"Another `sarto join` is using {site}. Stop it first.") from error
    except OSError as error:
        raise UserError(
            f"--dir: cannot write to {site} ({error.strerror}). Choose another."
        ) from error
    try:
        if (site / FILE).exists() and (owner := Policy.load(site).name) != policy.name:
            raise UserError(
                f"{site} holds the models of {owner}. Give {policy.name} its own --dir."
            )
        policy.save(site)
        yield
    finally:
        lock.release()


def join(route: "Route", policy: Policy, site: Path, study: Study | None = None) -> None:
    """Run a site until it is interrupted. Joining approves the kit's `study`."""
    # A large table is cached in parsed form, and that is the site's data too.
    os.environ.setdefault("SARTO_CACHE", str(site / "cache"))
    with occupying(site, policy):
        # Imported before the first message, so that no round waits for it.
        import client_app.app  # noqa: F401
        from sarto.deploy.approval import record_approval
        from sarto.deploy.node import Node
        from sarto_core.devices import find_device

        if policy.device not in (None, "cpu", "auto"):
            find_device(policy.device)
        log.info(
            "Joining as %s. All that leaves this site is listed in %s",
            policy.name,
            site / AUDIT_LOG,
        )
        log.info(
            "Its identity, for others' --peers: %s %s",
            Identity.of(site).public.fingerprint,
            policy.name,
        )
        with Approvals.changing(site):  # so that no run from now on counts as an older one
            pass
        if study and policy.holds_a_file:
            log.info("Joining approves the study in the kit.\n%s", _worded(study, policy))
            record_approval(site, study, policy, "kit")
        if route.ca is None:
            log.warning("--insecure: nothing is encrypted, and the server is not verified.")
        Node(route, site).run()


def check(route: "Route", policy: Policy, site: Path, study: Study | None = None) -> None:
    """Check a site's data and its connection, and train nothing."""
    from sarto.deploy.node import Node

    os.environ.setdefault("SARTO_CACHE", str(site / "cache"))
    if policy.holds_a_file:
        print(f"Data: {printable(describe_data(policy))}", flush=True)
    if study and policy.holds_a_file:
        print(f"Joining would approve the study in the kit.\n{_worded(study, policy)}", flush=True)
    Node(route, site).check()
    print(f"Connection: the server at {route.address} accepts the key of this site.")


def _worded(study: Study, policy: Policy) -> str:
    return as_text(in_plain_words(study, policy))
