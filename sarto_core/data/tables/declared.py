"""Checks a client's table against `data.schema`, since the server then sees no statistics."""

from sarto_core.config.data import TableData
from sarto_core.config.tables import CategoryFeature, NumberFeature
from sarto_core.data.tables.comparing import find_leaking
from sarto_core.data.tables.description import LONGEST_NAME, Moments, TableFacts
from sarto_core.data.tables.differences import Difference, refuse_mistakes
from sarto_core.data.tables.scales import find_oddities
from sarto_core.data.tables.spelling import column_key, find_labels
from sarto_core.names import printable

_ROWS_TO_JUDGE = 20


def against_declared(facts: TableFacts, data: TableData, client: str) -> list[str]:
    """What may be a true difference, in words. Raises `UserError` for what can only be a mistake."""
    assert data.declared and facts.target
    columns, found = {column_key(name): own for name, own in facts.columns.items()}, []
    if not data.declared.classes:
        found += find_oddities(str(data.target), {client: facts.target}, Moments())
    for name, feature in data.declared.features.items():
        own, cause = columns[column_key(name)], None
        found += filter(None, [find_leaking(name, {client: own}, {client: 1})])
        if isinstance(feature, NumberFeature):
            found += find_oddities(name, {client: own}, own.moments)
            gap, scaled = (
                abs(own.moments.mean - feature.mean),
                (feature.mean, feature.std) != (0, 1),
            )
            if scaled and own.moments.count >= _ROWS_TO_JUDGE and gap > 3 * feature.std:
                cause = "lies far from the mean"
        elif isinstance(feature, CategoryFeature) and own.categories:
            places = find_labels(own.categories, feature.categories, feature.aliases)
            cause = "holds none of the categories" if max(places) < 0 else None
        if cause:
            text = (
                f"Column {name} at {client} {cause} that data.schema declares. If it has another "
                "unit or other words there, convert it in data.mapping."
            )
            found.append(Difference(name, text))
    refuse_mistakes(found)
    return [printable(difference.text)[:LONGEST_NAME] for difference in found[:100]]
