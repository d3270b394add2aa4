"""Puts the clients' descriptions of a column, or of the target, side by side."""

from collections.abc import Mapping
from typing import NamedTuple

from sarto_core.config.data import TableData
from sarto_core.config.tables import CategoryFeature, Feature, NumberFeature
from sarto_core.data.descriptions import ColumnFacts, Moments, TargetFacts
from sarto_core.data.inputs import Adjustment
from sarto_core.data.merging.differences import Difference
from sarto_core.data.merging.scales import compare_scales, find_anomalies
from sarto_core.data.merging.targets import is_regression, merge_spellings, pool_moments
from sarto_core.data.merging.vocabularies import Vocabulary, compare_words, find_slips
from sarto_core.data.normalisation import BOOLEANS, label_key
from sarto_core.data.schema import Schema, Summary
from sarto_core.names import name_some
from sarto_core.tasks import task_for

_EARLIER, _ALL_ROWS = "the earlier run", 10**12
_LEAKS = {
    "copy": "is all but a copy of the target",
    "order": "sorts the rows by their target",
    "filled": "is filled in, or left empty, for one outcome only",
}


class Compared(NamedTuple):
    """What a comparison of one column found, and how its clients are brought into line."""

    differences: list[Difference]
    aliases: dict[str, str]
    apart: dict[str, Adjustment]


def compare_column(
    name: str,
    by_client: Mapping[str, ColumnFacts],
    kind: str,
    earlier: Feature | None,
    *,
    across: bool,
) -> Compared:
    """Compare a column of type `kind`. Synthetic clients are not compared `across` each other."""
    found = Compared([], {}, {})
    if kind == "category" and across:
        words = {
            client: Vocabulary(f.categories, sum(f.categories.values()), "values" in f.confirmed)
            for client, f in by_client.items()
            if f.categories and not f.partial
        }
        if isinstance(earlier, CategoryFeature):
            words = _beside_earlier(words, earlier.categories, earlier.aliases)
        aliases, differences = compare_words(name, words)
        return Compared(differences, aliases, {})
    if kind == "number":
        before = None
        if isinstance(earlier, NumberFeature) and not all(f.binary for f in by_client.values()):
            before = Moments(count=_ALL_ROWS, mean=earlier.mean, std=earlier.std)
        if across:
            apart, differences = compare_scales(name, by_client, before)
            found = Compared(differences, {}, apart)
        usual = [facts.moments for client, facts in by_client.items() if client not in found.apart]
        found.differences.extend(find_anomalies(name, by_client, pool_moments(usual, robust=False)))
    return found


def compare_targets(
    by_client: Mapping[str, TargetFacts],
    summaries: Mapping[str, Summary],
    data: TableData,
    earlier: Schema | None,
    *,
    across: bool,
) -> Compared:
    """Compare the targets: a quantity as any column of numbers, and classes by words and typos."""
    name = str(data.target)
    if is_regression(by_client, data):
        as_columns = {
            client: ColumnFacts(
                kind="number", **facts.model_dump(exclude={"name", "values", "partial", "lacking"})
            )
            for client, facts in by_client.items()
        }
        before = (
            NumberFeature(mean=earlier.target_mean, std=earlier.target_std) if earlier else None
        )
        if task_for(data.task, classes=False).is_scaled:
            return compare_column(name, as_columns, "number", before, across=across)
        return _compare_times(name, as_columns, data, across=across)
    found = Compared(find_anomalies(name, by_client, Moments()), {}, {})
    labels = {client: facts.values for client, facts in by_client.items() if facts.values}
    if (
        found.differences
        or {label_key(w) for words in labels.values() for w in words} <= BOOLEANS.keys()
    ):
        return found
    shared = [summaries[client].labels for client in labels]
    counts = merge_spellings(pair for one in shared for pair in (one or {}).items())
    unconfirmed = {
        c: words for c, words in labels.items() if "values" not in by_client[c].confirmed
    }
    aliases, slips = find_slips(name, unconfirmed, None if None in shared else counts)
    # With data.positive every other value is negative, however rare.
    found.differences.extend(
        slip for slip in slips if slip.mistake or not (data.positive and slip.rules)
    )
    found.aliases.update(aliases)
    words = {
        client: Vocabulary(
            {aliases.get(word, word) for word in values},
            summaries[client].rows.train,
            client not in unconfirmed,
        )
        for client, values in labels.items()
    }
    positive = set(map(label_key, data.positive or ()))
    told = all(positive & set(map(label_key, one.words)) for one in words.values())
    if across and not told:
        if earlier and earlier.target and not positive:
            words = _beside_earlier(words, earlier.classes, earlier.target.aliases)
        aliases, differences = compare_words(name, words, target=True)
        found.differences.extend(differences)
        found.aliases.update(aliases)
    return found


def _compare_times(
    name: str, by_client: Mapping[str, ColumnFacts], data: TableData, *, across: bool
) -> Compared:
    """Counts and times are taken as they are. Only a time or an exposure has a unit to get wrong."""
    measured = data.exposure or (data.event and name)
    found = compare_column(name, by_client, "number", None, across=across and bool(measured))
    anomalies = compare_column(name, by_client, "number", None, across=False).differences
    kept = [one for one in found.differences if one.mistake or one in anomalies]
    if odd := [client for client, how in found.apart.items() if how == "unit"]:
        text = (
            f"The target {name} is on another scale at {name_some(odd)} than elsewhere. If {measured} "
            "has another unit there, convert it in data.mapping."
        )
        kept.append(Difference(name, text))
    return Compared(kept, {}, dict.fromkeys(odd, "unit"))


def find_leaking(
    name: str, by_client: Mapping[str, ColumnFacts], rows: Mapping[str, int]
) -> Difference | None:
    """Report a column that gives the target away.

    It is a mistake if a client is sure, or if several that hold most of the rows suspect it.

    Among very many clients, some column may decide the target at one of them by nature.
    """
    leaks = {client: facts.leak for client, facts in by_client.items() if facts.leak}
    likely = [client for client, leak in leaks.items() if leak.sign != "near"]
    sure = [client for client in likely if leaks[client].sign == "sure"]
    most = [2 * sum(rows[c] for c in some) > sum(rows.values()) for some in (likely, leaks)]
    if not (sure or most[1]):
        return None
    clients = likely if sure else list(leaks)
    how = _LEAKS[leaks[(sure or clients)[0]].how]
    text = (
        f"Column {name} {how} at {name_some(clients)}, which would make the scores too good. "
        "List it in data.ignore or, if it is truly known before the target is, in data.known."
    )
    share = max(len(sure) / len(by_client), sum(rows[c] for c in sure) / (sum(rows.values()) or 1))
    return Difference(name, text, mistake=share >= 1 / 25 or (most[0] and len(likely) > 1))


def ask_about_subjects(name: str, by_client: Mapping[str, ColumnFacts]) -> Difference | None:
    """Ask the user about a column that may name patients or other subjects, with several rows each."""
    if not (
        clients := [
            client for client, facts in by_client.items() if facts.warning_kind == "repeats"
        ]
    ):
        return None
    text = (
        f"Column {name} has many values with a few rows each at {name_some(clients)}, as a patient "
        f"number has. If it says whose a row is, set split.group={name}: else a model is tested on "
        "those that it trained on. If not, list it in data.categories, data.numbers or data.ignore."
    )
    return Difference(name, text, mistake=True)


def _beside_earlier(
    words: Mapping[str, Vocabulary], names: list[str], aliases: Mapping[str, str]
) -> dict[str, Vocabulary]:
    """The clients that use none of an earlier run's words, and that run as one more."""
    known = set(map(label_key, [*names, *aliases]))
    strangers = {
        c: vocabulary
        for c, vocabulary in words.items()
        if not known & set(map(label_key, vocabulary.words))
    }
    return strangers | {_EARLIER: Vocabulary(names, _ALL_ROWS, confirmed=True)}
