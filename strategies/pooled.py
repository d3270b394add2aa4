"""Pooled training, as a yardstick: each round, one simulated client trains on the rows of all."""

from collections.abc import Mapping, Sequence

import torch

from sarto_core.bundle import Bundle, Weights
from sarto_core.errors import UserError
from sarto_core.models.parts import check_linear_head
from strategies.base import Exchange, FederatedStrategy, Round


class Pooled(FederatedStrategy):
    """Holds the pooled model, and the pooled rows' class shares."""

    def begin(self, initial: Weights) -> None:
        if self.config.engine.name == "deployment":
            raise UserError(
                "algorithm=pooled reads every client's rows, and real sites keep theirs. "
                "Run it with engine=local, or choose another algorithm."
            )
        check_linear_head(self.architecture, self.config, self.schema)
        classes = {"log shares": torch.zeros(self.schema.outputs)}
        self.state.tensors |= {"shared": initial, "classes": classes}

    def round(self, number: int, cohort: Sequence[str]) -> Round:
        trainer, expect = cohort[0], dict(self.state.tensors)
        updates = yield Exchange(self.deliver([trainer]), {trainer: expect})
        for update in updates.values():
            self.state.tensors |= update.tensors

    def deliver(self, clients: Sequence[str]) -> Mapping[str, Bundle]:
        return dict.fromkeys(clients, Bundle(dict(self.state.tensors)))
