"""One client for the length of one message: its rows, its folder and the process's trainer."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from client_app.final_model import FILE, FinalModel
from client_app.loop import Trainer
from client_app.optimizers import learning_rate
from client_app.passes import Pass, Trained
from sarto_core.bundle import Weights
from sarto_core.config import Config
from sarto_core.data.rows import Rows, Source, Splits
from sarto_core.data.schema import Schema
from sarto_core.metrics import Scores, score
from sarto_core.seeds import derive_seed


@dataclass
class Client:
    name: str
    folder: Path
    config: Config
    schema: Schema
    source: Source
    trainer: Trainer
    earlier_folder: Path | None = None
    """Its folder in the run that `init` names."""

    @cached_property
    def rows(self) -> Splits:
        return self.source.rows(self.name, self.schema)

    @property
    def initial(self) -> Weights:
        """The weights that the run starts from, the same at every client."""
        return self.trainer.initial

    def own_start(self, default: Weights) -> Weights:
        """Where a model that stays at home begins: with `init`, the client's earlier final model."""
        return self._earlier_model or default

    @cached_property
    def _earlier_model(self) -> Weights | None:
        if self.earlier_folder and (self.earlier_folder / FILE).exists():
            return FinalModel.load(self.earlier_folder).weights
        return None

    @property
    def can_choose(self) -> bool:
        """It has validation rows, or the other clients may have some."""
        return self.config.split.val > 0 or len(self.rows.val) > 0

    def run(self, work: Pass, number: int, rounds: int) -> Trained:
        """Train as in round `number` of `rounds`."""
        purpose = work.stream or ("shared" if work.leaves else "personal")
        seed = derive_seed(self.config.seed, self.name, number, purpose)
        lr = learning_rate(self.config.train, number, rounds)
        return self.trainer.run(work, self.rows.train, lr, seed)

    def outputs(self, weights: Weights, rows: Rows) -> np.ndarray:
        return self.trainer.outputs(weights, rows.x)

    def score(self, weights: Weights, rows: Rows) -> Scores:
        return score(self.outputs(weights, rows), rows.y, self.schema)
