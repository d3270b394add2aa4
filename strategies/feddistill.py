"""Federated distillation (Jeong et al., 2018).

A table has a row for each class: the mean prediction on that class, or zeros. A client's teacher is
the mean of the other clients' latest tables.
"""

from collections.abc import Sequence

import torch

from sarto_core.bundle import Bundle, Weights
from sarto_core.errors import UserError
from strategies.base import Exchange, FederatedStrategy, Round


class FedDistill(FederatedStrategy):
    """Gives each client the mean of the others' predictions by class."""

    def begin(self, initial: Weights) -> None:
        if not self.schema.classes:
            raise UserError(
                "algorithm=feddistill exchanges predictions by class, and this target is a number. "
                "Choose another algorithm, or data.task=classification."
            )
        self.state.tensors["tables"] = {}

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        tables, nothing = self.state.tensors["tables"], torch.zeros(2 * [self.schema.outputs])
        total = sum((table.double() for table in tables.values()), nothing.double())
        teachers = {
            name: Bundle({"teacher": {"table": _as_shares(total - tables.get(name, 0))}})
            for name in cohort
        }
        updates = yield Exchange(teachers, {name: {"own": {"table": nothing}} for name in cohort})
        tables |= {name: _as_shares(u.tensors["own"]["table"]) for name, u in updates.items()}


def _as_shares(table: torch.Tensor) -> torch.Tensor:
    """Each row sums to 1 or is zero, so that no client can count for more than one."""
    table = table.double().clamp(min=0)
    sums = table.sum(dim=1, keepdim=True)
    return torch.where(sums > 0.5, table / sums, 0).float()
