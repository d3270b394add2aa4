"""The data that a site holds, from the flags of `sarto join`."""

import os
from pathlib import Path
from typing import Any, get_args

from client_app.policy import SITE_TABLE_KEYS, Policy
from sarto_core.config import compose, parse_overrides
from sarto_core.config.data import PublicData, TableData
from sarto_core.config.mapping import read_own_part
from sarto_core.errors import UserError
from sarto_core.names import name_some


def site_data_flags(
    data: str, part: str | None, overrides: list[str], name: str = ""
) -> dict[str, Any]:
    """Return the fields of a `Policy` that say what the site `name` reads, and how."""
    settings = parse_overrides(overrides)
    path = Path(os.path.expanduser(data)).absolute()  # noqa: PTH111  (it never raises)
    public = [
        choice
        for kind in get_args(PublicData)
        for choice in get_args(kind.model_fields["name"].annotation)
    ]
    if data in public and not path.is_file() and not settings:
        return {"data": data, "part": part}
    if not path.exists():
        raise UserError(f"--data {data}: there is no such file. Give the site's own data.")
    if part is not None:
        raise UserError("--part picks a share of a public data set. Leave it out with a file.")
    kind, kinds = settings.pop("data", "table"), get_args(Policy.model_fields["kind"].annotation)
    if kind not in kinds or (kind == "table" and path.is_dir()):
        raise UserError(
            f"--data {data}: give one table, or say what this is with data={'|'.join(kinds[1:])}."
        )
    keys = [f"data.{key}" for key in SITE_TABLE_KEYS]
    if others := [key for key in settings if key not in keys]:
        raise UserError(f"{others[0]} is not a site's to set. A site may give {', '.join(keys)}.")
    file = settings.pop("data.mapping", None) if kind == "table" else None
    rules = read_own_part(file, name) if file else {}
    if file and not rules:
        raise UserError(
            f'data.mapping: {file} has no rule for {name} or "*". Add one, or leave it out.'
        )
    checked = compose({"data": kind, **settings}).data.model_dump() if settings else {}
    table = {k: checked[k] for k in SITE_TABLE_KEYS if f"data.{k}" in settings and checked[k]}
    if "ignore" in table and "target" not in table:
        raise UserError("Give data.target too: else the server could ask for an ignored column.")
    return {"data": str(path), "kind": kind, "table": table, "rules": rules}


def describe_data(policy: Policy) -> str:
    """Describe a site's data in a line. Raises `UserError` if it cannot be read."""
    from sarto_core.data.sources import open_site_dataset
    from sarto_core.data.tables.reading.formats import parse_table, read_file

    if policy.kind == "custom":
        return f"{policy.data} exists. Only a run's data.factory can read it."
    config = compose({"data": policy.kind} | {f"data.{k}": v for k, v in policy.local_data.items()})
    found = []
    if isinstance(config.data, TableData):
        table = parse_table(read_file(Path(policy.data)), policy.data, config.data, [])
        if table.empty:
            raise UserError(f"{policy.data} has no rows. Export it again.")
        columns = name_some(table.columns, 30)
        found.append(f"{policy.data} has {len(table):,} rows, and the columns {columns}.")
        if config.data.target is None:
            return f"{found[0]} Add data.target=COLUMN to check every cell."
    try:
        summary = open_site_dataset(config, policy.name, policy.data, policy.secret).summary(
            policy.name
        )
    except UserError as discreet:  # worded for a server
        raise (
            discreet.__cause__ if isinstance(discreet.__cause__, UserError) else discreet
        ) from None
    return " ".join(
        [*found, f"{summary.rows.train:,} rows would be trained on.", *summary.warnings]
    )
