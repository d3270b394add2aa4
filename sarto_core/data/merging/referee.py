"""Compares the clients' units where the server may see no client's moments.

One client, the referee, is sent the others' rounded moments under seal. It tells the server which
clients stand apart in each column, and the moments of all the rest together.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from sarto_core.config import Config
from sarto_core.config.data import Natural, TableData
from sarto_core.config.tables import ScaledFeature
from sarto_core.data.descriptions import CommonScale, Moments
from sarto_core.data.merging.statistics import facts_by_column, round_moments, with_named_facts
from sarto_core.data.merging.tables import Tables
from sarto_core.data.merging.targets import pool_moments
from sarto_core.data.normalisation import column_key
from sarto_core.data.schema import Schema, Summary


def has_moments(summary: Summary) -> bool:
    """Say whether a client has a column or a target of numbers."""
    return any(facts.get("moments") is not None for facts in facts_by_column(summary).values())


def common_scales(
    summaries: Mapping[str, Summary], config: Config, earlier: Schema | None, fewest: int
) -> list[CommonScale]:
    """At the referee: find each column's scale. Beside an `earlier` schema, that one's stands.

    Moments that fewer than `fewest` clients make up would be theirs, and are not given.
    """
    apart = {}
    if isinstance(config.data, TableData):
        synthetic = not isinstance(config.partition, Natural)
        apart = Tables(summaries, config.data, synthetic=synthetic, earlier=earlier).apart()
    parts: dict[str | None, list[Moments]] = {}
    for client, summary in summaries.items():
        for key, facts in facts_by_column(summary).items():
            if facts.get("moments") is not None:
                usual = client not in apart.get(key, ())
                parts.setdefault(key, []).append(Moments(**facts["moments"] if usual else {}))
    known = _scales_of(earlier) if earlier else {}
    return [
        CommonScale(
            column=key,
            moments=known.get(key, Moments(count=1, std=1))
            if earlier
            else _pooled(moments, fewest),
            apart=apart.get(key, {}),
        )
        for key, moments in parts.items()
    ]


def with_common_scales(summary: Summary, client: str, scales: Sequence[CommonScale]) -> Summary:
    """At the server: describe a client as if it had the common moments, so that merging can go on."""
    by_key = {scale.column: scale for scale in scales}

    def filled(key: str | None, facts: dict[str, Any]) -> dict[str, Any]:
        if facts.get("moments") is None or key not in by_key:
            return facts
        common, apart = by_key[key].moments, by_key[key].apart.get(client)
        moments = common.model_dump() | {"count": summary.rows.train if common.count else 0}
        return facts | {"moments": moments} | ({"apart": apart} if apart else {})

    return with_named_facts(summary, filled)


def _pooled(parts: Sequence[Moments], fewest: int) -> Moments:
    if sum(part.count > 0 for part in parts) < fewest:
        return Moments()
    return round_moments(pool_moments(parts, robust=False))


def _scales_of(schema: Schema) -> dict[str | None, Moments]:
    scales: dict[str | None, Moments] = {
        column_key(name): Moments(count=1, mean=feature.mean, std=feature.std)
        for name, feature in getattr(schema.inputs, "features", {}).items()
        if isinstance(feature, ScaledFeature)
    }
    return scales | {None: Moments(count=1, mean=schema.target_mean, std=schema.target_std)}
