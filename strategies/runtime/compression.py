"""The server's half of compression: the changes that clients are sent, and their updates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sarto_core.bundle import Bundle
from sarto_core.compression import (
    FIRST_COPY,
    Arrays,
    compressible,
    compressible_updates,
    with_tensors,
)
from sarto_core.compression.codecs import Codec, compress, expand
from sarto_core.protocol.messages import Compressed, MalformedMessage
from sarto_core.protocol.sums import Groups

_GROUP = "copy held by clients "


class Form(NamedTuple):
    """A payload as it travels to some clients."""

    payload: Bundle
    compressed: Compressed | None = None


@dataclass
class Downlink:
    """Remembers only the last training exchange, so its memory does not grow with the clients."""

    codec: Codec
    copies: list[tuple[Arrays, dict[str, int]]] = field(default_factory=list)
    """Each with the clients that were sent it, and the version of their state that would hold it."""

    def forms(
        self, payload: Bundle, clients: Sequence[str], accepted: Mapping[str, int]
    ) -> tuple[dict[str, Form], Arrays]:
        """Return what each of the clients is sent for `payload`, and the copy that all then hold."""
        wanted = compressible(payload.tensors)
        shapes = {key: list(array.shape) for key, array in wanted.items()}
        for held, versions in self.copies:
            holders = {n for n in clients if n in versions and versions[n] == accepted.get(n)}
            fits = {key: list(array.shape) for key, array in held.items()} == shapes
            if fits and 4 * len(holders) >= 3 * len(clients):
                break
        else:
            codes = {key: compress(array, FIRST_COPY) for key, array in wanted.items()}
            first = Form(with_tensors(payload, codes), Compressed(shapes=shapes, is_change=False))
            copy = {key: expand(codes[key], shapes[key], FIRST_COPY) for key in wanted}
            return dict.fromkeys(clients, first), copy
        codes = {key: compress(wanted[key] - held[key], self.codec) for key in wanted}
        change = Form(with_tensors(payload, codes), Compressed(shapes=shapes, is_change=True))
        copy = {key: held[key] + expand(codes[key], shapes[key], self.codec) for key in wanted}
        # The few who missed the last one get the copy whole, so that there is still only one.
        whole = Form(with_tensors(payload, copy), Compressed(shapes={}, is_change=False))
        return {name: change if name in holders else whole for name in clients}, copy

    def stored(self) -> Bundle:
        """Return the copies as a part of a checkpoint."""
        tensors = {f"{_GROUP}{number}": held for number, (held, _) in enumerate(self.copies)}
        return Bundle(tensors, {"holders": [versions for _, versions in self.copies]})

    def restore(self, checkpoint: Bundle) -> None:
        """Take the copies out of a checkpoint."""
        self.copies = [
            (checkpoint.tensors.pop(f"{_GROUP}{number}"), versions)
            for number, versions in enumerate(checkpoint.values["holders"])
        ]


def expanded(reply: Bundle, example: Groups, sent: Groups, codec: Codec) -> Bundle:
    """Return a client's terms with its updates whole again. Raises `MalformedMessage`."""
    updates = {}
    for key, like in compressible_updates(example, sent).items():
        group, _, name = key.partition("/")
        if (data := reply.tensors.get(group, {}).get(name)) is not None:
            try:
                updates[key] = expand(data, like.shape, codec)
            except ValueError as error:
                raise MalformedMessage(f"{error}, in {key}") from error
    return with_tensors(reply, updates)
