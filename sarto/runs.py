"""A run, as Python sees it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sarto_core.config import Config
from sarto_core.errors import UserError, suggest
from sarto_core.run_folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from client_app.final_model import FinalModel


class Run:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self.path: Path = folder.path
        self.config: Config = folder.config()
        self.results: dict[str, Any] = folder.results()
        """The content of `results.json`."""

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, status={self.results['status']!r})"

    @property
    def history(self) -> list[dict[str, Any]]:
        return self._folder.history()

    def table(self) -> "pd.DataFrame":
        """A row for each client: its rows, each model's test score, and the model chosen."""
        import pandas as pd

        clients, metric = self._clients(), self.results["metric"]
        rows = [
            {
                **{f"{split}_rows": count for split, count in client["rows"].items()},
                **{
                    role: client["test"][role][metric]
                    for role in ("alone", "global", "federated", "final")
                    if role in client["test"]
                },
                "chosen": client["chosen"],
            }
            for client in clients.values()
        ]
        return pd.DataFrame(rows, index=pd.Index(list(clients), name="client"))

    def model(self, client: str | int) -> "nn.Module":
        """The client's final model, on the CPU and in evaluation mode. It takes encoded inputs."""
        return self._final(client).module()

    def predict(self, client: str | int, data: Any) -> "pd.DataFrame":
        """A row for each of `data`: `prediction`, then the probability of each class."""
        from sarto.predictions import predict

        return predict(self._final(client), data)

    def _clients(self) -> dict[str, Any]:
        if "clients" not in self.results:
            raise UserError(
                f"{self.path} has no results yet (its status is {self.results['status']}). "
                f"Finish it first: sarto resume {self.path}"
            )
        return self.results["clients"]

    def _final(self, client: str | int) -> "FinalModel":
        name, names = str(client), self._clients()
        if name not in names:
            raise UserError(f"This run has no client {name}. {suggest(name, names)}")
        from client_app.final_model import FinalModel

        return FinalModel.load(self._folder.client(name))
