"""A run, as Python sees it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sarto_core.config import Config
from sarto_core.errors import UserError, suggest
from sarto_core.names import name_some, printable
from sarto_core.runs.folder import RunFolder

if TYPE_CHECKING:
    import pandas as pd
    from torch import nn

    from client_app.saved_model import FinalModel
    from sarto.inference.predictions import Peer

Name = str | int | None
"""A client's name, or `None` where there is only one."""
Peers = Mapping[Any, Any] | None
_MODEL = "model.safetensors"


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
        """A row for each client: its rows, each model's test score, the model chosen, its gain."""
        import pandas as pd

        clients, metric = self._clients(), self.results["metric"]
        rows = [
            {
                **{f"{split}_rows": count for split, count in client["rows"].items()},
                **{
                    role: client["test"][role].get(metric)
                    for role in ("alone", "global", "federated", "final")
                    if role in client["test"]
                },
                "chosen": client["chosen"],
                **{
                    "gain" if key == "value" else f"gain_{key}": number
                    for key, number in (client.get("gain") or {}).items()
                },
            }
            for client in clients.values()
        ]
        return pd.DataFrame(rows, index=pd.Index(list(clients), name="client"))

    def model(self, client: Name = None, *, width: float | None = None) -> "nn.Module":
        """The client's final model, on the CPU and in evaluation mode. It takes encoded inputs.

        Here and below, `width` picks a slice of a nested model in place of the final one.
        """
        return self._final(client, width).module()

    def predict(
        self, client: Name, data: Any, *, width: float | None = None, peers: Peers = None
    ) -> "pd.DataFrame":
        """A row for each of `data`: `prediction`, then the probability of each class.

        `data` is a file's path, a DataFrame or an array of images. After Cordial learning, `peers`
        has the other clients' data for the same rows, by name.
        """
        if self._is_at_sites(width, peers):
            from sarto.inference.peer_rows import predict_at_sites

            return predict_at_sites(self._folder, self._name(client), data)
        model = self._final(client, width)
        from sarto.inference.predictions import predict

        data, others = self._with_peers(model, data, peers)
        return predict(model, data, others)

    def evaluate(
        self,
        client: Name,
        data: Any,
        labels: Any = None,
        *,
        width: float | None = None,
        peers: Peers = None,
    ) -> dict[str, float | None]:
        """Scores on new rows. A table holds its own target; images come with `labels`."""
        model = self._final(client, width)
        from sarto.inference.predictions import evaluate

        data, others = self._with_peers(model, data, peers)
        return evaluate(model, data, labels, others)

    def export(self, client: Name, to: str | Path, *, width: float | None = None) -> Path:
        """Write the client's final model to a new folder, in forms that run without sarto."""
        model = self._final(client, width)
        from sarto.inference.export import export

        return export(model, Path(to).expanduser().absolute())

    def report(self) -> Path:
        """Write `report.html` again."""
        from sarto_core.report import write_report

        self._clients()
        return write_report(self._folder, self.results)

    def _clients(self) -> dict[str, Any]:
        if "clients" not in self.results:
            raise UserError(
                f"{self.path} has no results yet (its status is {self.results['status']}). "
                f"Finish it first: sarto resume {self.path}"
            )
        return self.results["clients"]

    def _is_at_sites(self, width: float | None, peers: Peers) -> bool:
        """Whether only the live nodes can answer."""
        from sarto_core.runs.federation import Federation

        if self.config.engine.name != "deployment" or width or peers or not self._clients():
            return False
        return bool(Federation.load(self._folder).encoding.peers)

    def _with_peers(
        self, model: "FinalModel", data: Any, peers: Peers
    ) -> tuple[Any, dict[str, "Peer"]]:
        from sarto.inference.peer_rows import with_peers

        return with_peers(
            model, data, peers or {}, lambda name: self._model_folder(self._name(name))
        )

    def _name(self, client: Name) -> str:
        names = self._clients()
        if client is None and len(names) > 1:
            raise UserError(f"Say whose model to use, with --client NAME: {name_some(names, 12)}.")
        name = next(iter(names), "") if client is None else str(client)
        if why := self.results.get("skipped", {}).get(name):
            raise UserError(printable(f"{name} has no model from this run: {why}."))
        if name not in names:
            raise UserError(printable(f"{self.path} has no client {name}. {suggest(name, names)}"))
        return name

    def _model_folder(self, name: str) -> Path:
        folder = self._client_folder(name)
        if not (folder / _MODEL).is_file():
            raise UserError(
                f"{folder / _MODEL} is missing. In a deployment a model stays at its site: "
                "run this there, and give the site's folder as RUN."
            )
        return folder

    def _final(self, client: Name, width: float | None = None) -> "FinalModel":
        folder = self._model_folder(self._name(client))
        from client_app.saved_model import FinalModel, load_slice

        return FinalModel.load(folder) if width is None else load_slice(folder, width)

    def _client_folder(self, name: str) -> Path:
        return self._folder.client(name)


class ClientRun(Run):
    """A run as one client holds it: its own model and scores, and nothing of the others."""

    def __init__(self, folder: Path) -> None:
        from sarto_core.evaluation.results import ClientResult

        try:
            own = ClientResult.load(folder)
        except FileNotFoundError as error:
            raise UserError(
                f"{folder} has no verdict.json. Wait for the run to finish, or give its folder. "
                "An exported model runs with onnxruntime: see its README.md."
            ) from error
        self.path, self.config, self.results = folder, own.config, own.as_results()

    @property
    def history(self) -> list[dict[str, Any]]:
        return []

    def report(self) -> Path:
        from sarto_core.report import write_client_report

        return write_client_report(self.path)

    def _is_at_sites(self, width: float | None, peers: Peers) -> bool:
        return False

    def _with_peers(
        self, model: "FinalModel", data: Any, peers: Peers
    ) -> tuple[Any, dict[str, "Peer"]]:
        if peers:
            raise UserError("A client's folder has no model of its peers. Give the run's folder.")
        return data, {}

    def _client_folder(self, name: str) -> Path:
        return self.path


def open_run(path: str | Path) -> Run:
    """A run folder, a client's folder, or a site's folder (for its newest model)."""
    folder = Path(path).expanduser().absolute()
    if (folder / "site.json").is_file():
        if not (models := list(folder.glob(f"runs/*/{_MODEL}"))):
            raise UserError(f"The site {path} has no model yet. Wait for a run to finish.")
        return ClientRun(max(models, key=lambda model: model.stat().st_mtime_ns).parent)
    if (folder / _MODEL).is_file() and not RunFolder(folder).config_file.exists():
        return ClientRun(folder)
    return Run(RunFolder.open(path))
