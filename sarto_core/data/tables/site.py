"""A real site's own table."""

from pathlib import Path

from sarto_core.config import Config
from sarto_core.config.data import Natural, TableData
from sarto_core.data.rows import Splits
from sarto_core.data.schema import Schema, Summary
from sarto_core.data.tables.columns import BadCell
from sarto_core.data.tables.keys import Secret
from sarto_core.data.tables.source import TableSource
from sarto_core.errors import UserError


class SiteSource(TableSource):
    """One site's own file, all of whose rows are its own. Its errors go to a server, so they say
    where a wrong cell is and not what it holds."""

    def __init__(self, config: Config, name: str, path: Path, secret: str | None = None) -> None:
        data = config.data.model_copy(update={"client_column": None, "limit": None})
        assert isinstance(data, TableData) and isinstance(config.data, TableData)
        if not isinstance(config.partition, Natural):
            raise UserError("A site's rows are its own, and cannot be dealt. Leave partition out.")
        if config.data.limit:
            raise UserError("data.limit samples all clients' rows together. Leave it out.")
        if data.key and secret is None:
            raise UserError(
                "data.key needs a secret that all sites have and the server has not. "
                "Start this site with: sarto join --secret FILE"
            )
        if (column := config.data.client_column) and not data.declared:
            data = data.model_copy(update={"ignore": [*(data.ignore or ()), column]})
        self.may_refuse_rows = not config.private
        super().__init__(
            config.model_copy(update={"data": data}),
            {name: path},
            Secret.read(secret) if secret and data.key else None,
        )

    def summary(self, client: str) -> Summary:
        try:
            return super().summary(client)
        except BadCell as error:
            raise UserError(error.discreet) from error

    def rows(self, client: str, schema: Schema) -> Splits:
        try:
            return super().rows(client, schema)
        except BadCell as error:
            raise UserError(error.discreet) from error
