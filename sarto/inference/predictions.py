"""A model's outputs, in the user's own labels and units."""

import logging
import math
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

import numpy as np
import pandas as pd

from client_app.saved_model import FinalModel
from sarto.inference.inputs import read_new, targets
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.config.data import TableData
from sarto_core.config.groups import choices
from sarto_core.data.inputs import TableInputs
from sarto_core.data.schema import Schema
from sarto_core.data.tables.encoding import (
    encode_table,
    encode_target,
    log_exposures,
    read_new_table,
)
from sarto_core.errors import UserError
from sarto_core.names import printable, spreadsheet_text
from sarto_core.runs.folder import RunFolder
from sarto_core.tasks import task_of
from sarto_core.tasks.base import Calibration, Predictions, Scores
from sarto_core.tasks.measures import FEWEST_EVENTS
from sarto_core.user_functions import task_in

log = logging.getLogger("sarto")
_FILE = "file"


@dataclass
class Predictor:
    """Loads a client's saved model, and runs it on new rows.

    A method may name a subclass under `predicts_with` in its YAML file.
    """

    accepts: ClassVar[tuple[str, ...]] = ()
    """The options that `Run.predict`, `evaluate`, `export` and `model` may pass on."""
    client: str
    options: Mapping[str, Any]
    folder_of: Callable[[str], Path]
    """Gives the folder in which a client's models are saved."""
    run: RunFolder | None
    """The run's folder, unless only the client's own was opened."""

    at: float | None = None
    """For survival: the time by which a risk is wanted."""

    @cached_property
    def model(self) -> FinalModel:
        """The saved model that is used."""
        return FinalModel.load(self.folder_of(self.client))

    @cached_property
    def calibration(self) -> Calibration:
        """The model's, for the time that is asked about."""
        calibration, at = self.model.calibration, self.at
        if at is None:
            return calibration
        if calibration.baseline is None:
            raise UserError("--at is for a model of survival. Leave it out.")
        if not 0 <= at < math.inf:
            raise UserError(f"--at {at:g} is no time. Give one from 0 up, in the target's unit.")
        if len(calibration.baseline) <= FEWEST_EVENTS:
            log.warning("Warning: the client has had few events, so the risks' level is rough.")
        if at > (last := calibration.baseline[-1][0]):
            log.warning(
                "Warning: the client's follow-up ends at %g, so these are risks by then.", last
            )
        return calibration.model_copy(update={"at": at})

    def outputs(self, x: Any, data: Any) -> np.ndarray:
        """Run the model on the rows `x`, which were encoded from `data`."""
        return self.model.outputs(x)

    def predict(self, data: Any) -> pd.DataFrame:
        """Predict each row of a table, an array, or a file of either."""
        model, schema = self.model, self.model.schema
        index = data.index if isinstance(data, pd.DataFrame | pd.Series) else None
        calibration = self.calibration
        if isinstance(schema.inputs, TableInputs):
            x = encode_table(data := read_table(model, data), schema.inputs)
        else:
            new = read_new(data, schema, model.config, labelled=False)
            x, index = new.x, pd.Index(new.files, name=_FILE) if new.files else index
        outputs = check_finite(self.outputs(x, data)) + log_exposures(data, schema)
        return as_table(outputs, schema, calibration, index)

    def evaluate(self, data: Any, labels: Any = None) -> Scores:
        """Score labelled rows. A table's rows with no target are left out, also from `rows`."""
        model, schema = self.model, self.model.schema
        if not isinstance(schema.inputs, TableInputs):
            new = read_new(data, schema, model.config, labelled=labels is None)
            y = targets(new.labels if labels is None else labels, len(new.x), schema)
            outputs = check_finite(self.outputs(new.x, data))
        elif labels is not None:
            raise UserError("A table holds its own labels. Put them in its target column.")
        else:
            table = read_table(model, data)
            outputs = check_finite(self.outputs(encode_table(table, schema.inputs), table))
            y, known = encode_target(table, schema)
            outputs = outputs[known]
        if not len(y):
            raise UserError("No row has a label to score against. Fill them in, or use `predict`.")
        scores = task_in(model.config, schema).score(Predictions(outputs, self.calibration), y)
        return {"rows": len(y), **scores}

    def export(self, to: Path) -> Path:
        """Write the model to a new folder, in forms that run without sarto."""
        from sarto.inference.export import export

        return export(replace(self.model, calibration=self.calibration), to)


def predictor_type(algorithm: str, options: Collection[str] = ()) -> type[Predictor]:
    """Find an algorithm's predictor, and refuse the options that it does not take."""
    file, kind = AlgorithmFile.of_finished_run(algorithm), Predictor
    if file and file.predicts_with:
        kind = file.load_target(file.predicts_with.target, "predicts_with")
    if unknown := [option for option in options if option not in kind.accepts]:
        takers = [n for n in choices("algorithm") if unknown[0] in predictor_type(n).accepts]
        fix = f", or train with algorithm={' or '.join(takers)}" if takers else ""
        fix = fix if file else ", or put that file back"
        raise UserError(f"algorithm={algorithm} takes no option {unknown[0]}. Leave it out{fix}.")
    return kind


def as_table(
    outputs: np.ndarray, schema: Schema, calibration: Calibration, index: Any = None
) -> pd.DataFrame:
    """Turn a model's outputs into its task's prediction columns."""
    return pd.DataFrame(task_of(schema).columns(Predictions(outputs, calibration)), index=index)


def write_csv(predictions: pd.DataFrame, file: BinaryIO) -> None:
    """Write predictions in UTF-8. A label that a spreadsheet would run as a formula gets a `'`."""
    column, digits = predictions.iloc[:, 0], "%.10g"
    if not pd.api.types.is_numeric_dtype(column):
        labels = column.map({label: spreadsheet_text(label) for label in column.unique()})
        predictions, digits = predictions.assign(prediction=labels), "%.7g"
    if predictions.index.name == _FILE:  # of a folder, whose order the reader cannot know
        predictions = predictions.assign(
            file=[spreadsheet_text(printable(n)) for n in predictions.index]
        )
    predictions.to_csv(file, index=False, float_format=digits, lineterminator="\n")
    file.flush()


def read_table(model: FinalModel, data: Any) -> Any:
    """Read the table at the path `data`, or give `data` back if it is not a path."""
    if not isinstance(data, str | os.PathLike):
        return data
    path, inputs = Path(data).expanduser(), model.schema.inputs
    assert isinstance(model.config.data, TableData) and isinstance(inputs, TableInputs)
    table = read_new_table(path, model.config.data, inputs)
    for warning in table.attrs.get("warnings", []):
        log.warning("Warning: %s", printable(warning))
    if len(gaps := np.flatnonzero(np.diff(table.index) > 1)):
        log.warning(
            "Warning: after row %d of %s, line numbers and predictions no longer run in step. "
            "Empty rows get no prediction.",
            table.index[gaps[0]],
            printable(str(path)),
        )
    return table


def check_finite(outputs: np.ndarray) -> np.ndarray:
    """Return `outputs`, or raise `UserError` that names the first row without a finite one."""
    if len(broken := np.flatnonzero(~np.isfinite(outputs).all(axis=1))):
        raise UserError(
            f"The model has no answer for row {broken[0] + 1}. "
            "Look there for a value that is missing, infinite or huge."
        )
    return outputs
