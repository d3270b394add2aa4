"""`sarto describe`, from registration to the finished table."""

from typing import Any

from sarto_core.config import Config
from sarto_core.config.data import NO_TARGET, Natural, TableData
from sarto_core.config.tables import BooleanFeature, CategoryFeature, Feature, NumberFeature
from sarto_core.data.merging.differences import refuse_mistakes
from sarto_core.data.merging.tables import Tables
from sarto_core.data.schema import Schema, Summary
from sarto_core.describing.messages import MOST_COLUMNS
from sarto_core.errors import UserError
from sarto_core.names import name_some, printable
from server_app.clients.registration import Clients
from server_app.clients.statistics import registry_of, with_scales
from server_app.describing.asking import Survey
from server_app.describing.curves import survival_curves
from server_app.describing.table_one import TableOne


def describe(clients: Clients, config: Config) -> dict[str, Any]:
    """Return what `sarto describe --json` prints."""
    found, setup = clients.register_first(clients.setup_for(config))
    found = with_scales(clients, setup, found, None)
    summaries = {name: summary for name, summary in found.summaries.items() if summary.rows.train}
    if not summaries:
        raise UserError("No client has enough rows to be described. Check the data.")
    assert isinstance(config.data, TableData)
    data = _with_sites_target(config.data, summaries)
    synthetic = not isinstance(config.partition, Natural)
    tables = Tables(summaries, data, synthetic=synthetic, for_model=False)
    refuse_mistakes(differences := tables.differences())
    schema = tables.schema()
    columns = _outcomes(schema) | tables.features()
    if len(columns) > MOST_COLUMNS:
        raise UserError(
            f"There are {len(columns):,} columns, and a description takes {MOST_COLUMNS:,}. List "
            "some in data.ignore."
        )
    setup = setup.model_copy(update={"data_schema": schema})
    survey = Survey(clients, setup, registry_of(setup, found))
    by = data.event or (data.target if schema.classes and data is config.data else None)
    table = TableOne(survey, columns, by)
    described: dict[str, Any] = {"columns": table.as_json()}
    if by and "outcomes" in described["columns"][by]:
        described["by"] = by
    if data.event:
        described["time"] = data.target
        described["survival"] = survival_curves(survey, *table.spread_of(str(data.target)))
    warnings = [printable(difference.text) for difference in differences]
    warnings += dict.fromkeys(text for summary in summaries.values() for text in summary.warnings)
    warnings += tables.warnings(schema)
    if absent := [name for name in found.summaries if name not in survey.names]:
        warnings.append(
            f"In no figure, for having too few rows or --no-share-labels: {name_some(absent)}."
        )
    if by and "by" not in described:
        warnings.append(
            printable(f"There are no figures by {by}: it has a rare class, or over 10.")
        )
    return described | {"warnings": warnings}


def _with_sites_target(data: TableData, summaries: dict[str, Summary]) -> TableData:
    """Real sites may have named their target themselves, and it is then one more column."""
    names = {
        str(s.description.get("target", {}).get("name", NO_TARGET)) for s in summaries.values()
    }
    if data.target != NO_TARGET or len(names) > 1 or NO_TARGET in names:
        return data
    return data.model_copy(update={"target": names.pop()})


def _outcomes(schema: Schema) -> dict[str, Feature]:
    if (target := schema.target) is None or target.column == NO_TARGET:
        return {}
    if schema.classes:
        return {target.column: CategoryFeature(categories=schema.classes)}
    flags = [*target.labels, target.event]
    centres = {target.column: 0 if target.exposure else schema.target_mean}
    return {
        name: BooleanFeature() if name in flags else NumberFeature(mean=centres.get(name, 0))
        for name in target.columns
    }
