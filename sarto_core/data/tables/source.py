"""Tables as clients: a file for each, a column that names them, or rows dealt by a partition."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import Natural, TableData
from sarto_core.config.tables import CategoryFeature
from sarto_core.data import partitions
from sarto_core.data.rows import Rows, Splits
from sarto_core.data.schema import RowCounts, Schema, Summary
from sarto_core.data.splits import TEST, TRAIN, VAL
from sarto_core.data.tables import cache
from sarto_core.data.tables.columns import BadCell, Column
from sarto_core.data.tables.dealing import Share, deal_table, keep_a_sample, share_of
from sarto_core.data.tables.describing import count_labels, describe_column, describe_target
from sarto_core.data.tables.description import TableFacts
from sarto_core.data.tables.encoding import encode_features, encode_labels
from sarto_core.data.tables.files import find_files, name_clients
from sarto_core.data.tables.inputs import TableInputs
from sarto_core.data.tables.keys import Secret
from sarto_core.data.tables.merging import Tables
from sarto_core.data.tables.spelling import column_key, find_columns, label_key
from sarto_core.data.tables.table import Table, join_tables, load_table
from sarto_core.errors import UserError

_SMALLEST_CACHED = 1 << 18
_LARGEST_ENCODED_WHOLE = 1 << 23


class TableSource:
    """With a file for each client, a file is read only when its client is asked for."""

    may_refuse_rows = True
    """Whether what the rows hold may stop a run. At a site under DP, stopping would disclose it."""

    def __init__(
        self,
        config: Config,
        own_files: Mapping[str, Path] | None = None,
        secret: Secret | None = None,
    ) -> None:
        assert isinstance(config.data, TableData)
        self._config, self._data, self._secret = config, config.data, secret or Secret()
        self._shares: dict[str, Share] = {}
        self._encoded: dict[str, tuple[Schema, Splits]] = {}
        self._whole: tuple[TableInputs, np.ndarray | None] | None = None
        if not any(own.data for own in config.clients.values()):
            self._settings("")
        if config.train.augment != "none":
            raise UserError("train.augment moves images, and a table has none. Leave it out.")
        self._files = dict(own_files or self._find_clients())
        self.names = list(self._files or self._shares)
        if self._data.limit:
            self._shares = keep_a_sample({name: self._share(name) for name in self.names}, config)

    def summary(self, client: str) -> Summary:
        share, data = self._share(client), self._settings(client)
        table, train = share.table, np.flatnonzero(share.sides == TRAIN)
        target = table.roles["target"].take(share.places)
        features = {name: column.take(share.places) for name, column in table.features.items()}
        facts, labels = TableFacts(), None
        if data.declared:
            self.rows(client, Tables({}, data).schema())  # so that a wrong cell is found now
        else:
            typed = set(map(column_key, [*(data.numbers or ()), *(data.categories or ())]))
            learnt = target.take(train)
            columns = {
                name: describe_column(column, train, learnt, column_key(name) in typed)
                for name, column in features.items()
            }
            facts = TableFacts(
                target=describe_target(target, train, data),
                columns=columns,
                ignored=table.ignored,
                unlabelled=share.unlabelled,
            )
            labels = count_labels(learnt) if facts.target and facts.target.values else None
        train_rows, val, test = np.bincount(share.sides, minlength=3).tolist()
        return Summary(
            rows=RowCounts(train=train_rows, val=val, test=test),
            fingerprint=_fingerprint([target, *features.values()], share),
            labels=labels,
            description=facts.model_dump(exclude_defaults=True) | {"kind": "table"},
            warnings=[*table.warnings, *share.warnings],
            key_mark=self._secret.mark if data.key else None,
            cuts=share.cuts,
        )

    def rows(self, client: str, schema: Schema) -> Splits:
        if client not in self._encoded or self._encoded[client][0] != schema:
            self._encoded[client] = schema, self._encode(self._share(client), schema)
        return self._encoded[client][1]

    def row_numbers(self, client: str) -> tuple[np.ndarray, ...]:
        """The client's training, validation and test rows, counted from 0 as in a partition file."""
        share = self._share(client)
        return tuple(share.places[share.sides == side] for side in (TRAIN, VAL, TEST))

    def _settings(self, client: str) -> TableData:
        data = self._config.for_client(client).data
        assert isinstance(data, TableData)
        if not data.target:
            key = f"clients.{client}.data.target" if client else "data.target"
            raise UserError(f"data.target needs a value: the column to predict, as {key}=NAME.")
        return data

    def _find_clients(self) -> dict[str, Path]:
        """The clients' own files. If they have none, their shares are dealt here."""
        config, data = self._config, self._data
        if data.path is None:
            raise UserError("data.path needs a value: a file, a folder or a pattern of files.")
        files = find_files(data.path)
        if isinstance(config.partition, Natural) and not data.client_column:
            named = name_clients(files)
            if len(named) == 1 and (config.partition.clients or 1) > 1:
                raise UserError(
                    f"{files[0]} is one client. Name the column that tells clients apart in "
                    "data.client_column, or deal its rows with partition=iid or dirichlet."
                )
            kept = partitions.sample_clients(list(named), config.partition.clients, config.seed)
            return {name: named[name] for name in kept}
        table = join_tables([load_table(file, data, config.split) for file in files])
        self._shares = deal_table(table, config, self._secret)
        return {}

    def _load(self, client: str) -> Table:
        return load_table(self._files[client], self._settings(client), self._config.split)

    def _share(self, client: str) -> Share:
        if client not in self._shares:
            table = self._load(client)
            self._shares[client] = share_of(
                table, np.arange(len(table)), client, self._config, secret=self._secret
            )
        return self._shares[client]

    def _encoded_whole(self, table: Table, inputs: TableInputs) -> np.ndarray | None:
        """The inputs of a small table that all clients share: a call costs more than a client's rows.

        `None` if a column has another type or a wrong cell: that must concern only its own client.
        """
        if self._files or len(table) * inputs.shape[0] > _LARGEST_ENCODED_WHOLE:
            return None
        if self._whole is None:
            columns = _needed(table, inputs)
            parsed = all(
                isinstance(feature, CategoryFeature) or column.kind == feature.type
                for column, feature in zip(columns, inputs.features.values(), strict=True)
            )
            try:
                self._whole = inputs, encode_features(columns, inputs) if parsed else None
            except BadCell:
                self._whole = inputs, None
        # Other inputs than the first are one client's own, for which all rows would be a waste.
        return self._whole[1] if self._whole[0] == inputs else None

    def _encode(self, share: Share, schema: Schema) -> Splits:
        inputs, table = schema.inputs, share.table
        assert isinstance(inputs, TableInputs)
        places = share.places[order := np.argsort(share.sides, kind="stable")]

        def encode() -> dict[str, np.ndarray]:
            target = table.roles["target"].take(places)
            if (whole := self._encoded_whole(table, inputs)) is not None:
                x = whole[places]
            else:
                x = encode_features([own.take(places) for own in _needed(table, inputs)], inputs)
            return {"x": x, "y": encode_labels(target, schema)}

        if len(places) * inputs.shape[0] < _SMALLEST_CACHED:
            arrays: cache.Arrays = encode()
        else:
            key = table.checksum, hashlib.sha256(places.data).hexdigest(), schema.model_dump_json()
            arrays = cache.cached(key, encode, self._data.path)
        ends = np.cumsum(np.bincount(share.sides, minlength=3))[:-1]
        x, y = (np.split(np.asarray(arrays[name]), ends) for name in "xy")
        keys = [None] * 3 if share.hashes is None else np.split(share.hashes[order], ends)
        return Splits._make(map(Rows, x, y, keys))


def _needed(table: Table, inputs: TableInputs) -> list[Column]:
    origin = table.roles["target"].origin
    names = find_columns(inputs.features, table.features, origin, "the model needs")
    return [table.features[name] for name in names]


def _fingerprint(columns: list[Column], share: Share) -> str:
    """Of the cells' meaning: saving the same table in another way does not change it."""
    total = hashlib.sha256(share.sides.tobytes())
    if share.hashes is not None:
        total.update(share.hashes.tobytes())
    for column in sorted(columns, key=lambda column: column_key(column.name)):
        total.update(json.dumps(column_key(column.name)).encode())
        if column.kind == "category":
            labels, codes = column.labels
            keys = np.array([label_key(label) for label in labels], dtype=object)
            distinct, places = np.unique(keys, return_inverse=True)
            total.update(json.dumps(distinct.tolist()).encode() + places[codes].tobytes())
        else:
            total.update(np.nan_to_num(column.floats(column.kind) + 0.0, nan=np.inf).tobytes())
    return total.hexdigest()
