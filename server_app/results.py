"""Writes `results.json`, and the report of it."""

import logging
import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import numpy as np

from sarto_core import __version__
from sarto_core.config import Config
from sarto_core.config.defences import DpSgd
from sarto_core.evaluation.coefficients import shared_coefficients, write_coefficients
from sarto_core.evaluation.results import Role
from sarto_core.evaluation.summary import scored_rows
from sarto_core.evaluation.validation import combine
from sarto_core.report import REPORT, write_report
from sarto_core.tasks import goodness
from server_app.rounds import Rounds
from server_app.schedule import Outcome
from strategies.runtime.attacks import attackers

log = logging.getLogger("sarto")


def heading(config: Config, status: str) -> dict[str, Any]:
    """Return the keys that `results.json` has in any status."""
    return {
        "status": status,
        "version": __version__,
        "algorithm": Path(config.algorithm.name).stem,
        "seed": config.seed,
        "rounds": config.rounds,
    }


def write_results(rounds: Rounds, outcome: Outcome) -> None:
    """Write the report, and then `results.json`."""
    folder, federation, totals = rounds.folder, rounds.federation, rounds.totals
    strategy, config = rounds.strategy, rounds.strategy.config
    details = strategy.details() | outcome.details
    attacking = set(attackers(config, list(federation.clients)))
    clients = {
        name: {
            "rows": federation.clients[name].rows.model_dump(),
            "honest": name not in attacking,
            **evaluation.model_dump(mode="json"),
        }
        for name, evaluation in outcome.evaluations.items()
    }
    if isinstance(config.privacy, DpSgd):
        spent = (c["privacy"]["epsilon"] for c in clients.values() if c["honest"] and c["privacy"])
        privacy = {"epsilon": max(spent, default=None), "delta": config.privacy.delta}
        if config.privacy.shared_by:
            alone = (
                c["privacy"]["epsilon_colluding"] or 0 for c in clients.values() if c["privacy"]
            )
            privacy["epsilon_colluding"] = max(alone, default=None)
        details = {**details, "privacy": privacy}
    seconds: dict[str, Any] = {
        "total": round(totals.seconds, 3),
        "rounds": round(totals.round_seconds, 3),
        "server": round(totals.server_seconds, 3),
        **outcome.seconds,
    }
    schemas = map(federation.schema_of, federation.clients)
    metrics = dict.fromkeys(name for schema in schemas for name in schema.metrics)
    results = {
        **heading(config, "finished"),
        "rounds": outcome.rounds,
        "converged": totals.converged,
        "secure": totals.secure,
        "models": strategy.algorithm.has_models,
        "metric": federation.data_schema.metric,
        "folds": (folds := federation.data_schema.test_folds),
        "clients": clients,
        "skipped": federation.skipped | outcome.faults,
        "summary": summarise(clients.values(), "test", metrics, folds),
        "val_summary": summarise(clients.values(), "val", metrics),
        "validation": combine(clients.values()),
        "traffic": {
            "up_bytes": totals.up_bytes,
            "down_bytes": totals.down_bytes,
            "exchanges": totals.exchanges,
        },
        "seconds": seconds,
        "warnings": federation.warnings,
        "differences": federation.differences,
        "details": dict(details),
    }
    strategy.extend_results(results)
    write_coefficients(folder.path, shared_coefficients(results))
    # The report comes first: an engine ends the run as soon as it reads "finished".
    try:
        write_report(folder, results)
    except Exception as error:
        log.debug("The report failed", exc_info=True)
        log.warning("No report (%s). Try again with: sarto report %s", error, folder.path)
        with suppress(OSError):  # one from before a resume would now be wrong
            (folder.path / REPORT).unlink()
    folder.write_results(results)


def summarise(
    clients: Iterable[Mapping[str, Any]], split: str, metrics: Iterable[str], folds: int = 1
) -> dict[str, dict[str, dict[str, float | None]]]:
    """Summarise each model's scores on one split over the honest clients."""
    honest = [client for client in clients if client["honest"]]
    summary = {}
    for role in get_args(Role):
        if scored := [
            (c[split][role], scored_rows(c, folds, split)) for c in honest if role in c[split]
        ]:
            summary[role] = {
                metric: _spread(metric, [(scores.get(metric), rows) for scores, rows in scored])
                for metric in metrics
            }
    return summary


def _spread(metric: str, scored: list[tuple[float | None, int]]) -> dict[str, float | None]:
    """Over the clients whose score is defined. The worst decile is the mean of the worst tenth."""
    defined = [(value, rows) for value, rows in scored if value is not None and rows]
    if not defined:
        return dict.fromkeys(("mean", "weighted", "std", "worst_decile"))
    defined.sort(key=lambda pair: goodness(metric, pair[0]))
    values, rows = np.array(defined).T
    spread = {
        "mean": values.mean(),
        "weighted": np.average(values, weights=rows),
        "std": values.std(),
        "worst_decile": values[: math.ceil(len(values) / 10)].mean(),
    }
    return {name: float(value) if np.isfinite(value) else None for name, value in spread.items()}
