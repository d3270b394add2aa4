"""Seconds a round: sarto against Ditto as a PyTorch tutorial would write it.

python benchmarks/textbook_ditto.py [KEY=VALUE ...]

Both get the same rows, starting weights, steps and cores. The textbook loop trains one client after
another with every core as a thread, reads a DataLoader, and builds the penalty in autograd. With
device=cuda both train on the GPU.
"""

import copy
import multiprocessing
import statistics
import sys
import tempfile
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import sarto
from sarto.engines import cores
from sarto_core.data.sources import open_dataset
from sarto_core.models import build_model
from sarto_core.runs.federation import Federation
from sarto_core.runs.folder import RunFolder

SETTINGS = (
    "data=fashion_mnist data.limit=4000 partition.clients=20 partition.alpha=0.1 rounds=5 device=cpu "
    "algorithm.lam=0.1 train.batch_size=10 train.lr=0.02 train.schedule=constant eval_every=0 "
    "baseline=false split.val=0"
)


def textbook_cnn(start: nn.Module) -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv2d(start.conv1.in_channels, 32, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 5), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(start.fc.in_features, 512), nn.ReLU()),
        nn.Linear(512, start.head.out_features),
    )
    model.load_state_dict(dict(zip(model.state_dict(), start.state_dict().values(), strict=True)))
    return model


def epoch(model: nn.Module, data: TensorDataset, run: sarto.Run, anchor: nn.Module | None) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=run.config.train.lr)
    lam, device = run.config.algorithm.settings["lam"], run.config.device
    for x, y in DataLoader(data, batch_size=run.config.train.batch_size, shuffle=True):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x.to(device)), y.to(device))
        if anchor is not None:
            pairs = zip(model.parameters(), anchor.parameters(), strict=True)
            loss = loss + lam / 2 * sum(((v - w.detach()) ** 2).sum() for v, w in pairs)
        loss.backward()
        optimizer.step()


def textbook(folder: str) -> tuple[list[float], float]:
    """The seconds of each round, and the personal models' mean test accuracy."""
    torch.set_num_threads(cores())
    torch.manual_seed(0)
    run = sarto.load(folder)
    device = run.config.device
    schema, source = Federation.load(RunFolder(run.path)).data_schema, open_dataset(run.config)

    def dataset(rows):
        x = schema.inputs.prepare(torch.from_numpy(rows.x))
        return TensorDataset(x.flatten().view(x.shape), torch.from_numpy(rows.y))

    splits = [source.rows(name, schema) for name in source.names]
    train, test = [dataset(s.train) for s in splits], [dataset(s.test) for s in splits]
    shared = textbook_cnn(build_model(run.config.model, schema, run.config.seed)).to(device)
    personal, total, times = [copy.deepcopy(shared) for _ in train], sum(map(len, train)), []
    for _ in range(run.config.rounds):
        began, updates = time.perf_counter(), []
        for data, personal_model in zip(train, personal, strict=True):
            local = copy.deepcopy(shared)
            epoch(local, data, run, None)
            epoch(personal_model, data, run, shared)
            updates.append((len(data) / total, local.state_dict()))
        mean = {key: sum(n * update[key] for n, update in updates) for key in shared.state_dict()}
        shared.load_state_dict(mean)
        next(shared.parameters()).sum().item()  # waits for a GPU
        times.append(time.perf_counter() - began)
    with torch.no_grad():
        right = [
            m(d.tensors[0].to(device)).argmax(1).cpu() == d.tensors[1]
            for m, d in zip(personal, test, strict=True)
        ]
    return times, statistics.fmean(hits.float().mean().item() for hits in right if len(hits))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = sarto.run(*SETTINGS.split(), *sys.argv[1:], out=folder, progress=False)
        ours = [record["seconds"] for record in run.history]
        # A new process, whose allocator is as glibc sets it and not as sarto does.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            theirs, accuracy = pool.apply(textbook, (folder,))
    our_accuracy = run.results["summary"]["federated"]["accuracy"]["mean"]
    # The first round of each includes its warm-up.
    slow, fast = statistics.median(theirs[1:]), statistics.median(ours[1:])
    print(f"textbook: {slow:.2f} s a round, accuracy {accuracy:.3f}")
    print(f"sarto:    {fast:.2f} s a round, accuracy {our_accuracy:.3f}")
    print(f"{slow / fast:.2f} times as fast, on {cores()} cores, device={run.config.device}")


if __name__ == "__main__":
    main()
