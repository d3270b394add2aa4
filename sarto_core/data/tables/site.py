"""A real site's own table."""

import hashlib
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sarto_core.config import Config
from sarto_core.config.data import Natural, TableData
from sarto_core.config.mapping import rules_for, source_name
from sarto_core.data.column_names import NoSuchColumn, find_columns
from sarto_core.data.merging.tables import Tables
from sarto_core.data.merging.targets import class_numbers
from sarto_core.data.normalisation import column_key, missing_keys
from sarto_core.data.rows import Splits
from sarto_core.data.schema import Schema, Summary
from sarto_core.data.tables.cells.columns import BadCell, Column, column_of, is_filled
from sarto_core.data.tables.cells.mapping import mapped, mapped_file
from sarto_core.data.tables.keys import Secret
from sarto_core.data.tables.partitioning import Share
from sarto_core.data.tables.profiling.label_counts import (
    refuse_dropped_labels,
    refuse_split_by_labels,
    without_label_counts,
)
from sarto_core.data.tables.reading.formats import parse_rowwise, read_file, read_table
from sarto_core.data.tables.reading.rowwise import NoHeader
from sarto_core.data.tables.source import TableSource
from sarto_core.data.tables.table import Table, typed_table
from sarto_core.errors import UserError
from sarto_core.names import printable

log = logging.getLogger("sarto")


class SiteSource(TableSource):
    """One site's own file, all of whose rows are its own. Its errors go to a server, so they say
    where a wrong cell is and not what it holds."""

    def __init__(
        self,
        config: Config,
        name: str,
        path: Path,
        secret: str | None = None,
        local: Mapping[str, Any] | None = None,
        *,
        share_labels: bool = True,
        fewest: int = 1,
    ) -> None:
        """`local` has the `data.*` settings that the site's operator gave."""
        data = config.data.model_copy(update={"client_column": None, "limit": None})
        assert isinstance(data, TableData) and isinstance(config.data, TableData)
        if not isinstance(config.partition, Natural):
            raise UserError(
                "A site's rows are its own, and cannot be partitioned. Leave partition out."
            )
        if data.key and config.private:
            raise UserError(
                "data.key splits rows by the other rows' keys, which privacy=dp_sgd does not cover. "
                "Leave it out."
            )
        if data.key and secret is None:
            raise UserError(
                "data.key needs a secret that all sites have and the server has not. "
                "Start this site with: sarto join --secret FILE"
            )
        self._client_column = config.data.client_column
        if self._client_column and not data.declared:
            data = data.model_copy(update={"ignore": [*(data.ignore or ()), self._client_column]})
        self._own, self._share_labels = TableData().model_copy(update=local), share_labels
        self.fewest = fewest
        super().__init__(
            config.model_copy(update={"data": data}),
            {name: path},
            Secret.read(secret) if secret and data.key else None,
        )

    def summary(self, client: str) -> Summary:
        with self._discreetly():
            summary = super().summary(client)
            return summary if self._share_labels else self._without_label_counts(summary, client)

    def rows(self, client: str, schema: Schema) -> Splits:
        with self._discreetly():
            return super().rows(client, schema)

    def _usable(self, client: str, schema: Schema) -> Share:
        """A class that is rare at every site is named by none, so its rows are left out."""
        share = self._share(client)
        if not schema.classes or self._settings(client).declared:
            return share
        labels, codes = share.table.roles["target"].take(share.places).labels
        unknown = np.array(class_numbers(labels, schema), dtype=int) < 0
        if not (rare := (unknown & (np.bincount(codes) < self.fewest))[codes]).any():
            return share
        fix = "List the classes in data.schema, or set data.task=regression."
        if rare.sum() > max(self.fewest, len(rare) // 10):
            raise UserError(f"Many rows hold a value of the target that no site may name. {fix}")
        log.warning("Rows of a class that no site may name are left out: %d. %s", rare.sum(), fix)
        return share.take(~rare)

    def _without_label_counts(self, summary: Summary, client: str) -> Summary:
        """Also refuse settings under which a count of rows would be the count of a class."""
        table, data, pinned = self._share(client).table, self._settings(client), self._own.target
        for outcome in table.outcomes:
            if is_filled(outcome).all() or not is_filled(outcome).any():
                continue
            name, rules = outcome.name, rules_for(self._own.mapping, client)
            written = source_name(name, rules_for(data.mapping, client))
            frame = read_table(self._files[client], data.model_copy(update={"target": written}))
            if source_name(name, rules) == written:
                frame, written = mapped(frame, rules, self._own.missing), name
            (written,) = find_columns([written], frame.columns, "The table", "data.target names")
            refuse_dropped_labels(
                outcome, column_of(frame, written, missing_keys(self._own.missing))
            )
        refuse_split_by_labels(table, pinned=bool(pinned))
        return without_label_counts(summary, table, pinned=bool(pinned))

    @contextmanager
    def _discreetly(self) -> Iterator[None]:
        try:
            yield
        except BadCell as error:
            # That a numbered row has no class of some schema would tell its class.
            said = (
                error.discreet if self._share_labels else re.sub(r", row \d+", "", error.discreet)
            )
            raise UserError(said) from error


class PrivateSiteSource(SiteSource):
    """A site's file under differential privacy, where a refusal would be an exact answer about a row.

    Whether a row is used, and as what, depends on that row alone. A cell that does not fit the
    declared schema is missing, a row with no known label is left out, and only the site's log says so.
    """

    may_refuse_rows = False

    def rows(self, client: str, schema: Schema) -> Splits:
        declared = Tables({}, self._settings(client)).schema()
        if not _takes_the_rows_of(schema, declared):
            raise UserError(
                "The run's model has other classes or column types than data.schema. "
                "Declare the schema of the run that init names, or start without init."
            )
        return super().rows(client, schema)

    def _without_label_counts(self, summary: Summary, client: str) -> Summary:
        """Count the rows that are left out too: a large ε would show how many of a class are."""
        train = summary.rows.train + self._share(client).unlabelled
        return summary.model_copy(update={"rows": summary.rows.model_copy(update={"train": train})})

    def _load(self, client: str) -> Table:
        path, data, split = self._files[client], self._settings(client), self._config.split
        content = read_file(path)
        settings = data.model_dump_json() + split.model_dump_json() + self._own.model_dump_json()
        checksum = hashlib.sha256(hashlib.sha256(content).digest() + settings.encode()).hexdigest()
        frame = parse_rowwise(content, str(path), data, self._own)
        table = typed_table(mapped_file(frame, data, client), data, split, checksum)
        for warning in table.warnings:
            log.warning("%s", printable(warning))
        target, schema = table.roles["target"], Tables({}, data).schema()
        if schema.classes:
            labels, codes = target.labels
            unknown = np.array(class_numbers(labels, schema), dtype=int)[codes] < 0
            target = _leave_out(target, unknown, target, "is not a class of data.schema")
        for role, key in (("moment", "split.by"), ("group", "split.group")):
            if column := table.roles.get(role):
                problem = f"is missing, and {key} needs it"
                target = _leave_out(target, ~is_filled(column), column, problem)
        if not is_filled(target).any():
            log.warning("No row of %s fits this run. The site will send only noise.", path)
        one_subject = column_key(self._client_column or "")  # its rows would all be on one side
        spare = {
            name: column for name, column in table.spare.items() if column_key(name) != one_subject
        }
        return replace(table, roles=table.roles | {"target": target}, spare=spare)

    @contextmanager
    def _discreetly(self) -> Iterator[None]:
        try:
            yield
        except NoHeader:
            raise
        except NoSuchColumn as error:
            raise UserError(f"{error.discreet} The site's own log lists its columns.") from error
        except UserError as error:
            raise UserError(
                "This site cannot read its table with this run's settings. Its own log says why."
            ) from error


def _takes_the_rows_of(schema: Schema, declared: Schema) -> bool:
    """Whether `schema` can encode whatever `declared` can."""
    features, known = (getattr(held.inputs, "features", {}) for held in (schema, declared))
    return (
        bool(features)
        and all(
            name in known and known[name].type == feature.type for name, feature in features.items()
        )
        and schema.task == declared.task
        and all(
            getattr(schema.target, key, None) == getattr(declared.target, key, None)
            for key in ("positive", "labels")
        )
        and not getattr(schema.target, "aliases", None)
        and schema.classes == declared.classes
    )


def _leave_out(target: Column, wrong: np.ndarray, cause: Column, problem: str) -> Column:
    """Take the label off the rows that are `wrong`, and tell the site's operator."""
    if not (wrong := wrong & is_filled(target)).any():
        return target
    log.warning("%s Such rows are left out: %d.", cause.format_error(wrong, problem), wrong.sum())
    if target.codes is None:
        return replace(target, values=np.where(wrong, np.nan, target.values))
    codes = np.where(wrong, len(target.values), target.codes)
    return replace(target, values=np.append(target.values, ""), codes=codes)
