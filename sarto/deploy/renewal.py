"""`sarto deploy renew`: a new certificate or address for the server, and the same keys at the sites."""

from dataclasses import replace

from filelock import FileLock

from sarto.deploy import keys
from sarto.deploy.compose import write_compose_file
from sarto.deploy.kit import Kit
from sarto.deploy.membership import checked_host, stored_study
from sarto_core.runs.deployment import DeploymentFolder
from sarto_core.storage import write_secret
from sarto_core.waiting import exclusive


def renew(folder: DeploymentFolder, host: str | None, port: int | None, *, new_ca: bool) -> bool:
    """Issue the server's certificate anew, and write each kit again. Return whether the CA is new."""
    host = host and checked_host(host)
    busy = f"The server of {folder.path} is running. Stop it, renew, and start it again."
    with exclusive(folder.lock_file, busy), FileLock(folder.change_lock):
        old = folder.registry()
        registry = old.model_copy(update={"host": host or old.host, "port": port or old.port})
        ca, study = folder.ca_file.read_bytes(), stored_study(folder)
        # A kit that the operator has deleted comes back without its key.
        keyless = Kit("", registry.host, registry.address, ca, None, study)
        kits = [
            Kit.load(folder.kit(name)) if folder.kit(name).exists() else replace(keyless, name=name)
            for name in registry.clients
        ]
        ca_key = folder.ca_key_file.read_bytes() if folder.ca_key_file.exists() else None
        if new_ca := new_ca or not (ca_key and keys.can_issue(ca, ca_key)):
            ca, ca_key = keys.new_authority()
        assert ca_key
        # The sites that keep their kits go on asking for the earlier names.
        earlier = [] if new_ca else keys.hosts_of(folder.certificate_file.read_bytes())
        certificate, key = keys.issue_certificate([registry.host, *earlier], ca_key)
        if new_ca:
            write_secret(folder.ca_key_file, ca_key)
            write_secret(folder.ca_file, ca)
        write_secret(folder.key_file, key)
        write_secret(folder.certificate_file, certificate)
        for kit in kits:
            renewed = replace(kit, host=registry.host, address=registry.address, ca=ca)
            renewed.save(folder.kit(kit.name))
        folder.write_registry(registry)
        write_compose_file(folder, registry)
    return new_ca
