"""What a solver is: a client's half of an algorithm, as generators of passes."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from client_app.client import Client
from client_app.passes import Pass, Trained
from client_app.scored_model import ScoredModel
from sarto_core.bundle import Bundle, Weights
from sarto_core.config import Config
from sarto_core.errors import UserError
from sarto_core.evaluation.results import ScoreTable

if TYPE_CHECKING:  # it loads pandas
    from sarto_core.data.tables.keys import Secret

Work = Generator[Pass, Trained, Bundle]
"""Yields each pass, gets back its result, and returns the reply."""


@dataclass(frozen=True)
class ExtraResults:
    """What a method adds to a client's final evaluation."""

    scores: Mapping[str, ScoreTable] = field(default_factory=dict)
    """Each goes into the results as `clients.NAME.KEY`, unless the site keeps its scores."""
    models: Mapping[str, ScoredModel] = field(default_factory=dict)
    """Each is saved beside the final model, under this file name."""


class SiteTable(NamedTuple):
    """A table of new rows at a deployed site, which the server has asked about."""

    folder: Path
    """The site's folder of the finished run, with its saved models."""
    file: Path
    secret: "Secret"


class Solver(ABC):
    """A solver is built afresh for each message. It remembers only what it puts in `state`."""

    exchanges: ClassVar[tuple[str, ...]] = ("train",)
    """The methods that the strategy may name. Each has the signature of `train`."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.settings = client.algorithm.settings_in(client.config.algorithm.settings)
        self.round = 0
        """While it trains: the round's number, from 1."""
        self.numbers: dict[str, float] = {}
        """Put numbers here, and the history has their means over the clients."""
        self.declined: str | None = None
        """Put a reason here, and the reply has that in place of an update."""

    @abstractmethod
    def train(self, received: Bundle, state: Bundle) -> Work | Bundle:
        """Answer one exchange: yield passes and then return the reply, or return it at once."""

    def candidates(self, received: Bundle, state: Bundle) -> dict[str, Weights]:
        """Return the models from which validation rows pick the `federated` one; without any, the first.

        `received` is what the strategy's `deliver` gave. The client may never have trained.
        """
        raise UserError(
            f"{type(self).__name__} has no `candidates`. Define it or, if the method makes no "
            "model, write `learner: none` in its file."
        )

    def offers(self, received: Bundle, state: Bundle, variant: str) -> list[Weights]:
        """Give the models that a finished client may take after newcomers.

        `variant` is the one it chose.
        """
        candidates = self.candidates(received, state)
        return [candidates[variant]] if variant in candidates else list(candidates.values())

    @classmethod
    def model_settings(cls, received: Bundle) -> dict[str, Any]:
        """Give the `model.*` settings in which the client differs from the run, for one message."""
        return {}

    @classmethod
    def least_width(cls, config: Config) -> float:
        """Give the smallest `model.width` with which a client can take part."""
        return config.model.width

    def prepare(self, received: Bundle) -> None:  # noqa: B027
        """Set up `self.client` from a message, before anything is trained or scored."""

    def extra_results(
        self, received: Bundle, state: Bundle, federated: ScoredModel
    ) -> ExtraResults:
        """Give further scores and models, once the client has selected its `federated` model."""
        return ExtraResults()

    @classmethod
    def answer(cls, query: str, received: Bundle, table: SiteTable) -> Bundle:
        """Answer a query of the strategy's `predict_at_sites`, after the run has finished."""
        raise UserError("its algorithm answers no query. Run `sarto predict` at the site.")
