"""A model's outputs, in the user's own labels and units."""

from typing import Any

import numpy as np
import pandas as pd

from client_app.final_model import FinalModel


def predict(model: FinalModel, data: Any) -> pd.DataFrame:
    outputs, schema = model.outputs(model.schema.inputs.encode(data)), model.schema
    if schema.task == "regression":
        return pd.DataFrame({"prediction": outputs[:, 0] * schema.target_std + schema.target_mean})
    columns = [f"p_{name}" for name in schema.classes]
    table = pd.DataFrame(np.exp(model.decision.log_probabilities(outputs)), columns=columns)
    table.insert(0, "prediction", np.array(schema.classes)[model.decision.predicted(outputs)])
    return table
