"""Picks each method's setting on validation rows, and makes the table's rows from test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from sarto.experiments.scheduler import Job
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.tasks import goodness

_ROLES = "federated", "final", "global", "alone"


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
    lead: float | None = None
    """Of `federated` over another method's in the same seeds. Above 0 is better."""
    lead_error: float | None = None
    """Its standard error."""
    runs: tuple[str, ...] = ()


def cell_records(jobs: Sequence[Job]) -> list[dict[str, Any]]:
    """Make the lines of `cells.csv`, which show what the picking saw."""
    return [_record(job, results) for job, results in zip(jobs, _results(jobs), strict=True)]


def _results(jobs: Sequence[Job]) -> list[dict[str, Any]]:
    """Methods may have other default metrics, so all of a scenario get that of its first."""
    found = [job.folder.results() if job.finished else {} for job in jobs]
    metrics: dict[str, str] = {}
    for job, results in zip(jobs, found, strict=True):
        if results:
            results["metric"] = metrics.setdefault(job.cell.scenario, results["metric"])
    return found


def _record(job: Job, results: dict[str, Any]) -> dict[str, Any]:
    cell = job.cell
    scores = {
        f"{name}_{role}": _score(results, split, role, "mean")
        for name, split in (("val", "val_summary"), ("test", "summary"))
        for role in _ROLES
    }
    labels = {"scenario": cell.scenario, "method": cell.method, "setting": cell.setting}
    folder = f"cells/{job.folder.path.name}"
    return {**labels, "seed": cell.config.seed, **scores, "folder": folder, "failure": job.failure}


def rank(jobs: Sequence[Job], against: str | None = None) -> list[Row]:
    """List, for each scenario, the methods from best to worst by `federated`, and then `alone`."""
    rows: list[Row] = []
    for scenario in dict.fromkeys(job.cell.scenario for job in jobs):
        tried = [job for job in jobs if job.cell.scenario == scenario]
        pairs = zip(tried, _results(tried), strict=True)
        cells = pd.DataFrame([_details(job, results) for job, results in pairs if results])
        metric = "" if cells.empty else cells.results.iloc[0]["metric"]
        ranked = {job.cell.method: Row(scenario, job.cell.method, "", metric, 0) for job in tried}
        if cells.empty:
            rows += ranked.values()
            continue
        # `alone` gets the same tuning: it is picked among the training settings of all methods.
        baselines = cells[cells.has_alone].drop_duplicates("baseline", keep="last")
        alone = _pick(baselines, "train", "alone", metric)
        picked = {
            str(method): _pick(settings, "setting", "federated", metric)
            for method, settings in cells.groupby("method")
        }
        for method, seeds in picked.items():
            ranked[method] = _row(seeds, alone)
            if against in picked and method != against:
                ranked[method] = _with_lead(ranked[method], seeds, picked[against])
        rows += sorted(ranked.values(), key=lambda row: -goodness(metric, row.federated))
        if len(alone):
            setting = " ".join(s for s in alone.setting.iloc[0].split() if s.startswith("train."))
            scores = _mean(alone.test_alone), _spread(alone.test_alone), None, None
            rows.append(
                Row(
                    scenario,
                    "alone",
                    setting,
                    metric,
                    len(alone),
                    *scores,
                    _mean(alone.worst_alone),
                )
            )
    return rows


def _score(results: dict[str, Any], split: str, role: str, statistic: str) -> float | None:
    return results.get(split, {}).get(role, {}).get(results.get("metric"), {}).get(statistic)


def _details(job: Job, results: dict[str, Any]) -> dict[str, Any]:
    config = job.cell.config
    return _record(job, results) | {
        **{f"worst_{role}": _score(results, "summary", role, "worst_decile") for role in _ROLES},
        "has_alone": "alone" in results["summary"],
        "baseline": job.alone,
        "train": f"{config.train.model_dump_json()} {AlgorithmFile.named(config.algorithm.name).parts}",
        "bytes": results["traffic"]["up_bytes"] + results["traffic"]["down_bytes"],
        "seconds": results["seconds"]["rounds"],
        "path": str(job.folder.path),
        "results": results,
    }


def _pick(cells: pd.DataFrame, setting: str, role: str, metric: str) -> pd.DataFrame:
    """The cells of the best mean validation score, among the settings that finished most seeds."""

    def merit(group: pd.DataFrame) -> tuple[int, float]:
        scores = [goodness(metric, None if pd.isna(s) else s) for s in group[f"val_{role}"]]
        return group.seed.nunique(), sum(scores) / len(scores)

    groups = (group for _, group in cells.groupby(setting, sort=False))
    return max(groups, key=merit, default=cells).drop_duplicates("seed", keep="last")


def _row(picked: pd.DataFrame, alone: pd.DataFrame) -> Row:
    first, baselines = picked.iloc[0], dict(zip(alone.seed, alone.results, strict=True))
    worse = [_share_worse(results, baselines.get(results["seed"])) for results in picked.results]
    return Row(
        *(first.scenario, first.method, first.setting, first.results["metric"], len(picked)),
        *(_mean(picked.test_federated), _spread(picked.test_federated)),
        *(_mean(picked.test_final), _spread(picked.test_final)),
        *(
            _mean(picked.worst_federated),
            _mean(worse),
            _mean(picked["bytes"]),
            _mean(picked.seconds),
        ),
        runs=tuple(picked.path),
    )


def _with_lead(row: Row, own: pd.DataFrame, other: pd.DataFrame) -> Row:
    ours, theirs = (cells.set_index("seed").test_federated.astype(float) for cells in (own, other))
    leads = goodness(row.metric, 1) * (ours - theirs).dropna()
    spread = _spread(leads)
    return replace(row, lead=_mean(leads), lead_error=spread and spread / len(leads) ** 0.5)


def _share_worse(results: dict[str, Any], baseline: dict[str, Any] | None) -> float | None:
    metric, worse = results["metric"], []
    for name, client in baseline["clients"].items() if baseline else ():
        alone, other = client["test"].get("alone", {}).get(metric), results["clients"].get(name)
        if alone is not None and client["honest"] and other and other["honest"]:
            score = other["test"].get("federated", {}).get(metric)
            worse.append(goodness(metric, score) < goodness(metric, alone))
    return _mean(worse)


def _mean(values: Any) -> float | None:
    return None if pd.isna(mean := pd.Series(values, dtype=float).mean()) else float(mean)


def _spread(values: Any) -> float | None:
    return None if pd.isna(spread := pd.Series(values, dtype=float).std()) else float(spread)
