"""A client's half of compression: its copy of the model, and what its updates have left out."""

import numpy as np

from sarto_core.bundle import Bundle
from sarto_core.compression import FIRST_COPY, compressible, compressible_updates, with_tensors
from sarto_core.compression.codecs import Codec, compress, expand
from sarto_core.protocol.messages import Compressed

_COPY, _LEFT_OUT = "compression copy", "compression error"


class Compressor:
    """For one message. It takes its groups out of the client's state, so that no solver sees them."""

    def __init__(
        self, codec: Codec, compressed: Compressed, payload: Bundle, state: Bundle
    ) -> None:
        self._codec, self._left_out = codec, state.tensors.pop(_LEFT_OUT, {})
        held, arrays = state.tensors.pop(_COPY, {}), {}
        for key, shape in compressed.shapes.items():
            group, _, name = key.partition("/")
            data = payload.tensors[group][name]
            if compressed.is_change:
                arrays[key] = held[key] + expand(data, shape, codec)
            else:
                arrays[key] = expand(data, shape, FIRST_COPY)
        self.sent = with_tensors(payload, arrays)
        """The payload that the server meant, as far as this client can know it."""

    def received(self) -> Bundle:
        """Return the payload as torch tensors that a solver may change."""
        import torch

        groups = {
            group: {name: torch.as_tensor(tensor).clone() for name, tensor in tensors.items()}
            for group, tensors in self.sent.tensors.items()
        }
        return Bundle(groups, self.sent.values)

    def compressed(self, terms: Bundle, state: Bundle) -> Bundle:
        """Return the terms as they travel, and put in `state` what the next message needs."""
        codes, left_out = {}, dict(self._left_out)
        for key, update in compressible_updates(terms.tensors, self.sent.tensors).items():
            if key in left_out and left_out[key].shape == update.shape:
                update = update + left_out[key]
            codes[key] = compress(update, self._codec)
            with np.errstate(invalid="ignore"):
                left_out[key] = update - expand(codes[key], update.shape, self._codec)
        state.tensors |= {_COPY: compressible(self.sent.tensors), _LEFT_OUT: left_out}
        return with_tensors(terms, codes)
