"""Makes one feature of what each client says about one column."""

from collections.abc import Collection, Mapping

from sarto_core.config.tables import (
    MOST_CATEGORIES,
    BooleanFeature,
    CategoryFeature,
    DateFeature,
    Feature,
    NumberFeature,
)
from sarto_core.data.tables.description import FEWEST_ROWS_NAMED, ColumnFacts
from sarto_core.data.tables.spelling import label_key
from sarto_core.data.tables.targets import (
    in_label_order,
    merge_spellings,
    pool_moments,
)

_ROWS_FOR_CYCLES = 200


def scaled_feature(
    kind: str, own: Mapping[str, ColumnFacts], robust: bool, apart: Collection[str] = ()
) -> tuple[Feature, str | None]:
    """The clients that stand `apart` do not count in the scale."""
    filled = [facts for name, facts in own.items() if facts.kind != "empty" and name not in apart]
    pooled = pool_moments([facts.moments for facts in filled], robust)
    # Dividing by a rare flag's tiny deviation would let its few rows shout.
    std = 1.0 if all(facts.binary for facts in filled) else pooled.std or 1.0
    scale = {"mean": pooled.mean, "std": std, "flag_missing": any(f.gaps for f in own.values())}
    if kind != "date":
        return (BooleanFeature if kind == "boolean" else NumberFeature).model_validate(scale), None
    # Evenly spread dates span 3.5 deviations, so each cycle has about come round.
    periods = [365.25, 7.0, *([1.0] if any(facts.timed for facts in filled) else [])]
    cycles = [p for p in periods if 4 * pooled.std >= p and pooled.count >= _ROWS_FOR_CYCLES]
    return DateFeature.model_validate(scale | {"cycles": cycles}), None


def category_feature(
    own: Mapping[str, ColumnFacts], aliases: Mapping[str, str]
) -> tuple[Feature | None, str | None]:
    exact, usual = any(f.exact for f in own.values()), {label_key(k): v for k, v in aliases.items()}
    named = [pair for facts in own.values() for pair in (facts.categories or {}).items()]
    counts = merge_spellings(((usual.get(label_key(n), n), rows) for n, rows in named), exact=exact)
    if not counts:
        return None, (
            f"is left out: no client has {FEWEST_ROWS_NAMED} training rows of any one category, and "
            "rarer ones stay private. To keep it, list its categories in data.schema"
        )
    kept = sorted(in_label_order(counts), key=lambda name: -counts[name])[:MOST_CATEGORIES]
    remark = f"has {len(counts):,} categories, of which the {len(kept):,} commonest are told apart"
    feature = CategoryFeature(categories=in_label_order(kept), exact=exact, aliases=dict(aliases))
    return feature, remark if len(kept) < len(counts) else None
