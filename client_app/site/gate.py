"""Takes out of a real site's replies what its operator keeps at home."""

from pydantic import BaseModel

from client_app.policy import Policy
from sarto_core.evaluation.results import Comparison, FinalEvaluation, UpdateResponse, Validation
from sarto_core.privacy import Spent
from sarto_core.protocol.messages import TrainResult


def disclosed(header: BaseModel, policy: Policy) -> BaseModel:
    """Apply `--keep-scores` and `--no-share-labels` to a reply's header."""
    if isinstance(header, UpdateResponse):
        offered = {} if policy.keep_scores else header.offered
        return header.model_copy(
            update={"offered": offered, "verdict": disclosed(header.verdict, policy)}
        )
    if policy.keep_scores:
        return _without_scores(header)
    if isinstance(header, FinalEvaluation) and not policy.share_labels:
        # A calibration curve counts the test rows of each class, and a threshold can be their odds.
        return header.model_copy(update={"calibration": [], "threshold": None})
    return header


def blank(kind: type[BaseModel], spent: Spent) -> BaseModel:
    """Make the reply to an evaluation that says nothing of the rows."""
    verdict = FinalEvaluation.model_validate({"privacy": spent})
    replies: list[BaseModel] = [
        Validation(scores={}),
        Comparison(gaps={}),
        UpdateResponse(verdict=verdict),
        verdict,
    ]
    return next(reply for reply in replies if isinstance(reply, kind))


def _without_scores(header: BaseModel) -> BaseModel:
    """By listing what may leave, so that a score that is added later stays too."""
    if isinstance(header, Validation):
        return Validation(scores={})
    if isinstance(header, Comparison):
        return Comparison(gaps={})
    kept = {
        TrainResult: {"state_version", "declined", "diverged"},
        FinalEvaluation: {"chosen", "variant", "privacy"},
    }
    return type(header).model_validate(header.model_dump(include=kept[type(header)]))
