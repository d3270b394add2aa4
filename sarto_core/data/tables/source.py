"""Tables as clients: a file for each, a column that names them, or a synthetic partition."""

import hashlib
from collections.abc import Collection, Mapping
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import Natural, TableData
from sarto_core.config.mapping import EVERY_CLIENT, rules_for
from sarto_core.config.tables import CategoryFeature
from sarto_core.data import cache
from sarto_core.data.column_names import find_columns
from sarto_core.data.descriptions import TableFacts
from sarto_core.data.inputs import TableInputs
from sarto_core.data.merging.tables import Tables
from sarto_core.data.normalisation import text_key
from sarto_core.data.pipeline import partitions
from sarto_core.data.pipeline.content_split import SplitRule, mix, moved_rows
from sarto_core.data.pipeline.earlier_split import EarlierSplit
from sarto_core.data.pipeline.position_split import TEST, TRAIN, VAL
from sarto_core.data.rows import FederatedDataset, Rows, Splits
from sarto_core.data.schema import RowCounts, Schema, Summary
from sarto_core.data.tables.cells.columns import BadCell, Column
from sarto_core.data.tables.encoding import encode_features, encode_labels
from sarto_core.data.tables.identity import Identity
from sarto_core.data.tables.keys import Secret
from sarto_core.data.tables.local_schema import local_schema
from sarto_core.data.tables.partitioning import (
    Share,
    fingerprint,
    keep_a_sample,
    partition_table,
    share_of,
)
from sarto_core.data.tables.profiling.outliers import clip_wild_targets
from sarto_core.data.tables.profiling.profiler import (
    ROWS_TO_SHOW_A_LEAK,
    Describer,
    against_declared,
    count_labels,
)
from sarto_core.data.tables.reading.files import find_files, name_clients
from sarto_core.data.tables.table import Table, join_tables, load_table
from sarto_core.data.texts import with_text_encoders
from sarto_core.errors import UserError, suggest
from sarto_core.names import printable
from sarto_core.tasks import task_of

_SMALLEST_CACHED = 1 << 18
_LARGEST_ENCODED_WHOLE = 1 << 23


class TableSource(FederatedDataset):
    """The clients of one table or of several. A client's own file is read only when it is needed."""

    may_refuse_rows = True
    """Whether what the rows hold may stop a run. At a site under DP, stopping would disclose it."""
    fewest = 1
    """No value is named that fewer rows hold."""

    def __init__(
        self,
        config: Config,
        own_files: Mapping[str, Path] | None = None,
        secret: Secret | None = None,
    ) -> None:
        assert isinstance(config.data, TableData)
        self._config, self._data, self._secret = config, config.data, secret or Secret()
        self._earlier = EarlierSplit(config)
        self._identities: dict[str, Identity] = {}
        self._local_schemas: dict[str, tuple[Schema, Schema]] = {}
        self._shares: dict[str, Share] = {}
        self._summaries: dict[str, Summary] = {}
        self._encoded: dict[str, tuple[Schema, Splits]] = {}
        self._whole: tuple[TableInputs, np.ndarray | None] | None = None
        if not any(client.data for client in config.clients.values()):
            self._settings("")
        if config.train.augment != "none":
            raise UserError("train.augment moves images, and a table has none. Leave it out.")
        self._files = dict(own_files or self._find_clients())
        self.names = list(self._files or self._shares)
        if self._data.limit:
            self._shares = keep_a_sample({name: self._share(name) for name in self.names}, config)

    def summary(self, client: str) -> Summary:
        if client not in self._summaries:
            self._summaries[client] = self._summarise(client)
            if client in self._files:
                self._share(client).table.release()
        return self._summaries[client]

    def _summarise(self, client: str) -> Summary:
        share, data = self._share(client), self._settings(client)
        if self._config.split.follows == "position" and not self._config.private:
            self._check_positions(share, client)
        elif share.rule and not (share.rule.group or self._config.split.group_column):
            self._earlier.check_mapping(client, rules_for(data.mapping, client))
        facts, labels = TableFacts(), None
        if data.declared:
            self.rows(client, Tables({}, data).schema())  # so that a wrong cell is found now
            if self.may_refuse_rows and TRAIN in share.row_splits:
                found = against_declared(self._describer(client).facts(share, client), data, client)
                facts = TableFacts(differences=found)
        else:
            facts = self._describer(client).facts(share, client)
            if facts.target and facts.target.values is not None:
                learnt = share.table.roles["target"].take(share.places[share.row_splits == TRAIN])
                labels = count_labels(learnt, exact=facts.target.exact)
        train_rows, val, test = np.bincount(share.row_splits, minlength=3).tolist()
        return Summary(
            rows=RowCounts(train=train_rows, val=val, test=test),
            fingerprint=fingerprint(share),
            labels=labels,
            description=facts.model_dump(exclude_defaults=True) | {"kind": "table"},
            warnings=[*share.table.warnings, *share.warnings],
            key_mark=self._secret.mark if data.key else None,
            cuts=share.cuts,
        )

    def local_schema(self, client: str, schema: Schema) -> Schema:
        known = self._local_schemas.get(client)
        if known is None or not (schema is known[1] or schema == known[0]):
            local = local_schema(
                with_text_encoders(schema, self._config.for_client(client)),
                self._share(client),
                self._settings(client),
                client,
                private=self._config.private,
            )
            known = self._local_schemas[client] = schema, local
        return known[1]

    def split_rule(self, client: str) -> SplitRule | None:
        return self._share(client).rule

    def rows(self, client: str, schema: Schema) -> Splits:
        schema = self.local_schema(client, schema)
        if client not in self._encoded or self._encoded[client][0] != schema:
            self._encoded[client] = schema, self._encode(self._usable(client, schema), schema)
        return self._encoded[client][1]

    def row_numbers(self, client: str) -> tuple[np.ndarray, ...]:
        """Return the client's training, validation and test rows, counted from 0 as in a partition file."""
        share = self._share(client)
        return tuple(share.places[share.row_splits == side] for side in (TRAIN, VAL, TEST))

    def training_values(self, client: str, column: str | None) -> np.ndarray:
        table = self._share(client).table
        names = find_columns(
            [column] if column else [], table.features, "The table", "data.schema names"
        )
        whole = table.features[names[0]] if names else table.roles["target"]
        return whole.take(self.row_numbers(client)[0]).floats("number")

    def columns(self, client: str) -> list[Column]:
        table, places = self._share(client).table, self._share(client).places
        return [column.take(places) for column in (*table.outcomes, *table.features.values())]

    def row_hashes(self, client: str) -> list[tuple[np.ndarray, np.ndarray]]:
        splits, identity = self.row_numbers(client), self._identities[client]
        return [(rows, mix(identity.content[rows]) ^ identity.labels[rows]) for rows in splits]

    def _usable(self, client: str, schema: Schema) -> Share:
        return self._share(client)

    def _describer(self, client: str) -> Describer:
        if client in self._files:
            return Describer(self._identities[client], self._settings(client), None, self.fewest)
        return self._shared_describer

    @cached_property
    def _shared_describer(self) -> Describer:
        train = [share.places[share.row_splits == TRAIN] for share in self._shares.values()]
        small = np.median([len(rows) for rows in train]) < ROWS_TO_SHOW_A_LEAK
        synthetic = not isinstance(self._config.partition, Natural)
        pooled = np.concatenate(train) if small or synthetic else None
        return Describer(self._identities[""], self._data, pooled)

    def _check_positions(self, share: Share, client: str) -> None:
        """With `init`, the rows that the client had must still come first, in their order."""
        if share.hashes is not None or not (before := self._earlier.rows(client)):
            return
        known, count = before.fingerprint, sum(before.counts)
        if fingerprint(share) == known:
            return
        identity = self._identities[client if client in self._files else ""]
        if count and count < len(share.places) and isinstance(self._config.partition, Natural):
            rows = np.flatnonzero(identity.owners == identity.owners[share.places[0]])
            if (
                fingerprint(share_of(identity, rows[rows <= share.places[count - 1]], client))
                == known
            ):
                return
        raise moved_rows(client)

    def _settings(self, client: str) -> TableData:
        data = self._config.for_client(client).data
        assert isinstance(data, TableData)
        if not data.target:
            key = f"clients.{client}.data.target" if client else "data.target"
            raise UserError(f"data.target needs a value: the column to predict, as {key}=NAME.")
        return data

    def _find_clients(self) -> dict[str, Path]:
        """The clients' own files. If they have none, their shares are partitioned here."""
        config, data = self._config, self._data
        if data.path is None:
            raise UserError("data.path needs a value: a file, a folder or a pattern of files.")
        files = find_files(data.path)
        if isinstance(config.partition, Natural) and not data.client_column:
            _check_mapped_clients(data, named := name_clients(files))
            if len(named) == 1 and (config.partition.clients or 1) > 1:
                raise UserError(
                    f"{files[0]} is one client. Name the column that tells clients apart in "
                    "data.client_column, or partition its rows with partition=iid or dirichlet."
                )
            kept = partitions.sample_clients(list(named), config.partition.clients, config.seed)
            return {name: named[name] for name in kept}
        table = join_tables([load_table(file, data, config.split) for file in files])
        identity = self._identities[""] = Identity(table, config, self._earlier.any_rule)
        synthetic = not isinstance(config.partition, Natural)
        _check_mapped_clients(data, [] if synthetic else table.roles["client"].labels[0])
        self._shares = partition_table(identity, self._earlier, self._secret)
        return {}

    def _load(self, client: str) -> Table:
        return load_table(self._files[client], self._settings(client), self._config.split, client)

    def _share(self, client: str) -> Share:
        if client not in self._shares:
            table, rule = self._load(client), self._earlier.rule(client)
            identity = self._identities[client] = Identity(
                table, self._config.for_client(client), rule
            )
            self._shares[client] = share_of(
                identity, np.arange(len(table)), client, rule, secret=self._secret
            )
        return self._shares[client]

    def _encoded_whole(self, table: Table, inputs: TableInputs) -> np.ndarray | None:
        """The inputs of a small table that all clients share: a call costs more than a client's rows.

        `None` if a column has another type or a wrong cell: that must concern only its own client.
        """
        if self._files or inputs.design or len(table) * inputs.shape[0] > _LARGEST_ENCODED_WHOLE:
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
        return self._whole[1] if self._whole[0].features == inputs.features else None

    def _encode(self, share: Share, schema: Schema) -> Splits:
        inputs, table = schema.inputs, share.table
        assert isinstance(inputs, TableInputs)
        places = share.places[order := np.argsort(share.row_splits, kind="stable")]

        def encode() -> dict[str, np.ndarray]:
            if (whole := self._encoded_whole(table, inputs)) is not None:
                x = whole[places]
            else:
                columns = [column.take(places) for column in _needed(table, inputs)]
                x = encode_features(
                    columns, inputs, keep=partial(cache.cached, source=self._data.path)
                )
            y = encode_labels([column.take(places) for column in table.outcomes], schema)
            if task_of(schema).is_scaled and not self._config.private:
                clip_wild_targets(y[: np.count_nonzero(share.row_splits != TEST)], inputs.clip)
            return {"x": x, "y": y}

        if len(places) * inputs.shape[0] < _SMALLEST_CACHED:
            arrays: cache.Arrays = encode()
        else:
            rows = hashlib.sha256(places.tobytes() + share.row_splits.tobytes()).hexdigest()
            key = table.checksum, rows, schema.model_dump_json()
            arrays = cache.cached(key, encode, self._data.path)
            table.release()
        ends = np.cumsum(np.bincount(share.row_splits, minlength=3))[:-1]
        x, y = (np.split(np.asarray(arrays[name]), ends) for name in "xy")
        keys, groups = (
            [None] * 3 if marks is None else np.split(marks[order], ends)
            for marks in (share.hashes, share.groups)
        )
        return Splits._make(map(Rows, x, y, keys, groups))


def _check_mapped_clients(data: TableData, names: Collection[str]) -> None:
    known = {EVERY_CLIENT, *(map(text_key, names) if data.client_column else names)}
    for name in data.mapping or ():
        if (text_key(name) if data.client_column else name) not in known:
            hint = (
                suggest(name, names)
                if names
                else 'A synthetic partition takes only the rules for "*".'
            )
            raise UserError(printable(f"data.mapping: there is no client {name!r}. {hint}"))


def _needed(table: Table, inputs: TableInputs) -> list[Column]:
    origin = table.roles["target"].origin
    names = find_columns(inputs.features, table.features, origin, "the model needs")
    return [table.features[name] for name in names]
