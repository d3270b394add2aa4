"""pFedDSH's replay: earlier clients' subnetworks learn from the others, on synthetic images.

With pₜ a client's prediction, sₜ its class shares and nₜ its rows of each class, a student's target is

    log s(y) + Σₜ nₜ(y)·log(pₜ(y|x) / sₜ(y)) / Σₜ nₜ(y),

over the teachers and itself, at temperature 2: each is heard on the classes that it knows.
"""

import base64
import copy
import io
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from sarto_core.bundle import Weights, is_finite
from sarto_core.data.inputs import ImageInputs
from sarto_core.data.schema import Schema
from sarto_core.devices import computing
from sarto_core.errors import UserError
from strategies.pfeddsh.inversion import invert, norms_of

_TEMPERATURE = 2.0
_KEPT = 0.5
"""Of the tuning's change. All of it would fit the quirks of synthetic images too."""
_RATE, _BATCH, _VIEWS = 0.003, 32, 4
_FEWEST_EACH = 16
"""BatchNorm statistics mean little for fewer images."""
_SHOWN = 10
_REACH = 2


class Subnetwork(NamedTuple):
    """One client's model, cut down to its open channels."""

    weights: Weights
    """Of its open channels only."""
    shares: Tensor
    """Its client's, by class."""
    rows: int


def check_replay(model: nn.Module, schema: Schema) -> None:
    """Raise `UserError` unless the model and the data allow replay."""
    if not (schema.classes and isinstance(schema.inputs, ImageInputs)):
        raise UserError("Replay needs images with classes. Set algorithm.replay=false.")
    if not norms_of(model):
        raise UserError(
            "Replay makes its images from BatchNorm statistics, and this model has none. "
            "Choose model=cnn_bn, or set algorithm.replay=false."
        )


class Replay:
    """Makes synthetic images from the newest models, and tunes earlier clients' models on them."""

    def __init__(
        self, model: nn.Module, schema: Schema, settings: SimpleNamespace, seed: int
    ) -> None:
        assert isinstance(schema.inputs, ImageInputs)
        self._model, self._inputs, self._settings = (
            copy.deepcopy(model).eval(),
            schema.inputs,
            settings,
        )
        self._random = torch.Generator().manual_seed(seed)
        self._views = torch.empty(0)
        self._votes: dict[str, tuple[Tensor, Tensor]] = {}
        self._tally = torch.empty(0), torch.empty(0)

    @computing(1)
    def prepare(
        self, newest: Mapping[str, Subnetwork], earlier: Mapping[str, Subnetwork]
    ) -> Weights:
        """Make the images, and the teachers' answers to them. It gives a few of each class, to show.

        Earlier clients teach too, where the newest leave room.
        """
        count, inputs, images, labels = self._settings.images, self._inputs, [], []
        drawn = [*self._shuffled(newest), *self._shuffled(earlier)]
        teachers = dict(drawn[: max(1, count // _FEWEST_EACH)])
        limits = -inputs.mean / inputs.std, (255 - inputs.mean) / inputs.std
        for teacher in teachers.values():
            y = torch.multinomial(
                teacher.shares, count // len(teachers), True, generator=self._random
            )
            x = torch.randn(len(y), *inputs.shape, generator=self._random)
            x = x.contiguous(memory_format=torch.channels_last)
            if self._settings.replay != "noise":
                x = invert(self._model, teacher.weights, x, y, limits)
            images.append(x)
            labels.append(y)
        x, y = torch.cat(images), torch.cat(labels)
        self._views = torch.cat([self._varied(x) for _ in range(_VIEWS)])
        self._votes = {name: self._vote(teacher) for name, teacher in teachers.items()}
        self._tally = _summed(self._votes.values())
        pixels = (x * inputs.std + inputs.mean).clamp(0, 255).to(torch.uint8)
        return {str(label): pixels[y == label][:_SHOWN] for label in y.unique()[:_SHOWN].tolist()}

    @computing(1)
    def tune(self, client: str, student: Subnetwork) -> Weights:
        """Distil the others into one client's model, which keeps its own BatchNorm statistics."""
        said, rows = self._tally
        if client not in self._votes:
            said, rows = _summed([*self._votes.values(), self._vote(student)])
        taught = said / rows + student.shares.log()
        targets = (taught / _TEMPERATURE).softmax(dim=1)
        wanted = (
            (targets @ (student.shares / targets.sum(dim=0).clamp(min=1)))
            .nan_to_num()
            .clamp(min=1e-9)
        )
        names = (name for name, p in self._model.named_parameters() if p.requires_grad)
        moving = {name: student.weights[name].clone().requires_grad_() for name in names}
        optimizer, steps = (
            torch.optim.SGD(moving.values(), _RATE, momentum=0.9),
            self._settings.replay_steps,
        )
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = _RATE * (1 - step / steps)
            batch = torch.multinomial(wanted, _BATCH, True, generator=self._random)
            outputs = functional_call(self._model, student.weights | moving, self._views[batch])
            optimizer.zero_grad()
            (
                _TEMPERATURE**2 * functional.cross_entropy(outputs / _TEMPERATURE, targets[batch])
            ).backward()
            optimizer.step()
        tuned = student.weights | {
            name: student.weights[name].lerp(tensor.detach(), _KEPT)
            for name, tensor in moving.items()
        }
        return tuned if is_finite(tuned) else student.weights

    @torch.no_grad()
    def _vote(self, voter: Subnetwork) -> tuple[Tensor, Tensor]:
        """Its term of each sum."""
        logits = [functional_call(self._model, voter.weights, x) for x in self._views.split(64)]
        rows = voter.rows * voter.shares
        return rows * (torch.cat(logits).log_softmax(dim=1) - voter.shares.log()), rows

    def _shuffled(self, clients: Mapping[str, Subnetwork]) -> list[tuple[str, Subnetwork]]:
        listed = list(clients.items())
        return [listed[n] for n in torch.randperm(len(listed), generator=self._random)]

    def _varied(self, x: Tensor) -> Tensor:
        """Each image shifted by a few pixels, and one in four mixed with another."""
        reach = _REACH
        shifts = torch.randint(-reach, reach + 1, (len(x), 2), generator=self._random).tolist()
        x = torch.stack([image.roll(shift, (1, 2)) for image, shift in zip(x, shifts, strict=True)])
        share = (2 * torch.rand(len(x), 1, 1, 1, generator=self._random) - 1.5).clamp(min=0)
        mixed = x.lerp(x[torch.randperm(len(x), generator=self._random)], share)
        return mixed.contiguous(memory_format=torch.channels_last)


def _summed(votes: Iterable[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    said, rows = (torch.stack(cast).sum(dim=0) for cast in zip(*votes, strict=True))
    return said, rows


def contact_sheet(images: Weights, schema: Schema) -> dict[str, Any]:
    """Return what `Replay.prepare` gave, as one PNG with a row for each class."""
    from PIL import Image

    rows = [
        functional.pad(batch, (1, 1, 1, 1, 0, 0, 0, _SHOWN - len(batch)), value=255)
        for batch in images.values()
    ]
    sheet = torch.stack(rows).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    file = io.BytesIO()
    Image.fromarray((sheet if sheet.shape[2] == 3 else sheet[..., 0]).numpy()).save(file, "png")
    classes = [schema.classes[int(label)] for label in images]
    return {"png": base64.b64encode(file.getvalue()).decode(), "classes": classes}
