"""`sarto deploy` and `sarto serve`: the server's side of a real federation."""

import json
from pathlib import Path
from typing import Annotated

import typer

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="The federation's folder.")]
Names = Annotated[list[str], typer.Argument(metavar="NAME...", help="Clients' names.")]

commands = typer.Typer()
deploy = typer.Typer(no_args_is_help=True, rich_markup_mode=None)
commands.add_typer(deploy, name="deploy", help="Set up a real federation, and say who belongs.")


@deploy.command()
def init(
    folder: Folder,
    host: Annotated[str, typer.Option(help="The name or IP address that clients dial.")],
    clients: Annotated[str, typer.Option(metavar="A,B,C", help="The clients' names.")] = "",
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port that they dial.")] = 9092,
    exist_ok: Annotated[
        bool, typer.Option("--exist-ok", help="Keep a federation that DIR already holds.")
    ] = False,
    study: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A run's settings, which joining with a kit approves."),
    ] = None,
) -> None:
    """Make the certificates, a kit for each client, and a compose file."""
    from sarto.deploy.membership import initialise

    made = initialise(folder, host, port, _split([clients]), exist_ok=exist_ok, study_file=study)
    registry = made.registry()
    print(f"{folder} is a federation at {registry.address}, of {len(registry.clients)} clients.")
    print(f"Start its server:      sarto serve {folder}")
    print(f"Send each its own kit: {folder / 'kits' / 'NAME.zip'} (it holds that client's key)")
    target = "" if study else " data.target=COLUMN"
    print(f"At each client:        sarto join NAME.zip --data FILE --dir FOLDER{target}")
    if study:
        print(
            f"Run the study:         sarto run engine=deployment engine.dir={folder} --config {study}"
        )


@deploy.command()
def add(
    folder: Folder,
    names: Names,
    public_key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The public half of the site's own key.")
    ] = None,
) -> None:
    """Add clients, also while the server runs."""
    from sarto.deploy import membership
    from sarto_core.runs.deployment import DeploymentFolder

    opened = DeploymentFolder.open(folder)
    membership.add(opened, _split(names), public_key)
    for name in _split(names):
        print(f"Send {name} its kit: {opened.kit(name)}")


@deploy.command()
def revoke(folder: Folder, names: Names) -> None:
    """Shut clients out for good, also while the server runs."""
    from sarto.deploy import membership
    from sarto_core.runs.deployment import DeploymentFolder

    membership.revoke(DeploymentFolder.open(folder), _split(names))
    print(f"Revoked {', '.join(_split(names))}.")


@deploy.command()
def renew(
    folder: Folder,
    host: Annotated[str | None, typer.Option(help="A new name or IP address to dial.")] = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="A new port.")] = None,
    new_ca: Annotated[
        bool, typer.Option("--new-ca", help="Have the sites distrust every earlier certificate.")
    ] = False,
) -> None:
    """Give the server a new certificate, and perhaps a new address. The sites keep their keys."""
    from sarto.deploy import renewal
    from sarto_core.runs.deployment import DeploymentFolder

    opened = DeploymentFolder.open(folder)
    before, kits = opened.registry().address, folder / "kits" / "NAME.zip"
    new_ca, address = renewal.renew(opened, host, port, new_ca=new_ca), opened.registry().address
    print(f"The server at {address} has a new certificate. Start it: sarto serve {folder}")
    if new_ca:
        print(f"Its CA is new, so send each site its kit again: {kits}. The keys are the same.")
    elif address != before:
        print(f"Send each site its kit again, {kits}, or have it add: --server {address}")
    else:
        print("The sites need do nothing.")


@deploy.command()
def status(
    folder: Folder,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Exit with 1 unless the server is up.")
    ] = False,
) -> None:
    """Show whether the server is up, who is online, and who has yet to approve the study."""
    from sarto.deploy.status import server_status
    from sarto_core.names import in_name_order
    from sarto_core.runs.deployment import DeploymentFolder

    opened = DeploymentFolder.open(folder)
    registry, live = opened.registry(), server_status(opened)
    states = dict.fromkeys(registry.revoked.values(), "revoked") | {
        name: "online" if live and live.nodes.get(key) else "offline"
        for name, key in registry.clients.items()
    }
    states = {name: states[name] for name in in_name_order(states)}
    waiting = {name: why for name, why in opened.waiting().items() if name in registry.clients}
    if as_json:
        about = {"address": registry.address, "serving": bool(live), "clients": states}
        print(json.dumps(about | {"waiting": waiting}))
    else:
        server = "not running" if not live else "up, WITHOUT TLS" if live.insecure else "up"
        print(f"The server at {registry.address} is {server}.")
        for name, state in states.items():
            asked = f", and {waiting[name]}" if name in waiting else ""
            print(f"{name:{max(map(len, states))}}  {state}{asked}")
    if check and not live:
        raise typer.Exit(1)


@deploy.command()
def key(file: Annotated[Path, typer.Argument(help="Where the private key goes.")]) -> None:
    """At a site: make a key of its own, so that only the public half is handed over."""
    from sarto.deploy.keys import write_key_pair

    print(f"Send {write_key_pair(file)} to the server's operator. {file} stays here.")


@commands.command()
def serve(
    folder: Folder,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Where to listen, if not on every interface."),
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="No TLS. For a network that you trust wholly.")
    ] = False,
) -> None:
    """Run a federation's server, until it is stopped."""
    from sarto.deploy import server
    from sarto_core.runs.deployment import DeploymentFolder
    from sarto_core.runs.events import logging_to_stderr

    with logging_to_stderr():
        server.serve(DeploymentFolder.open(folder), listen, insecure=insecure)


def _split(lists: list[str]) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]
