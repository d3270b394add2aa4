"""Splits a reply into releases, each with its declared kinds, and refuses what is not declared.

Header fields are declared here. A method declares its tensors and values under `sends` in its file.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from pydantic import BaseModel

from client_app.policy import known_as
from sarto_core.bundle import Bundle
from sarto_core.config.algorithms import AlgorithmFile
from sarto_core.describing.messages import GROUP, Answer
from sarto_core.errors import UserError
from sarto_core.evaluation.results import FinalEvaluation, Gaps, UpdateResponse, Validation
from sarto_core.masking.messages import KeyReply
from sarto_core.protocol.messages import (
    ClientInfo,
    Contribution,
    Hello,
    Query,
    ScalesReply,
    TrainResult,
)
from sarto_core.releases import Kind, Release


@dataclass(frozen=True)
class Reply:
    """What a handler would like to send. The gate decides how much of it leaves."""

    header: BaseModel
    payload: Bundle | None = None
    rows: Mapping[str, int] = field(default_factory=dict)
    """The size of each split, and of the smallest class as `rarest`. `used` is the rows behind a
    payload or a score, `parameters` the size of a linear fit, and `fold` the rows that it holds out."""
    expected_groups: Collection[str] | None = None
    """The groups of tensors that the server asked for, if it named them."""
    has_statistics: bool = True
    """Of a registration: false once its columns' figures are taken out."""
    noised: bool = False
    """Its payload is no method's, and has the noise of differential privacy."""
    mask: Callable[[Any, Bundle], tuple[Any, Bundle]] | None = None
    """For a masked sum: turns the header and the terms into what travels."""

    def declining(self, reason: str) -> "Reply":
        """Return a `Contribution` that has `reason` in place of its payload."""
        header = self.header.model_copy(update={"declined": reason})
        return replace(self, header=header, payload=None, mask=None)


Fields: TypeAlias = "Mapping[str, Fields | tuple[str, *tuple[Kind, ...]]]"
"""For each field: the splits that it is made from, then its kinds. `*` stands for all other fields."""

_CONTROL = "", Kind.CONTROL
_CONTRIBUTION: Fields = dict.fromkeys(("declined", "too_large", "opened"), _CONTROL)
_FINAL_EVALUATION: Fields = {
    **dict.fromkeys(("chosen", "variant"), ("train val", Kind.MODEL_CHOICE)),
    "digest": ("train", Kind.MODEL_HASH),
    "val": ("val", Kind.SCORES),
    # A calibration curve counts the test rows of each class, and a threshold can be their odds.
    "threshold": ("train val", Kind.SCORES, Kind.LABEL_COUNTS),
    "calibration": ("used", Kind.SCORES, Kind.LABEL_COUNTS),
    **dict.fromkeys(("estimates", "targets"), ("used", Kind.SCORES, Kind.LABEL_COUNTS)),
    "importance": ("train", Kind.SCORES, Kind.COLUMN_STATISTICS),
    "privacy": _CONTROL,
    **dict.fromkeys(("test", "gain", "federated_gains"), ("used", Kind.SCORES)),
    "*": ("used", Kind.SCORES),  # a method's extra scores
}
HEADERS: dict[type[BaseModel], Fields] = {
    Hello: dict.fromkeys(("version", "nodes", "withholds"), _CONTROL),
    ClientInfo: {
        **dict.fromkeys(("name", "max_width", "notes"), _CONTROL),
        "summary": {
            "too_small": _CONTROL,
            "rows": ("train val test", Kind.ROW_COUNTS),
            "fingerprint": ("train val test", Kind.FINGERPRINT),
            "labels": ("train", Kind.LABEL_COUNTS),
            "description": {
                **dict.fromkeys(("kind", "inputs", "classes", "values"), ("", Kind.DATA_FORMAT)),
                "*": ("train", Kind.COLUMN_NAMES, Kind.COLUMN_STATISTICS),
            },
            "warnings": ("train val test", Kind.WARNINGS),
            **dict.fromkeys(("key_mark", "cuts"), ("train val test", Kind.SPLIT_POINTS)),
        },
    },
    KeyReply: {
        **dict.fromkeys(("can_send", "fewest", "objection"), _CONTROL),
        **dict.fromkeys(
            ("identity", "offer", "sealed_shares", "signature", "shares"), ("", Kind.KEYS)
        ),
    },
    ScalesReply: dict.fromkeys(("sealed", "scales"), ("train", Kind.COLUMN_STATISTICS)),
    Answer: {
        "limits": _CONTROL,
        "rows": ("used", Kind.ROW_COUNTS),
        **dict.fromkeys(("states", "columns", "curve"), ("used", Kind.OWN_DESCRIPTION)),
    },
    Contribution: _CONTRIBUTION,
    TrainResult: {
        **_CONTRIBUTION,
        **dict.fromkeys(("state_version", "stateless"), _CONTROL),
        **dict.fromkeys(("loss", "numbers"), ("used", Kind.SCORES, Kind.DIAGNOSTICS)),
        "diverged": ("used", Kind.DIAGNOSTICS),
    },
    Validation: {"scores": ("used", Kind.SCORES)},
    Gaps: {"gaps": ("used", Kind.SCORES, Kind.DIAGNOSTICS)},
    FinalEvaluation: _FINAL_EVALUATION,
    UpdateResponse: {
        "taken": ("train val", Kind.MODEL_CHOICE),
        "offered": ("used", Kind.SCORES),
        "verdict": _FINAL_EVALUATION,
    },
    Query: dict.fromkeys(("name", "file"), _CONTROL),
}
PAYLOADS: dict[tuple[type[BaseModel], str], frozenset[Kind]] = {
    (Contribution, "columns"): frozenset({Kind.COLUMN_STATISTICS}),
    (Contribution, GROUP): frozenset({Kind.COLUMN_STATISTICS}),
    (Contribution, "ranges"): frozenset({Kind.COLUMN_STATISTICS}),
}
"""The tensors that are not a method's."""
REVEALED = {"labels": Kind.LABEL_COUNTS, "scores": Kind.SCORES}
"""The kind that each key of an algorithm's `reveals` stands for."""


def header_releases(reply: Reply) -> Iterator[Release]:
    """Yield a release for each field of the header, empty or not."""

    def walk(path: tuple[str, ...], data: Any, declared: Any) -> Iterator[Release]:
        if declared is None:
            raise UserError(
                f"The gate does not know {'.'.join((type(reply.header).__name__, *path[1:]))}, so "
                "it was not sent. Declare its kind in HEADERS, in client_app/gate/declarations.py."
            )
        if isinstance(declared, Mapping):
            for name, value in data.items():
                yield from walk((*path, name), value, declared.get(name, declared.get("*")))
        else:
            splits, *kinds = declared
            counts = [reply.rows[split] for split in splits.split() if split in reply.rows]
            if Kind.COLUMN_NAMES in kinds and not reply.has_statistics:
                kinds = [Kind.COLUMN_NAMES]
            # The referee alone can read a client's moments, and it tells only what all have together.
            masked = isinstance(reply.header, ScalesReply)
            yield Release(path, data, frozenset(kinds), sum(counts) if counts else None, masked)

    fields = reply.header.model_dump()
    return walk(("header",), fields, HEADERS.get(type(reply.header)))


def payload_releases(reply: Reply, algorithm: AlgorithmFile) -> Iterator[Release]:
    """Yield a release for each group of tensors and for each value."""
    payload, expected = reply.payload or Bundle(), reply.expected_groups
    for group, tensors in payload.tensors.items():
        if tensors and expected is not None and group not in expected:
            raise UserError(
                f"The solver returned the tensors {group!r}, which the exchange does not expect, so "
                "nothing was sent. Add that group to the exchange's `expect`, or leave it out."
            )
    for place, parts in ("tensors", payload.tensors), ("values", payload.values):
        for name, data in parts.items():
            kinds = PAYLOADS.get((type(reply.header), name)) or _declared_kinds(name, algorithm)
            rows = 1 if kinds & {Kind.ROW_KEYS, Kind.ROW_OUTPUTS} else reply.rows.get("used")
            yield Release((place, name), data, kinds, rows, reply.mask is not None, reply.noised)


def _declared_kinds(name: str, algorithm: AlgorithmFile) -> frozenset[Kind]:
    """Without `sends`, a part counts as `other`, and as all that `reveals` says it may hold."""
    if algorithm.sends is None:
        revealed = (
            REVEALED[what]
            for what, reveals in algorithm.reveals.items()
            if name in reveals.optional or not reveals.optional
        )
        return frozenset({Kind.OTHER, *revealed})
    matches = (kinds for pattern, kinds in algorithm.sends.items() if fnmatchcase(name, pattern))
    if declared := frozenset().union(*matches):
        return declared
    raise UserError(
        f"The solver returned {name!r}, which algorithm={known_as(algorithm.name)} does not declare, "
        f"so nothing was sent. Add `{name}: KIND` under `sends` in its file. "
        f"The kinds are {', '.join(Kind)}."
    )
