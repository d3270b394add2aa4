"""The device that a client trains on."""

import torch

from sarto_core.computing import computing
from sarto_core.errors import UserError

__all__ = ["computing", "find_device", "seed_layers", "sent_to"]


def find_device(name: str) -> torch.device:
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
    torch.default_generator.manual_seed(seed)
    if device.type != "cpu":
        getattr(torch, device.type).manual_seed(seed)


def sent_to(device: torch.device, tensor: torch.Tensor) -> torch.Tensor:
    """Without waiting for the work that is queued on a GPU."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor if device.type == "cpu" else tensor.to(device)
