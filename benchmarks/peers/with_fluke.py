"""FedAvg or Ditto in fluke, which trains one client after another in one process.

python with_fluke.py FOLDER ALGORITHM
"""

import sys
import time

from fluke import DDict, FlukeENV
from fluke.algorithms.ditto import Ditto
from fluke.algorithms.fedavg import FedAVG
from fluke.data import DataSplitter, DummyDataContainer, FastDataLoader
from task import Task, laps, report


class Clock:
    def __init__(self) -> None:
        self.moments = [time.perf_counter()]

    def end_round(self, round: int) -> None:
        self.moments.append(time.perf_counter())


def splitter(task: Task) -> DataSplitter:
    outputs = len(task.start[-1])
    # By default it drops a last batch of one row, and would take fewer steps than the others.
    loaders = [
        FastDataLoader(
            *rows,
            num_labels=outputs,
            batch_size=task.batch_size,
            shuffle=True,
            skip_singleton=False,
        )
        for rows in task.train
    ]
    return DataSplitter(DummyDataContainer(loaders, [None] * len(loaders), None, outputs))


def main(folder: str, algorithm: str) -> None:
    task, environment, personal = Task.load(folder), FlukeENV(), algorithm == "ditto"
    environment.set_seed(0)
    environment.set_device("cpu")
    environment.set_inmemory(True)
    environment.set_eval_cfg(pre_fit=False, post_fit=False, locals=False, server=False)
    client = DDict(
        batch_size=task.batch_size,
        local_epochs=task.epochs,
        loss=task.loss_class(),
        clipping=task.max_grad_norm or 0,
        optimizer=DDict(name="SGD", lr=task.lr),
        scheduler=None,
    )
    if personal:
        client.update(model=task.model(), tau=task.epochs, lam=task.lam)
    settings = DDict(model=task.model(), client=client, server=DDict(weighted=True))
    federation = (Ditto if personal else FedAVG)(len(task.train), splitter(task), settings)
    clients, cohorts = federation.clients, iter(task.cohorts)
    federation.server.get_eligible_clients = lambda share: [clients[n] for n in next(cohorts)]
    federation.attach(clock := Clock())
    federation.run(len(task.cohorts), len(task.cohorts[0]) / len(clients))

    # As in sarto, a client that has never trained is scored with the shared model.
    trained = set().union(*task.cohorts) if personal else set()
    shared = federation.server.model
    score = task.score(lambda n: clients[n].personalized_model if n in trained else shared)
    report(folder, laps(clock.moments), score)


if __name__ == "__main__":
    main(*sys.argv[1:])
