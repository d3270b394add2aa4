"""Picks each method's setting on validation rows, and makes the table's rows from test rows."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any, TypeVar

from sarto.experiments.scheduler import Job
from sarto_core.tasks import goodness

ALONE = "alone"
T = TypeVar("T")


@dataclass(frozen=True)
class Outcome:
    job: Job
    results: dict[str, Any]

    def figure(self, role: str, statistic: str = "mean", split: str = "summary") -> float | None:
        return self.results[split].get(role, {}).get(self.results["metric"], {}).get(statistic)

    def scores(self, role: str) -> dict[str, float | None]:
        return {
            name: client["test"].get(role, {}).get(self.results["metric"])
            for name, client in self.results["clients"].items()
            if client["honest"]
        }


@dataclass(frozen=True)
class Row:
    """Means over seeds. A spread is the standard deviation over seeds."""

    scenario: str
    method: str
    setting: str
    metric: str
    seeds: int
    federated: float | None = None
    federated_spread: float | None = None
    final: float | None = None
    final_spread: float | None = None
    worst_decile: float | None = None
    worse_than_alone: float | None = None
    bytes: float | None = None
    seconds: float | None = None
    runs: tuple[str, ...] = ()


def rank(jobs: Sequence[Job]) -> list[Row]:
    """Scenario by scenario: the methods from best to worst by `federated`, then `alone`."""
    rows = []
    for scenario, own in _grouped(jobs, lambda job: job.cell.scenario).items():
        outcomes = [Outcome(job, job.folder.results()) for job in own if job.finished]
        metric = outcomes[0].results["metric"] if outcomes else ""
        # `alone` gets the same tuning: it is picked among the training settings of all methods.
        baselines = {o.job.alone: o for o in outcomes if "alone" in o.results["summary"]}.values()
        by_training = _grouped(baselines, lambda o: o.job.cell.config.train.model_dump_json())
        alone = _pick(by_training.values(), "alone", metric)
        ranked = []
        for method in dict.fromkeys(job.cell.method for job in own):
            tried = [outcome for outcome in outcomes if outcome.job.cell.method == method]
            picked = _pick(
                _grouped(tried, lambda o: o.job.cell.setting).values(), "federated", metric
            )
            ranked.append(
                _row(method, picked, alone) if picked else Row(scenario, method, "", metric, 0)
            )
        rows += sorted(ranked, key=lambda row: -goodness(metric, row.federated))
        if alone:
            rows.append(_alone_row(alone))
    return rows


def _grouped(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups: dict[str, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _pick(settings: Iterable[list[Outcome]], role: str, metric: str) -> list[Outcome]:
    """The best mean validation score, among the settings that finished the most seeds."""

    def merit(outcomes: list[Outcome]) -> tuple[int, float]:
        scores = (goodness(metric, o.figure(role, split="val_summary")) for o in outcomes)
        return len({outcome.results["seed"] for outcome in outcomes}), fmean(scores)

    best = max(settings, key=merit, default=[])
    return list({outcome.results["seed"]: outcome for outcome in best}.values())


def _row(method: str, picked: list[Outcome], alone: list[Outcome]) -> Row:
    cell, by_seed = picked[0].job.cell, {outcome.results["seed"]: outcome for outcome in alone}
    return Row(
        cell.scenario,
        method,
        cell.setting,
        picked[0].results["metric"],
        len(picked),
        *_mean_and_spread(outcome.figure("federated") for outcome in picked),
        *_mean_and_spread(outcome.figure("final") for outcome in picked),
        worst_decile=_mean(outcome.figure("federated", "worst_decile") for outcome in picked),
        worse_than_alone=_mean(_share_worse(o, by_seed.get(o.results["seed"])) for o in picked),
        bytes=_mean(sum(outcome.results["traffic"].values()) for outcome in picked),
        seconds=_mean(outcome.results["seconds"]["rounds"] for outcome in picked),
        runs=tuple(str(outcome.job.folder.path) for outcome in picked),
    )


def _alone_row(picked: list[Outcome]) -> Row:
    cell = picked[0].job.cell
    return Row(
        cell.scenario,
        ALONE,
        " ".join(part for part in cell.setting.split() if part.startswith("train.")),
        picked[0].results["metric"],
        len(picked),
        *_mean_and_spread(outcome.figure("alone") for outcome in picked),
        worst_decile=_mean(outcome.figure("alone", "worst_decile") for outcome in picked),
    )


def _share_worse(outcome: Outcome, alone: Outcome | None) -> float | None:
    metric, baseline = outcome.results["metric"], alone.scores("alone") if alone else {}
    return _mean(
        goodness(metric, score) < goodness(metric, baseline[name])
        for name, score in outcome.scores("federated").items()
        if baseline.get(name) is not None
    )


def _mean(values: Iterable[float | None]) -> float | None:
    return _mean_and_spread(values)[0]


def _mean_and_spread(values: Iterable[float | None]) -> tuple[float | None, float | None]:
    known = [float(value) for value in values if value is not None]
    return fmean(known) if known else None, stdev(known) if len(known) > 1 else None


def cell_record(job: Job) -> dict[str, Any]:
    """A line of `cells.csv`, which shows what the picking saw."""
    cell, outcome = job.cell, Outcome(job, job.folder.results())
    scores = {
        f"{name}_{role}": outcome.figure(role, split=split) if job.finished else None
        for name, split in (("val", "val_summary"), ("test", "summary"))
        for role in ("federated", "final", "global", "alone")
    }
    labels = {"scenario": cell.scenario, "method": cell.method, "setting": cell.setting}
    folder = f"cells/{job.folder.path.name}"
    return {**labels, "seed": cell.config.seed, **scores, "folder": folder, "failure": job.failure}
