"""What is kept of each wave of clients, and the gains that follow from it.

PA is a newcomer's test score at the end of its wave, less that of its `alone` model. RI is an
earlier client's score now, less that at the end of its own wave.
"""

from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from pydantic import Field

from sarto_core.bundle import Bundle
from sarto_core.config.fields import StoredModel, stored_as
from sarto_core.evaluation.results import FinalEvaluation, Role, UpdateResponse
from sarto_core.evaluation.summary import Scale
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from sarto_core.tasks.base import Scores

ByClient = Mapping[str, float | None]


class Wave(StoredModel):
    """The record of one finished wave."""

    rounds: int
    arrivals: dict[str, Scores] = Field(default_factory=dict)
    evaluations: dict[str, FinalEvaluation] = stored_as("verdicts")
    faults: dict[str, str] = Field(default_factory=dict)
    responses: dict[str, UpdateResponse] = Field(default_factory=dict)
    """Of earlier clients, to the offers that followed this wave."""
    seconds: float
    closing_seconds: float = 0.0


def record_first_wave(folder: RunFolder) -> None:
    """Make a finished run that had no waves the first of them."""
    results, stored = folder.results(), Bundle.load(folder.checkpoint_file)
    evaluations = {
        name: FinalEvaluation.model_validate(
            {key: client[key] for key in FinalEvaluation.model_fields if key in client}
        )
        for name, client in results["clients"].items()
    }
    members = Federation.load(folder).clients
    faults = {name: why for name, why in results.get("skipped", {}).items() if name in members}
    first = Wave(
        rounds=results["rounds"],
        evaluations=evaluations,
        faults=faults,
        seconds=results["seconds"]["total"],
    )
    stored.values["totals"] |= {
        "batches": [first.model_dump(mode="json")],
        "seconds": first.seconds,
    }
    stored.save(folder.checkpoint_file)


def unanswered(waves: Sequence[Wave]) -> list[str]:
    """Return the earlier clients who have yet to see the newest offer."""
    earlier = (name for wave in waves[:-1] for name in wave.evaluations)
    return [name for name in earlier if name not in waves[-1].responses]


def latest_evaluations(waves: Sequence[Wave], federation: Federation) -> dict[str, FinalEvaluation]:
    """Return each client's final evaluation as it stands after all the waves."""
    latest: dict[str, FinalEvaluation] = {}
    for wave in waves:
        latest |= wave.evaluations | {
            name: reply.evaluation for name, reply in wave.responses.items()
        }
    return {name: latest[name] for name in federation.clients if name in latest}


def describe(waves: Sequence[Wave], federation: Federation) -> dict[str, Any]:
    """Make `details.onboarding` of the results."""
    metric = federation.data_schema.metric

    def tested(evaluations: Mapping[str, FinalEvaluation], role: Role) -> ByClient:
        return {
            name: evaluation.test.get(role, {}).get(metric)
            for name, evaluation in evaluations.items()
        }

    first: dict[str, float | None] = {}
    held, offered, alone = dict(first), dict(first), dict(first)
    entries: list[dict[str, Any]] = []
    for wave, names in zip(waves, federation.waves, strict=True):
        earlier, at_end, responses = (
            list(first),
            tested(wave.evaluations, "federated"),
            wave.responses,
        )
        first |= at_end
        alone |= tested(wave.evaluations, "alone")
        held |= {**at_end, **tested({n: r.evaluation for n, r in responses.items()}, "federated")}
        offered |= {**at_end, **{name: r.offered.get(metric) for name, r in responses.items()}}
        untold = [name for name, response in responses.items() if response.taken is None]
        entries.append(
            {
                "clients": names,
                "rounds": wave.rounds,
                "arrival": _mean(scores.get(metric) for scores in wave.arrivals.values()),
                "scores": [],
                "pa": _gain(first, alone, names, metric),
                "ri": _gain(held, first, earlier, metric),
                "ri_without_veto": _gain(offered, first, earlier, metric),
                "taken": [name for name in earlier if name in responses and responses[name].taken],
                **({"untold": untold} if untold else {}),
            }
        )
        for entry in entries:
            entry["scores"].append(_mean(map(held.get, entry["clients"])))
    newcomers = [name for entry in entries[1:] or entries for name in entry["clients"]]
    return {
        "pa": _gain(first, alone, newcomers, metric),
        **{key: entries[-1][key] for key in ("ri", "ri_without_veto")},
        "batches": entries,
        "pending": unanswered(waves),
    }


def _gain(after: ByClient, before: ByClient, names: Iterable[str], metric: str) -> float | None:
    """In points, or for an error in its own units. Above 0 is better."""
    pairs, scale = ((after.get(name), before.get(name)) for name in names), Scale(metric)
    gains = (
        None if a is None or b is None else (b - a if scale.is_error else a - b) for a, b in pairs
    )
    mean = _mean(gains)
    return None if mean is None else scale.factor * mean


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
