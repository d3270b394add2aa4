"""A round's training steps and nothing else, tuned as sarto's are, shared evenly among the cores.

python floor.py FOLDER ALGORITHM CORES

Each process keeps stepping one model. No weights are loaded, copied, checked, averaged or saved.
"""

import math
import multiprocessing
import pickle
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
from task import Rows, Task, report
from torch import Tensor
from torch.optim.sgd import sgd

from sarto_core.devices import computing
from sarto_core.models import build_model


def channels_last(tensor: Tensor) -> Tensor:
    if tensor.dim() != 4:
        return tensor
    return torch.empty_like(tensor, memory_format=torch.channels_last).copy_(tensor)


def batches(task: Task, cohort: list[int]) -> list[Rows]:
    """Largest first, so that dealing them out in turn gives each core the same work."""
    cut = []
    for x, y in (task.train[client] for client in cohort):
        count = math.ceil(len(y) / task.batch_size)
        cut += zip(map(channels_last, x.tensor_split(count)), y.tensor_split(count), strict=True)
    return sorted(cut * task.epochs, key=lambda batch: -len(batch[1]))


def share(folder: str, algorithm: str, core: int, cores: int, barrier) -> list[float]:
    task = Task.load(folder)
    model = build_model(*pickle.loads(Path(folder, "model.pickle").read_bytes()))
    parameters, loss = list(model.parameters()), task.loss_class()()
    for parameter in parameters:
        parameter.data = channels_last(parameter.data)
    weights = [parameter.detach() for parameter in parameters]
    anchors = [weight.clone() for weight in weights]
    plain = {"momentum": 0, "weight_decay": 0, "dampening": 0, "nesterov": False, "maximize": False}

    def step(x: Tensor, y: Tensor, pulled: bool) -> None:
        loss(model(x), y).backward()
        gradients = [parameter.grad for parameter in parameters]
        if task.max_grad_norm:
            norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
            torch._foreach_mul_(gradients, (task.max_grad_norm / norm).clamp_(max=1))
        if pulled:
            torch._foreach_lerp_(weights, anchors, task.lr * task.lam)
        sgd(weights, gradients, [None] * len(weights), fused=True, lr=task.lr, **plain)
        for parameter in parameters:
            parameter.grad = None

    seconds = []
    with computing(1):
        for cohort in task.cohorts:
            share = batches(task, cohort)[core::cores]
            barrier.wait()
            began = time.perf_counter()
            for pulled in (False, True) if algorithm == "ditto" else (False,):
                for x, y in share:
                    step(x, y, pulled)
            seconds.append(time.perf_counter() - began)
    return seconds


def main(folder: str, algorithm: str, cores: int) -> None:
    context = multiprocessing.get_context("fork")
    with context.Manager() as shared, ProcessPoolExecutor(cores, context) as pool:
        barrier = shared.Barrier(cores, timeout=600)
        shares = [pool.submit(share, folder, algorithm, n, cores, barrier) for n in range(cores)]
        rounds = zip(*(each.result() for each in shares), strict=True)
        report(folder, [max(seconds) for seconds in rounds], None)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
