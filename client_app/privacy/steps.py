"""The DP-SGD gradient (Abadi et al., 2016): clips the gradient of each row, and adds them up."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from client_app.privacy.clipping import Method, Objective, agreeing_methods, clipped_sum
from sarto_core.bundle import Weights
from sarto_core.data.schema import Schema
from sarto_core.models import trained_part
from sarto_core.models.checks import check_private
from sarto_core.models.parts import Frozen
from sarto_core.models.probing import changed_by, made_up_rows


@dataclass(frozen=True)
class Clipper:
    """How the rows of one model are clipped, as found out on made-up rows."""

    methods: tuple[Method, ...] = ()
    """Those that may be tried before one row at a time."""
    stand_in: Tensor | None = None
    """Made-up rows, for a model whose forward pass updates tensors, as spectral norm does."""

    @classmethod
    def fitted(
        cls, whole: nn.Module, parameters: Mapping[str, nn.Parameter], schema: Schema
    ) -> "Clipper":
        """Make a clipper from the methods that are right for this model.

        `whole` is on the CPU, and may have a frozen body before the part that trains.
        """
        check_private(whole, schema)
        if (x := made_up_rows(whole, schema)) is None:
            return cls()
        if isinstance(whole, Frozen):
            with torch.no_grad():
                x = whole.body(x)
        # Any loss gives the outputs some gradient, and this one gives each row another.
        y = torch.randn(len(x), schema.outputs, generator=torch.Generator().manual_seed(0))
        objective = Objective(
            trained_part(whole), parameters, lambda forward, x, y: (forward(x) * y).sum(dim=1)
        )
        methods = agreeing_methods(objective, x, y)
        return cls(tuple(methods), x if changed_by(objective.model, x) else None)

    def sum(self, objective: Objective, x: Tensor, y: Tensor, clip: float) -> Weights:
        """Return the sum of a batch's clipped gradients."""
        if self.stand_in is not None:  # once a step, so that the update tells nothing of the batch
            with torch.no_grad():
                objective.model(self.stand_in.to(y.device, copy=True))
        if not len(y) or not objective.parameters:
            return {}
        # The check knows only the task's own loss.
        return clipped_sum(self.methods if objective.task_only else (), objective, x, y, clip)
