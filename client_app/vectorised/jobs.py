"""Which passes can share a stack."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from client_app.passes import GradientCorrection, Pass
from client_app.training.minibatches import batches_per_epoch
from client_app.training.trainer import Trainer
from sarto_core.data.rows import Rows

# In rows × parameters. Padding may waste about what one more stack would cost in Python, and the
# limit on work bounds a stack's activations.
_MOST_PADDING = {"cpu": 1 << 22, "cuda": 1 << 31}
_MOST_WORK = {"cpu": 1 << 25, "cuda": 1 << 32}


@dataclass(frozen=True, eq=False)
class TrainingJob:
    """The arguments of `Trainer.run`, for a pass that is not private."""

    trainer: Trainer
    work: Pass
    rows: Rows
    lr: float
    seed: int

    @property
    def vectorisable(self) -> bool:
        """Whether it can be trained in one step with other clients' passes."""
        work = self.work
        plain = work.loss is None and (
            work.correct is None or isinstance(work.correct, GradientCorrection)
        )
        chosen = work.rows is not None or work.batches is not None or work.seconds
        return bool(self.trainer.stacked and plain and not chosen and self.steps)

    @cached_property
    def steps(self) -> int:
        """The number of its steps."""
        return self.trainer.steps(self.work, len(self.rows))

    @cached_property
    def width(self) -> int:
        """The rows of its largest batch."""
        count = len(self.rows)
        return -(-count // batches_per_epoch(count, self.trainer.train.batch_size))

    @property
    def kind(self) -> Hashable:
        """What the jobs of one stack have in common. Adam counts its steps once for them all."""
        work, state = self.work, self.work.optimizer or {}
        return (
            self.trainer,
            self.lr,
            isinstance(work.correct, GradientCorrection) and (work.correct.strength,),
            None if work.moves is None else frozenset(work.moves),
            frozenset((work.paces or {}).items()),
            frozenset((key, tensor.dim() or (tensor.item(),)) for key, tensor in state.items()),
        )


def group_jobs(jobs: Sequence[TrainingJob]) -> Iterator[list[TrainingJob]]:
    """Group the jobs that can be vectorised. The same jobs always give the same groups and bits."""
    kinds: dict[Hashable, list[TrainingJob]] = {}
    for job in sorted(jobs, key=lambda job: -job.width):
        kinds.setdefault(job.kind, []).append(job)
    for alike in kinds.values():
        trainer, stack, padding = alike[0].trainer, alike[:1], 0
        size, device = (
            sum(tensor.numel() for tensor in trainer.initial.values()),
            trainer.device.type,
        )
        for job in alike[1:]:
            padding += stack[0].width - job.width
            work = (len(stack) + 1) * stack[0].width * size
            if padding * size > _MOST_PADDING[device] or work > _MOST_WORK[device]:
                yield stack
                stack, padding = [], 0
            stack.append(job)
        yield stack
