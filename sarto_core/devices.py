"""The device, the threads and the memory allocator that a client trains with."""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from sarto_core.errors import UserError

if TYPE_CHECKING:
    import torch


def find_device(name: str) -> torch.device:
    """Return the torch device that the setting names, or raise `UserError`."""
    import torch

    if name == "cpu":
        return torch.device("cpu")
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    if name == "auto":
        return torch.device(next((kind for kind in present if present[kind]), "cpu"))
    if not present[name]:
        raise UserError(f"device={name}: torch finds no such device here. Set device=auto or cpu.")
    return torch.device(name)


def seed_layers(seed: int, device: torch.device) -> None:
    """Seed the generator that layers such as dropout draw from."""
    import torch

    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        getattr(torch, device.type).manual_seed(seed)


def sent_to(device: torch.device, tensor: torch.Tensor) -> torch.Tensor:
    """Copy a tensor to a device, without waiting for the work that is queued on a GPU."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if device.type == "cpu" else tensor.to(device)


_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


@contextmanager
def computing(threads: int | str) -> Iterator[None]:
    """Make torch's process-wide settings for one piece of work, and then restore the caller's."""
    import torch

    _keep_freed_memory()
    before = torch.get_num_threads(), torch.backends.cudnn.deterministic
    if isinstance(threads, int):
        torch.set_num_threads(threads)
    torch.backends.cudnn.deterministic = True
    # A confident model's gradients underflow, and arithmetic on subnormal numbers is slow. The
    # switch reaches only this thread, so with more of them it would make results depend on luck.
    torch.set_flush_denormal(torch.get_num_threads() == 1)
    try:
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before[0])
        torch.backends.cudnn.deterministic = before[1]


@cache
def _keep_freed_memory() -> None:
    """Stop glibc from returning each step's gradients to the kernel, to fault them in again.

    Without this, a round of 139 small tabular clients takes 1.2 to 1.6 times as long.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
