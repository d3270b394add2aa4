"""Least squares in NumPy: a learner, a sum, and a stop at convergence."""

import numpy as np

from client_app.solvers.base import Solver
from sarto_core.bundle import Bundle
from sarto_core.learners import Learner
from strategies.base import FederatedStrategy, Sum


def design(x):
    return np.c_[np.asarray(x, np.float64), np.ones(len(x))]


class Linear(Learner):
    def initial(self):
        return {"beta": np.zeros(self.schema.inputs.shape[0] + 1)}

    def outputs(self, weights, x):
        return (design(x) @ weights["beta"])[:, None]

    def fit_alone(self, rows):
        return {"beta": np.linalg.lstsq(design(rows.x), rows.y.astype(float))[0]}

    def to_onnx(self, weights):
        from onnx import TensorProto, helper, numpy_helper

        beta = weights["beta"].astype(np.float32)
        graph = helper.make_graph(
            [helper.make_node("Gemm", ["x", "w", "b"], ["outputs"])],
            "linear",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", len(beta) - 1])],
            [helper.make_tensor_value_info("outputs", TensorProto.FLOAT, ["rows", 1])],
            [
                numpy_helper.from_array(beta[:-1, None], "w"),
                numpy_helper.from_array(beta[-1:], "b"),
            ],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


class Server(FederatedStrategy):
    def begin(self, initial):
        self.state.tensors["shared"] = initial

    def round(self, number, cohort):
        beta = self.state.tensors["shared"]["beta"]
        expect = {"newton": {"gradient": beta, "hessian": np.outer(beta, beta)}}
        total = yield Sum(
            self.deliver(cohort), dict.fromkeys(cohort, expect), unweighted=["newton"]
        )
        sums = total.sum("newton")
        # A category's columns add up to the intercept's, so the Hessian may have no inverse.
        step = np.linalg.lstsq(sums["hessian"], sums["gradient"], rcond=1e-12)[0]
        self.state.tensors["shared"] = {"beta": beta - step}
        self.record.converged = bool(np.abs(step).max() < 1e-9)

    def deliver(self, clients):
        return dict.fromkeys(clients, Bundle({"shared": self.state.tensors["shared"]}))


class Client(Solver):
    def train(self, received, state):
        x, y = design(self.client.rows.train.x), self.client.rows.train.y
        residuals = x @ received.tensors["shared"]["beta"] - y
        return Bundle({"newton": {"gradient": x.T @ residuals, "hessian": x.T @ x}})

    def candidates(self, received, state):
        return {"shared": received.tensors["shared"]}
