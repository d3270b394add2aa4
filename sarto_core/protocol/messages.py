"""What travels between the server and a client: a typed JSON header, and at most one bundle."""

import hashlib
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Any, NamedTuple, TypeVar

from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from pydantic import BaseModel, Field, ValidationError

from sarto_core.bundle import Bundle
from sarto_core.config import Config
from sarto_core.config.fields import StrictModel
from sarto_core.data.descriptions import CommonScale
from sarto_core.data.schema import Schema, Summary
from sarto_core.errors import UserError, first_problem
from sarto_core.masking.keys import Hex, PublicIdentity, digest_of
from sarto_core.masking.messages import Masking

Header = TypeVar("Header", bound=BaseModel)


class MessageType(StrEnum):
    """The types of Flower message, in the order in which a run uses them."""

    HELLO = "query.hello"
    REGISTER = "query.register"
    KEYS = "query.keys"
    SCALES = "query.scales"
    STATISTICS = "query.statistics"
    DESCRIBE = "query.describe"
    OWN_FIGURES = "query.own_figures"
    PREVIEW = "evaluate.preview"
    TRAIN = "train"
    VALIDATE = "evaluate"
    COMPARE = "evaluate.compare"
    FINAL_EVALUATION = "evaluate.final"
    MODEL_UPDATE = "evaluate.model_update"
    QUERY = "query.method"


class Setup(StrictModel):
    """The run's settings. They go with every message, so a client needs no memory of earlier ones."""

    start: str
    """Differs at each start or resume: a process must not reuse data that it read before."""
    config: Config
    data_schema: Schema | None = None
    run: str | None = None
    """What real sites call this run. It stays the same across resumes."""
    earlier_run: str | None = None
    """What they call the run that `init` names."""
    secure: bool = False
    """Sums are masked."""
    clients: int | None = None
    """How many clients a deployment has."""

    def with_cuts(self, cuts: str | None) -> "Setup":
        """Return this setup with other `split.cuts`."""
        return self.model_copy(update={"config": self.config.with_cuts(cuts)})


class Compressed(StrictModel):
    """Which tensors of a payload are compressed."""

    shapes: dict[str, list[Annotated[int, Field(ge=1)]]]
    """By `group/name`."""
    is_change: bool
    """They are changes of the copy in the client's state."""


class Request(StrictModel):
    """The header of a message to a client."""

    round: int = 0
    exchange: str = "train"
    state_version: int = 0
    """Counts the run's training exchanges. A client's state has the number of the one that made it."""
    accepted: int = 0
    """The last version whose reply the server accepted: the client starts from that state."""
    saved: int = 0
    """`accepted` as of the last checkpoint: the client keeps that state too."""
    settled: int = 0
    """`accepted` as of the last whole round, which a stop in mid-round saves: it is kept too."""
    rounds_trained: int = 0
    expected: list[str] | None = None
    """The groups of tensors that the reply may hold."""
    weights: dict[str, int] | None = None
    """For a `Sum`: what the client multiplies each group of its reply by."""
    masking: Masking | None = None
    idle: bool = False
    """The client has nobody to mask with. It does its work, and sends no term."""
    frozen: dict[str, float] = Field(default_factory=dict)
    """The frozen parameters that the payload leaves out, each with its checksum."""
    compressed: Compressed | None = None
    """With it, the client compresses its updates too."""
    cohort: Annotated[int, Field(ge=1)] = 1
    cohort_rows: Annotated[int, Field(ge=0)] = 0
    """How many clients this exchange has, and their training rows."""
    data_schema: Schema | None = None
    """The client's own, in place of the setup's."""
    attackers: list[str] = Field(default_factory=list)
    """In a study of attacks, the clients that are to misbehave."""
    priors: dict[str, float] = Field(default_factory=dict)
    """For the final evaluation: the federation's typical gap for each candidate model."""


class Hello(StrictModel):
    """A node's answer to the first message."""

    version: str
    nodes: int | None
    """How many nodes there are, where a simulation knows."""
    withholds: bool = False
    """The site keeps its label counts or its scores at home."""


class ClientInfo(StrictModel):
    """A client's answer at registration."""

    name: Annotated[str, Field(min_length=1, max_length=1000)]
    summary: Summary
    max_width: Annotated[float, Field(gt=0, le=1)] = 1.0
    notes: list[str] = Field(default_factory=list)
    """Warnings that follow from the site's flags, and say nothing of its rows."""


class ScalesRequest(StrictModel):
    """Asks a client to seal its moments for the `referee`, or asks that one to compare them all."""

    referee: str
    identities: dict[str, PublicIdentity]
    sealed: dict[str, Hex] = Field(default_factory=dict)
    earlier: Schema | None = None
    """The schema that the clients' columns must fit, if there is one already."""


class ScalesReply(StrictModel):
    """The answer to a `ScalesRequest`."""

    sealed: Hex | None = None
    scales: list[CommonScale] = Field(default_factory=list)


class Contribution(StrictModel):
    """The header of a reply that holds a client's term of a sum, or its update."""

    declined: str | None = None
    """Why the reply holds none. It still counts toward the quorum."""
    too_large: bool = False
    """The term does not fit the fixed-point numbers of a masked sum."""
    opened: list[str] | None = None
    """The clients over whom this sum was opened before, if the exchange is being played again."""


class TrainResult(Contribution):
    """The header of a reply to a training exchange."""

    state_version: int
    loss: float | None = None
    diverged: bool = False
    """Every model that the client trained in this exchange diverged."""
    numbers: dict[str, float] = Field(default_factory=dict)
    stateless: bool = False
    """The client has never had anything to remember, so it stored no version of its state."""


class Query(StrictModel):
    """A method's own question about a table of new rows. The reply's header repeats it."""

    name: Annotated[str, Field(max_length=100)]
    file: Annotated[str, Field(max_length=255)]
    """Each site has the table under this name."""


class Refusal(UserError):
    """A client's own account of what is wrong with its data or the configuration."""


class Unapproved(Refusal):
    """A site's operator has not approved the study: not yet if it is `waiting`, or else not at all."""

    def __init__(self, reason: str, *, waiting: bool) -> None:
        super().__init__(reason)
        self.waiting = waiting


class MalformedMessage(ValueError):
    """A message that this protocol cannot have made."""


def encode(payload: Bundle) -> ArrayRecord:
    """Put all tensors in one array. Encode a broadcast once, and use the record for every client."""
    data = payload.to_bytes()
    return ArrayRecord({"bundle": Array("uint8", (len(data),), "safetensors", data)})


def pack(header: BaseModel, payload: ArrayRecord | None = None, setup: str = "") -> RecordDict:
    """Make a message's content."""
    content = RecordDict(
        {"header": ConfigRecord({"json": header.model_dump_json(), "setup": setup})}
    )
    if payload is not None:
        content["payload"] = payload
    return content


def pack_refusal(error: UserError) -> RecordDict:
    """Make the content of a reply that refuses."""
    header = ConfigRecord({"refusal": str(error)})
    if isinstance(error, Unapproved):
        header["waiting"] = error.waiting
    return RecordDict({"header": header})


def read_header(content: RecordDict, expected: type[Header]) -> Header:
    """Parse a message's header. Raises `Refusal` or `MalformedMessage`."""
    if not isinstance(header := content.get("header"), ConfigRecord):
        header = ConfigRecord()
    if "refusal" in header:
        reason = str(header["refusal"])[:2000]
        if "waiting" in header:
            raise Unapproved(reason, waiting=bool(header["waiting"]))
        raise Refusal(reason)
    try:
        return expected.model_validate_json(str(header.get("json")))
    except ValidationError as error:
        raise MalformedMessage(f"a malformed header ({first_problem(error)})") from error


def read_setup(content: RecordDict) -> str:
    """Return the JSON of a message's `Setup`."""
    return str(content["header"]["setup"])


class Question(NamedTuple):
    """Two hashes of what a message asks of a client."""

    subject: str
    """Of its round, exchange and payload. It is the same when an exchange is played again."""
    whole: str
    """Of all that the clients of one sum must be asked alike. Their masks are bound to it, and so do
    not cancel if a server sends one of them another model (Pasquini, Francati and Ateniese, 2022)."""


def question_of(content: RecordDict) -> Question:
    """Hash what a message for a masked sum asks."""
    request, payload = read_header(content, Request), content.get("payload")
    data = payload["bundle"].data if isinstance(payload, ArrayRecord) else b""
    subject = digest_of(request.round, request.exchange, hashlib.sha256(data).hexdigest())
    shared: dict[str, Any] = dict.fromkeys(
        ("state_version", "cohort", "cohort_rows", "frozen", "data_schema"), True
    )
    asked = request.model_dump_json(include=shared | {"masking": {"precision", "weighted"}})
    return Question(subject, digest_of(subject, read_setup(content), asked))


def read_payload(content: RecordDict, *, read_only: bool = False) -> Bundle:
    """Decode a message's bundle. Raises `MalformedMessage`.

    The clients of one process mostly get the same payload, so those that only read a small one
    share it.
    """
    if "payload" not in content:
        return Bundle()
    if not isinstance(payload := content["payload"], ArrayRecord):
        raise MalformedMessage("tensors that cannot be read")
    try:
        data = payload["bundle"].data
        shared = read_only and len(data) <= _SMALL_PAYLOAD
        return _decode_shared(data) if shared else Bundle.from_bytes(data)
    except (KeyError, UserError) as error:
        raise MalformedMessage("tensors that cannot be read") from error


_SMALL_PAYLOAD = 2**17  # bytes; above this, hashing a payload takes about as long as decoding it
_decode_shared = lru_cache(maxsize=1)(Bundle.from_bytes)
