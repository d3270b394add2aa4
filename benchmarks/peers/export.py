"""Writes sarto's own rows, cohorts and starting weights for the peers and the floor.

python export.py FOLDER KEY=VALUE ...
"""

import pickle
import sys
from pathlib import Path

import torch
from task import Rows, Task
from workloads import LAM

import sarto
from sarto_core.config import Config
from sarto_core.data.sources import open_dataset
from sarto_core.models import build_model
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder
from sarto_core.seeds import stream


def cohorts(config: Config, clients: int, rounds: int) -> list[list[int]]:
    """As sarto's strategies draw them."""
    size = min(config.clients_per_round or clients, clients)
    return [
        sorted(stream(config.seed, "cohort", number).choice(clients, size, replace=False).tolist())
        for number in range(1, rounds + 1)
    ]


def epochs(config: Config, train: list[Rows]) -> int:
    if config.train.steps is None:
        return config.train.epochs
    if max(len(y) for _, y in train) > config.train.batch_size:
        sys.exit("The peers count epochs, so train.steps needs every client to fit in one batch.")
    return config.train.steps


def main(folder: str, *settings: str) -> None:
    rounds = int(dict(setting.split("=", 1) for setting in settings)["rounds"])
    # The clients agree on their encoding in a run, so one round of one is the way to get it.
    run = sarto.run(
        *settings, algorithm="fedavg", rounds=1, out=f"{folder}/encoding", progress=False
    )
    federation = Federation.load(RunFolder(run.path))
    config, schema = run.config, federation.data_schema
    source, random = open_dataset(config), torch.Generator().manual_seed(config.seed)

    def tensors(rows) -> Rows:
        # pfl takes a client's rows in the order given.
        order = torch.randperm(len(rows.y), generator=random)
        x, y = schema.inputs.prepare(torch.tensor(rows.x)[order]), torch.tensor(rows.y)[order]
        # With one channel, only the strides tell the usual layout from channels-last.
        return x.flatten().view(x.shape), y if schema.classes else y.float()[:, None]

    splits = [source.rows(name, schema) for name in federation.clients]
    train = [tensors(split.train) for split in splits]
    Task(
        train=train,
        test=[tensors(split.test) for split in splits],
        cohorts=cohorts(config, len(train), rounds),
        start=list(build_model(config.model, schema, config.seed).state_dict().values()),
        target_std=None if schema.classes else schema.target_std,
        lr=config.train.lr,
        batch_size=config.train.batch_size,
        epochs=epochs(config, train),
        max_grad_norm=config.train.max_grad_norm,
        lam=LAM,
    ).save(folder)
    Path(folder, "model.pickle").write_bytes(pickle.dumps((config.model, schema, config.seed)))


if __name__ == "__main__":
    main(*sys.argv[1:])
