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

    from sarto.inference.predictions import Predictor

Name = str | int | None
"""A client's name, or `None` where there is only one."""
_MODEL = "model.safetensors"


class Run:
    """A run's results, and its clients' models."""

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
        """The record of each round."""
        return self._folder.history()

    def table(self) -> "pd.DataFrame":
        """Return a row for each client: its rows, each model's test score, the model chosen, its gain."""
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

    def coefficients(self, client: Name = None) -> "pd.DataFrame":
        """Return the linear model's coefficients, in the user's units: the shared ones, or a client's."""
        from sarto_core.evaluation.coefficients import as_frame, shared_coefficients
        from sarto_core.evaluation.results import ClientResult

        self._clients()
        if client is None and self._whole_run():
            rows = shared_coefficients(self.results)
        else:
            stored = ClientResult.load(self._model_folder(self._name(client)))
            rows = [row.model_dump() for row in stored.coefficients]
        if not rows:
            raise UserError(
                f"{self.path} has no table of coefficients. Run it with algorithm=glm, and at most "
                "2,000 coefficients."
            )
        return as_frame(rows)

    def model(self, client: Name = None, **options: Any) -> Any:
        """Return the client's final model: a torch module for encoded inputs, in evaluation mode.

        Here and below, `options` go to the algorithm, whose page in the docs lists them.
        """
        saved = self._predictor(client, options).model
        return saved.learner().model(saved.weights)

    def predict(self, client: Name, data: Any, **options: Any) -> "pd.DataFrame":
        """Return a row for each of `data`: `prediction`, then such columns as each class's probability.

        `data` is a file's path, a DataFrame or an array of images. For survival, `at=TIME` adds the
        risk by then, here and in an export, and is the time of the Brier score in `evaluate`.
        """
        return self._predictor(client, options).predict(data)

    def evaluate(
        self, client: Name, data: Any, labels: Any = None, **options: Any
    ) -> dict[str, float | None]:
        """Score a client's model on new rows. A table holds its target; images come with `labels`."""
        return self._predictor(client, options).evaluate(data, labels)

    def export(self, client: Name, to: str | Path, **options: Any) -> Path:
        """Write the client's final model to a new folder, in forms that run without sarto."""
        return self._predictor(client, options).export(Path(to).expanduser().absolute())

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

    def _predictor(self, client: Name, options: Mapping[str, Any]) -> "Predictor":
        name = self._name(client)
        from sarto.inference.predictions import predictor_type

        given = {key: value for key, value in options.items() if not _is_unset(value)}
        at = given.pop("at", None)
        kind = predictor_type(self.config.algorithm.name, given)
        return kind(name, given, self._model_folder, self._whole_run(), at)

    def _name(self, client: Name) -> str:
        names = self._clients()
        if self.results.get("models") is False:
            raise UserError(
                f"algorithm={self.results['algorithm']} makes no model. See its results."
            )
        if client is None and len(names) > 1:
            raise UserError(f"Say whose model to use, with --client NAME: {name_some(names, 12)}.")
        name = next(iter(names), "") if client is None else str(client)
        if why := self.results.get("skipped", {}).get(name):
            raise UserError(printable(f"{name} has no model from this run: {why}."))
        if name not in names:
            raise UserError(printable(f"{self.path} has no client {name}. {suggest(name, names)}"))
        return name

    def _model_folder(self, name: str) -> Path:
        folder = self._client_folder(self._name(name))
        if not (folder / _MODEL).is_file():
            raise UserError(
                f"{folder / _MODEL} is missing. In a deployment a model stays at its site: "
                "run this there, and give the site's folder as RUN."
            )
        return folder

    def _whole_run(self) -> RunFolder | None:
        return self._folder

    def _client_folder(self, name: str) -> Path:
        return self._folder.client(name)


class ClientRun(Run):
    """A run as one client holds it: its own model and scores, and nothing of the others."""

    def __init__(self, folder: Path) -> None:
        from sarto_core.evaluation.results import ClientResult

        try:
            stored = ClientResult.load(folder)
        except FileNotFoundError as error:
            raise UserError(
                f"{folder} has no verdict.json. Wait for the run to finish, or give its folder. "
                "An exported model runs with onnxruntime: see its README.md."
            ) from error
        self.path, self.config, self.results = folder, stored.config, stored.as_results()

    @property
    def history(self) -> list[dict[str, Any]]:
        return []

    def report(self) -> Path:
        from sarto_core.report import write_client_report

        return write_client_report(self.path)

    def _whole_run(self) -> RunFolder | None:
        return None

    def _client_folder(self, name: str) -> Path:
        return self.path


def _is_unset(option: Any) -> bool:
    return option is None or (isinstance(option, Mapping) and not option)


def is_site(path: str | Path) -> bool:
    """Say whether a folder is the `--dir` of `sarto join`."""
    return (Path(path).expanduser() / "site.json").is_file()


def site_models(path: str | Path) -> list[Path]:
    """Return the model of each run that has finished at a site."""
    return list(Path(path).expanduser().absolute().glob(f"runs/*/{_MODEL}"))


def privacy_report(path: str | Path) -> Path:
    """Write `privacy.html` in a site's folder: what it has approved, and all that has left it."""
    from client_app.study.report import write_privacy_report

    if not is_site(path):
        raise UserError(f"{path} is not a site's folder. Give the --dir of `sarto join`.")
    return write_privacy_report(Path(path).expanduser().absolute())


def open_run(path: str | Path) -> Run:
    """Open a run folder, a client's folder, or a site's folder (for its newest model)."""
    folder = Path(path).expanduser().absolute()
    if is_site(folder):
        if not (models := site_models(folder)):
            raise UserError(f"The site {path} has no model yet. Wait for a run to finish.")
        return ClientRun(max(models, key=lambda model: model.stat().st_mtime_ns).parent)
    if (folder / _MODEL).is_file() and not RunFolder(folder).config_file.exists():
        return ClientRun(folder)
    return Run(RunFolder.open(path))
