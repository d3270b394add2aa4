"""Hands data from the caller's memory to a run's processes, through a private folder."""

import inspect
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sarto_core.config import Config, with_settings
from sarto_core.config.data import TableData
from sarto_core.config.models import CustomModel
from sarto_core.config.user_data import CustomData
from sarto_core.data.staging import CLIENTS, PREFIX, is_staged
from sarto_core.errors import UserError
from sarto_core.names import file_name, printable
from sarto_core.seeds import seeded
from sarto_core.storage import write_json
from sarto_core.user_code import hold, is_held

if TYPE_CHECKING:
    import pandas as pd

_PLAIN = str | int | float | PathLike | None


def holds_rows(value: Any) -> bool:
    """Say whether `data=value` is the data itself, and not a name or settings."""
    if isinstance(value, _PLAIN) or getattr(value, "ndim", None) == 0:
        return False
    if isinstance(value, Mapping):
        return not value or any(holds_rows(part) for part in value.values())
    return not (isinstance(value, Sequence) and all(isinstance(part, _PLAIN) for part in value))


@dataclass(frozen=True)
class Stage:
    """A user's data from Python, and the temporary folder that it is written to."""

    data: Any
    folder: Path

    @property
    def kind(self) -> str:
        """The choice of `data`."""
        from pandas import DataFrame

        frames = [isinstance(part, DataFrame) for part in self._parts().values()]
        if any(frames) and not all(frames):
            raise UserError(
                "data mixes DataFrames with other values. Give each client a DataFrame, and other "
                'settings as text: sarto.run("data.target=y", data=frames).'
            )
        return "table" if any(frames) else "custom"

    def settings(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return `given` with this as the run's data."""
        if given.get("data", self.kind) != self.kind:
            raise UserError(
                f"data={given['data']} is set, and the rows given in Python are data={self.kind}. "
                "Leave one out."
            )
        unset = {"data.factory": None} if self.kind == "custom" else {}  # init may bring one
        return {**unset, **given, "data": self.kind, "data.path": str(self.folder)}

    def in_place_of(self, config: Config) -> Config:
        """Return an earlier run's configuration, with this as its data."""
        if config.data.name != self.kind or not is_staged(config.data.path):
            raise UserError(
                f"This run was not started with such data: it has data={config.data.name}. "
                "Give data= as it was given then, or leave it out."
            )
        return with_settings(config, {"data.path": str(self.folder)})

    def fill(self, config: Config) -> None:
        """Write the data into the folder."""
        if config.engine.name == "deployment":
            raise UserError("In a deployment each site reads its own data. Leave data= out.")
        if isinstance(data := config.data, TableData):
            files = {name: self._file(name) for name in self._parts()}
            for name, frame in self._parts().items():
                settings = config.for_client(name).data.model_dump()
                used = {settings["target"], data.client_column, config.split.by, config.split.group}
                used |= set(data.target_columns)
                _write_frame(frame, used | {*(settings["key"] or ())}, files[name])
            write_json(self.folder / CLIENTS, {"clients": {n: f.name for n, f in files.items()}})
            return
        from sarto_core.data.samples.custom import samples_of
        from sarto_core.data.samples.storing import store_samples

        assert isinstance(data, CustomData)
        if data.factory:
            raise UserError("data.factory and data= both give the rows. Leave one out.")
        with seeded():
            store_samples(samples_of(self.data), data, self.folder, "TMPDIR")

    def reworded(self, message: str) -> str:
        """Put the caller's names for the data in place of the staged files' in a message."""
        for name in self._parts():
            origin = f"data[{name!r}]" if isinstance(self.data, Mapping) else "The DataFrame"
            message = message.replace(str(self._file(name)), printable(origin))
        return message

    def _parts(self) -> dict[str, Any]:
        if not isinstance(self.data, Mapping):
            return {"data": self.data}
        parts = {str(name): frame for name, frame in self.data.items()}
        if "" in parts or len(parts) < len(self.data):
            raise UserError("Each client needs a name of its own, and none may be empty.")
        return parts

    def _file(self, name: str) -> Path:
        return self.folder / f"{file_name(name)}.parquet"


@contextmanager
def staging(data: Any) -> Iterator[Stage]:
    """Yield an empty stage. Only this user can read its folder, which is removed afterwards."""
    with tempfile.TemporaryDirectory(prefix=PREFIX) as folder:
        stage = Stage(data, Path(folder))
        try:
            yield stage
        except UserError as error:
            error.args = (stage.reworded(str(error)),)
            raise


def _write_frame(frame: "pd.DataFrame", used: set[str | None], file: Path) -> None:
    """The index is left out, unless a setting names it."""
    import pyarrow
    import pyarrow.parquet

    from sarto_core.data.cache import writing_to

    if levels := [n for n in frame.index.names if n and n in used and n not in frame.columns]:
        frame = frame.reset_index(levels)
    columns = []
    for _, cells in frame.items():
        try:
            column = pyarrow.array(cells, from_pandas=True)
        except (pyarrow.ArrowException, OverflowError, TypeError):
            column = None
        if column is None or column.type.num_fields or hasattr(column.type, "storage_type"):
            # Mixed or unusual cells go as text, as they would in a CSV file.
            texts = cells.astype(object).map(str, na_action="ignore")
            column = pyarrow.array(texts, pyarrow.string(), from_pandas=True)
        columns.append(column)
    table = pyarrow.table(columns, names=[str(name) for name in frame.columns])
    with writing_to(file.parent, "TMPDIR"):
        pyarrow.parquet.write_table(table, file)


def model_settings(factory: Callable[..., Any], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with the factory as the model.

    A function that other processes can import is named by its file. One that they cannot (a lambda,
    or anything from a notebook or from the running script) keeps the clients in this process.
    """
    if hasattr(factory, "state_dict") and not isinstance(factory, type):
        raise UserError("model= takes a function that builds the model, as in model=lambda: Net().")
    module, name = inspect.getmodule(factory), getattr(factory, "__qualname__", "")
    file = getattr(module, "__file__", None)
    if module and file and module.__name__ != "__main__" and getattr(module, name, None) is factory:
        place = module.__name__ if module.__package__ else Path(file).absolute()
        return {**settings, "model": "custom", "model.factory": f"{place}:{name}"}
    if settings.get("engine", "local") != "local" or str(settings.get("engine.workers", 1)) != "1":
        raise UserError(
            "Other processes cannot import this model factory. Put it in a module of its own, or "
            "leave the engine's settings out."
        )
    return {**settings, "model": "custom", "model.factory": hold(factory), "engine.workers": 1}


def remember(factory: Callable[..., Any], config: Config) -> None:
    """Give an earlier run's factory back to it."""
    if not isinstance(config.model, CustomModel) or not is_held(config.model.factory):
        raise UserError(
            "This run's configuration says where its model comes from. Leave model= out."
        )
    hold(factory, config.model.factory)
