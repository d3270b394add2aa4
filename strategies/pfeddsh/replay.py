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
                x = invert(
                    self._model, teacher.weights, x, y, limits, self._settings.inversion_steps
                )
            images.append(x)
            labels.append(y)
        x, y = torch.cat(images), torch.cat(labels)
        self._views = torch.cat([self._varied(x) for _ in range(_VIEWS)])
        self._votes = {name: self._vote(teacher) for name, teacher in teachers.items()}
        self._tally = _summed(self._votes.values())
        pixels = (x * inputs.std + inputs.mean).clamp(0, 255).to(torch.uint8)
        return {str(label): pixels[y == label][:_SHOWN] for label in y.unique()[:_SHOWN].tolist()}

    @computing(1)
    def tune(self, students: Mapping[str, Subnetwork]) -> dict[str, Weights]:
        """Distil the teachers into models of one shape, by one change that they all share.

        For the clients of a wave, that is a change to the hypernetwork's output bias under their mask.
        Each keeps its own BatchNorm statistics.
        """
        lessons = [(student, *self._targets(name, student)) for name, student in students.items()]
        names = (name for name, p in self._model.named_parameters() if p.requires_grad)
        change = {n: torch.zeros_like(lessons[0][0].weights[n], requires_grad=True) for n in names}
        rate, steps = _RATE / len(lessons) ** 0.5, self._settings.replay_steps * len(lessons)
        optimizer = torch.optim.SGD(change.values(), rate, momentum=0.9)

        def changed(student: Subnetwork, share: float) -> Weights:
            return student.weights | {n: student.weights[n] + share * t for n, t in change.items()}

        for step in range(steps):
            student, targets, wanted = lessons[step % len(lessons)]
            optimizer.param_groups[0]["lr"] = rate * (1 - step / steps)
            batch = torch.multinomial(wanted, _BATCH, True, generator=self._random)
            outputs = functional_call(self._model, changed(student, 1), self._views[batch])
            optimizer.zero_grad()
            loss = functional.cross_entropy(outputs / _TEMPERATURE, targets[batch])
            (_TEMPERATURE**2 * loss).backward()
            optimizer.step()
        with torch.no_grad():
            tuned = {name: changed(student, _KEPT) for name, student in students.items()}
        return {n: w if is_finite(w) else students[n].weights for n, w in tuned.items()}

    def _targets(self, client: str, student: Subnetwork) -> tuple[Tensor, Tensor]:
        """The student's target for each image, and how often to draw it to get its class shares."""
        said, rows = self._tally
        if client not in self._votes:
            said, rows = _summed([*self._votes.values(), self._vote(student)])
        targets = ((said / rows + student.shares.log()) / _TEMPERATURE).softmax(dim=1)
        wanted = targets @ (student.shares / targets.sum(dim=0).clamp(min=1))
        return targets, wanted.nan_to_num().clamp(min=1e-9)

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
