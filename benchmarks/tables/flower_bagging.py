"""Flower's XGBoost strategy, in which each site adds a tree a round. It needs xgboost-cpu.

Its clients run in this process, so its time has none of a simulation's overhead.
"""

import logging
import time

import numpy as np
import pandas as pd
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedXgbBagging
from xgboost import Booster, DMatrix

from sarto.flower.grid import claim_task_identity

MOST_ROUNDS, PATIENCE, VALIDATION = 40, 5, 0.15
RATES, DEPTHS = (0.3, 1.0), (3, 6)
"""A round's trees all fit the same residuals, so each gets its site's share of the rate."""


class Sites:
    """The part of a `Grid` that the strategy uses, with the clients behind it."""

    def __init__(self, rows: list[DMatrix], settings: dict) -> None:
        self._rows, self._settings = dict(enumerate(rows, 2)), settings

    def get_node_ids(self) -> list[int]:
        return list(self._rows)

    def send_and_receive(self, messages, timeout=None) -> list[Message]:
        return [self._boost(message) for message in messages]

    def _boost(self, message: Message) -> Message:
        rows = self._rows[message.metadata.dst_node_id]
        share = rows.num_row() / sum(other.num_row() for other in self._rows.values())
        settings = self._settings | {"eta": self._settings["eta"] * share}
        model = Booster(settings, [rows], model_file=raw(message.content["arrays"]) or None)
        model.update(rows, done := model.num_boosted_rounds())
        tree = np.frombuffer(model[done : done + 1].save_raw("json"), np.uint8)
        count = MetricRecord({"num-examples": rows.num_row()})
        return Message(
            RecordDict({"arrays": ArrayRecord([tree]), "metrics": count}), reply_to=message
        )


def raw(arrays: ArrayRecord) -> bytearray:
    return bytearray(arrays["0"].numpy().tobytes())


def with_flower(table, kept, error):
    """The error, seconds and rounds of the rate, depth and round that validation rows pick."""
    claim_task_identity()
    logging.getLogger("flwr").setLevel(logging.ERROR)
    x = pd.get_dummies(table.drop(columns=["site", "y"]), dtype=float).to_numpy()
    val = ~kept & (np.random.default_rng(0).random(len(table)) < VALIDATION)
    train, every = ~kept & ~val, DMatrix(x)
    own = (train & (table.site == site) for site in table.site[train].unique())
    rows = [DMatrix(x[some], table.y[some]) for some in own]
    objective = "binary:logistic" if table.y.nunique() == 2 else "reg:squarederror"
    tried = []
    for rate in RATES:
        for depth in DEPTHS:
            settings = {"objective": objective, "base_score": table.y[train].mean()}
            sites = Sites(rows, settings | {"eta": rate, "max_depth": depth})
            strategy, seconds, curve = FedXgbBagging(fraction_evaluate=0.0), 0.0, []
            arrays = ArrayRecord([np.zeros(0, np.uint8)])
            while len(curve) < MOST_ROUNDS and min(curve, default=0) in (curve[-PATIENCE:] or [0]):
                began = time.perf_counter()
                arrays = strategy.start(sites, arrays, num_rounds=1).arrays
                seconds += time.perf_counter() - began
                guesses = Booster(model_file=raw(arrays)).predict(every)
                curve.append((error(table, val, guesses), error(table, kept, guesses)))
            tried.append((*min(curve), seconds, len(curve)))
    return min(tried)[1:]
