"""FedAvg in Apple's pfl, in one process or under `torchrun` in several.

python with_pfl.py FOLDER
"""

import itertools
import os
import sys
import time

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from task import Task, laps, report


class Clock(TrainingProcessCallback):
    def __init__(self) -> None:
        self.moments = [time.perf_counter()]

    def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
        self.moments.append(time.perf_counter())
        return False, Metrics()


def users(task: Task) -> FederatedDataset:
    datasets = [Dataset(rows, user_id=str(client)) for client, rows in enumerate(task.train)]
    # It draws far ahead of the round in hand, so the draws must not run out.
    draws = itertools.cycle(itertools.chain(*task.cohorts))
    # pfl balances its processes by these. A step has a fixed cost, and a cost for each row.
    work = {client: len(rows) + task.batch_size // 2 for client, rows in enumerate(datasets)}
    return FederatedDataset(datasets.__getitem__, draws.__next__, user_id_to_weight=work)


def main(folder: str) -> None:
    np.random.seed(0)
    task = Task.load(folder)
    network, loss, rounds = task.model(), task.loss_class()(), len(task.cohorts)
    network.loss = lambda x, y: loss(network(x), y)
    network.metrics = lambda x, y: {}
    backend, clock = SimulatedBackend(users(task), None, [WeightByDatapoints()]), Clock()
    FederatedAveraging().run(
        # It always evaluates in the first round, which is not timed, and this way in no other.
        NNAlgorithmParams(
            central_num_iterations=rounds,
            evaluation_frequency=rounds,
            train_cohort_size=len(task.cohorts[0]),
            val_cohort_size=None,
        ),
        backend,
        PyTorchModel(network, torch.optim.SGD, torch.optim.SGD(network.parameters(), lr=1.0)),
        NNTrainHyperParams(
            local_batch_size=task.batch_size,
            local_num_epochs=task.epochs,
            local_learning_rate=task.lr,
            local_max_grad_norm=task.max_grad_norm,
        ),
        NNEvalHyperParams(local_batch_size=None),
        [clock],
        send_metrics_to_platform=False,
    )
    if os.environ.get("RANK", "0") == "0":
        report(folder, laps(clock.moments), task.score(lambda client: network))


if __name__ == "__main__":
    main(sys.argv[1])
