"""What a client reports about its models: scores, never rows."""

from typing import Literal

from sarto_core.choosing import Gap
from sarto_core.config.fields import Section
from sarto_core.metrics import Scores

Role = Literal["final", "federated", "global", "alone"]


class Validation(Section):
    scores: dict[Role, Scores]


class Comparison(Section):
    gaps: dict[str, Gap]


class Verdict(Section):
    chosen: Role
    variant: str
    """Which of the solver's candidates is the federated model."""
    digest: str | None
    val: dict[Role, Scores]
    test: dict[Role, Scores]
