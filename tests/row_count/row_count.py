"""A method that makes no model, and a solver that sends what it should not."""

import numpy as np

from client_app.solvers.base import Solver
from sarto_core.bundle import Bundle
from strategies.base import FederatedStrategy, Sum


class CountRows(FederatedStrategy):
    def round(self, number, cohort):
        expect = {name: {"count": {"rows": np.zeros((), int)}} for name in cohort}
        total = yield Sum(self.deliver(cohort), expect, unweighted=["count"])
        self.state.values["rows"] = int(total.sum("count")["rows"])
        self.record.converged = True

    def details(self):
        return {"rows": self.state.values["rows"]}


class SendCount(Solver):
    def train(self, received, state):
        return Bundle({"count": {"rows": np.array(len(self.client.rows.train))}})


class SendAnotherGroup(SendCount):
    def train(self, received, state):
        return Bundle({"rows": {"x": np.array(self.client.rows.train.x)}})
