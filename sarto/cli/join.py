"""`sarto join`: a site's side of a real federation."""

import os
from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def join(
    kit: Annotated[Path, typer.Argument(help="This site's kit, from the server's operator.")],
    data: Annotated[
        str,
        typer.Option(metavar="FILE", help="The one file or folder to read, or digits for a trial."),
    ],
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[data.KEY=VALUE]...", help="How to read that file, such as data.target=y."
        ),
    ] = None,
    folder: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="Where the site's models and logs stay.")
    ] = Path("site"),
    check: Annotated[
        bool, typer.Option("--check", help="Test the data file and the connection, and stop.")
    ] = False,
    key: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The site's own private key, or a kit that has it."),
    ] = None,
    proxy: Annotated[
        str | None, typer.Option(metavar="URL", help="An HTTP CONNECT proxy. Else HTTPS_PROXY.")
    ] = None,
    server: Annotated[
        str | None, typer.Option(metavar="HOST[:PORT]", help="Dial this, not the kit's address.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(metavar="auto|cpu|cuda|mps", help="Else as the run asks.")
    ] = None,
    threads: Annotated[int | None, typer.Option(min=1, help="Else as the run asks.")] = None,
    max_width: Annotated[
        float, typer.Option(help="The largest share of the model's width to train here.")
    ] = 1.0,
    share_labels: Annotated[
        bool, typer.Option(help="Tell the server how many rows each class has.")
    ] = True,
    keep_scores: Annotated[
        bool, typer.Option("--keep-scores", help="Tell the server no score or loss.")
    ] = False,
    share_scores: Annotated[
        bool, typer.Option("--share-scores", help="Send scores in private runs too, outside ε.")
    ] = False,
    share_description: Annotated[
        bool,
        typer.Option("--share-description", help="Show this site's own column in Table 1."),
    ] = False,
    max_epsilon: Annotated[
        float | None, typer.Option(help="Join private runs only, up to this ε over all of them.")
    ] = None,
    allow_unmasked: Annotated[
        list[str] | None,
        typer.Option(
            metavar="ALGORITHM", help="Let it show the server this site's update by itself."
        ),
    ] = None,
    peers: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="The only clients to mask with: lines of FINGERPRINT NAME."
        ),
    ] = None,
    min_clients: Annotated[int, typer.Option(help="Help to open no sum of fewer clients.")] = 2,
    min_rows: Annotated[int, typer.Option(help="Send nothing that is made from fewer rows.")] = 10,
    min_count: Annotated[
        int, typer.Option(help="Name or count no value that fewer rows hold.")
    ] = 5,
    rows_per_parameter: Annotated[
        float, typer.Option(help="Send no unmasked linear fit that has fewer.")
    ] = 3,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="CODE", help="An algorithm file or a function that runs may use."),
    ] = None,
    allow_backbone: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="A pretrained model or folder for runs."),
    ] = None,
    allow_attacks: Annotated[
        bool, typer.Option("--allow-attacks", help="Let a study make this client misbehave.")
    ] = False,
    weights: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="This site's copy of model.weights."),
    ] = None,
    part: Annotated[
        str | None,
        typer.Option(metavar="N", help="Which client of a public data set. Else the site's name."),
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="No TLS, for a server started the same way.")
    ] = False,
    secret: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="For data.key: a secret of all sites, not of the server."
        ),
    ] = None,
    new_rows: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            exists=True,
            file_okay=False,
            help="Tables that the server may have predictions for.",
        ),
    ] = None,
) -> None:
    """Take part in a federation with this site's rows, until it is stopped."""
    from sarto_core.runs.deployment import IN_SMALL_PIECES

    os.environ.update(IN_SMALL_PIECES)
    from client_app.policy import Policy
    from client_app.study.peers import read_peers
    from sarto.deploy import site
    from sarto.deploy.kit import Kit
    from sarto.deploy.site_data import site_data_flags
    from sarto_core.runs.events import logging_to_stderr

    opened = Kit.load(kit)
    policy = Policy.from_flags(
        name=opened.name,
        **site_data_flags(data, part, overrides or [], opened.name),
        device=device,
        threads=threads,
        max_width=max_width,
        share_labels=share_labels,
        keep_scores=keep_scores,
        share_scores=share_scores,
        share_description=share_description,
        max_epsilon=max_epsilon,
        allow_unmasked=site.known_algorithms(allow_unmasked or [], allow or []),
        peers=peers and read_peers(peers.expanduser()),
        min_clients=min_clients,
        min_rows=min_rows,
        min_count=min_count,
        rows_per_parameter=rows_per_parameter,
        allow=site.allowed_code(allow or []),
        allow_backbone=[site.folder_or_name(name) for name in allow_backbone or []],
        allow_attacks=allow_attacks,
        weights=weights and str(weights.absolute()),
        secret=site.checked_secret(secret),
        new_rows=new_rows and str(new_rows.absolute()),
    )
    route = site.find_route(opened, key, server, proxy, insecure=insecure)
    with logging_to_stderr():
        (site.check if check else site.join)(
            route, policy, folder.expanduser().absolute(), opened.study
        )
