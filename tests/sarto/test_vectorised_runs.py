"""Whole runs with `threads=auto`, in which clients share their steps, and on a GPU."""

import pytest
import torch

import sarto
from client_app.training import device_cache as device_cache
from client_app.training.sgd_loop import SgdLoop
from client_app.vectorised import scheduler as scheduler
from tests.sarto.test_every_algorithm import settings
from tests.toys import NETWORK_ALGORITHMS

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture
def stacks(monkeypatch):
    """The size of each stack that was trained to its end."""
    sizes, train_vectorised = [], scheduler.train_vectorised

    def counted(jobs):
        ends = train_vectorised(jobs)
        sizes.append(len(jobs))
        return ends

    monkeypatch.setattr("sarto.engines.local.cores", lambda: 1)
    monkeypatch.setattr(scheduler, "train_vectorised", counted)
    return sizes


def losses(run):
    clients = run.results["clients"].items()
    return {(n, role): scores["loss"] for n, c in clients for role, scores in c["test"].items()}


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", NETWORK_ALGORITHMS)
def test_stacked_clients_agree_with_separate_ones(algorithm, train, stacks, device):
    separate = train(*settings(algorithm, 3), f"device={device}")
    assert not stacks
    stacked = train(*settings(algorithm, 3), f"device={device}", "threads=auto")
    # Where each client has a width or a schema of its own, no two are alike.
    assert bool(stacks) == (algorithm not in ("fjord", "heterofl", "cordial"))
    assert losses(stacked) == pytest.approx(losses(separate), abs=1e-4)


def test_a_stacked_run_gives_the_same_bits_after_a_resume(train, stacks, device):
    overrides = *settings("ditto", 4), "threads=auto", "train.schedule=constant", f"device={device}"
    unbroken = train(*overrides).results["clients"]
    resumed = sarto.resume(train(*overrides, "rounds=2").path, rounds=4, progress=False)
    assert stacks
    assert resumed.results["clients"] == unbroken


def test_under_a_deadline_no_client_waits_for_another(train, stacks):
    train(*settings("ditto", 1), "threads=auto", "deadline=600")
    assert not stacks


def test_a_client_with_nothing_to_remember_stores_no_state(train):
    assert not list(train(*settings("fedavg", 2)).path.glob("clients/*/state-*"))
    assert list(train(*settings("ditto", 2)).path.glob("clients/*/state-*"))


@needs_cuda
@pytest.mark.parametrize("algorithm", NETWORK_ALGORITHMS)
def test_every_algorithm_trains_on_cuda_as_on_a_cpu(algorithm, train):
    on_cpu = train(*settings(algorithm, 3))
    on_gpu = train(*settings(algorithm, 3), "device=cuda", "threads=auto")
    assert losses(on_gpu) == pytest.approx(losses(on_cpu), abs=0.02)


@needs_cuda
@pytest.mark.parametrize("threads", ["1", "auto"])
@pytest.mark.parametrize(
    "extra",
    [
        [],
        ["train.augment=shift_flip", "train.optimizer=adam", "train.max_grad_norm=1"],
        ["precision=bf16", "train.class_weight=balanced"],
    ],
)
def test_on_cuda_rows_are_sent_once_and_no_step_waits(threads, extra, train, stacks, monkeypatch):
    run, copy_of, copies = SgdLoop.run, device_cache.DeviceCache.copy_of, []

    def without_waiting(losses):
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield from losses
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(SgdLoop, "run", lambda s, work, *rest: run(s, without_waiting(work), *rest))
    monkeypatch.setattr(
        device_cache.DeviceCache,
        "copy_of",
        lambda *args: copies.append(copy_of(*args)) or copies[-1],
    )
    done = train(*settings("ditto", 3), "device=cuda", f"threads={threads}", *extra)
    assert not any(record["dropped"] for record in done.history)
    assert bool(stacks) == (threads == "auto")
    # For each of three clients: the inputs of its three splits, and its training targets.
    assert len({copy.data_ptr() for copy in copies}) == 3 * 4
