"""All that a report is drawn from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from sarto_core.config import Config
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.data.schema import Schema
from sarto_core.evaluation.coefficients import shared_coefficients
from sarto_core.evaluation.results import ClientResult
from sarto_core.evaluation.summary import ResultSummary
from sarto_core.names import name_some
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder, rounds_played


@dataclass(frozen=True)
class Facts:
    """The results, settings and history that a report shows."""

    results: Mapping[str, Any]
    """As in `results.json`. A client's own report has only `metric` and `clients`."""
    config: Config
    schema: Schema
    labels: Mapping[str, Mapping[str, int] | None]
    """Each client's training rows by class, where it shared them."""
    history: Sequence[Mapping[str, Any]] = ()
    client: str | None = None
    """The client whose own report this is."""
    coefficients: Sequence[Mapping[str, Any]] = ()
    """Of the linear model, if there is one."""

    @classmethod
    def of_run(cls, folder: RunFolder, results: Mapping[str, Any]) -> Self:
        """Gather the facts of a whole run."""
        federation = Federation.load(folder)
        labels = {name: member.labels for name, member in federation.clients.items()}
        history = folder.history()[: rounds_played(results)]
        shared = shared_coefficients(results)
        return cls(results, folder.config(), federation.data_schema, labels, history, None, shared)

    @classmethod
    def of_client(cls, folder: Path) -> Self:
        """Gather the facts that one client's folder holds."""
        stored = ClientResult.load(folder)
        return cls(
            stored.as_results(),
            stored.config,
            stored.data_schema,
            {stored.client: stored.labels},
            (),
            stored.client,
            [row.model_dump() for row in stored.coefficients],
        )

    @cached_property
    def algorithm(self) -> AlgorithmFile | None:
        """The method's YAML file, unless it was a user's own and has moved."""
        return AlgorithmFile.of_finished_run(self.config.algorithm.name)

    @property
    def details(self) -> Mapping[str, Any]:
        """What the strategy's `details` added to the results."""
        return self.results.get("details", {})

    @cached_property
    def summary(self) -> ResultSummary:
        """The clients' gains and conclusions."""
        return ResultSummary(self.results)

    @property
    def title(self) -> str:
        """The page's heading."""
        return f"Is joining worth it for {self.client}?" if self.client else "Is joining worth it?"

    @property
    def subtitle(self) -> str:
        """The line under the heading."""
        clients, config = self.results["clients"], self.config
        rows = sum(sum(client["rows"].values()) for client in clients.values())
        target = getattr(config.data, "target", None)
        if self.schema.target and self.schema.target.labels:
            target = name_some(self.schema.target.labels, 3)
        if any("target" in client.data for client in config.clients.values()):
            target = "each client's own target"
        parts = [
            f"Predicting {target}" if target else f"Data: {config.data.name}",
            *([f"{len(clients):,} clients"] if len(clients) > 1 else []),
            f"{rows:,} rows",
            f"{rounds_played(self.results):,} rounds of {Path(config.algorithm.name).stem}",
        ]
        return " · ".join(parts)
