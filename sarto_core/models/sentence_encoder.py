"""A frozen sentence encoder, pooled as its sentence-transformers files say, and else by the mean."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn

from sarto_core import hub
from sarto_core.data.tokenisation import token_numbers
from sarto_core.errors import UserError
from sarto_core.models.hf import TokenReader

_NORM = 5.0
"""A unit vector's numbers would be too small beside standardised columns, which share their penalty."""
_MOST_TOKENS, _TEXTS_AT_ONCE = 512, 256


class SentenceEncoder(TokenReader):
    """From tokens to a vector of a fixed norm for each text."""

    def __init__(self, model: str) -> None:
        steps = [step.get("type", "") for step in hub.settings_of(model, "modules.json")]
        pooling = hub.settings_of(model, "1_Pooling/config.json")
        modes = [key for key, on in pooling.items() if key.startswith("pooling_mode_") and on]
        mode = pooling.get("pooling_mode") or "".join(modes).removeprefix("pooling_mode_") or "mean"
        if any("Dense" in step for step in steps) or not str(mode).startswith(("mean", "cls")):
            raise UserError(
                f"data.embed: {model} has steps beyond a mean or its first token. Choose another."
            )
        super().__init__(hub.load("AutoModel", model, dtype=torch.float32))
        self._takes_first = mode.startswith("cls")
        stated = hub.settings_of(model, "sentence_bert_config.json").get("max_seq_length")
        usual = stated or hub.settings_of(model, "tokenizer_config.json").get("model_max_length")
        self.length = min(usual or _MOST_TOKENS, _MOST_TOKENS)

    def read(self, ids: Tensor, mask: Tensor) -> Tensor:
        states = self.network(input_ids=ids, attention_mask=mask).last_hidden_state
        pooled = states[:, 0] if self._takes_first else (states * mask[..., None]).sum(dim=1)
        return _NORM * nn.functional.normalize(pooled, dim=1)


@lru_cache(maxsize=1)
def sentence_encoder(model: str) -> SentenceEncoder:
    """Return the one copy of an encoder that a process holds."""
    with torch.random.fork_rng(devices=[]):
        return SentenceEncoder(model).eval()


@torch.no_grad()
def embed_texts(model: str, texts: Sequence[str]) -> np.ndarray:
    """Return a vector for each text."""
    encoder = sentence_encoder(model)
    tokenizer, order = (
        hub.tokenizer_of(model, encoder.length),
        np.argsort([*map(len, texts)], kind="stable"),
    )
    parts = (
        token_numbers(tokenizer, [texts[n] for n in some], encoder.length)
        for some in np.split(order, range(_TEXTS_AT_ONCE, len(order), _TEXTS_AT_ONCE))
    )
    return np.concatenate([encoder(torch.from_numpy(part)).numpy() for part in parts])[
        order.argsort()
    ]
