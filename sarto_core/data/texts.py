"""Turns a table's free text into inputs: hashed n-grams, a sentence encoder's vectors, or tokens."""

import hashlib
import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from sarto_core import hub
from sarto_core.config import Config
from sarto_core.config.tables import TextFeature
from sarto_core.data import cache
from sarto_core.data.inputs import TableInputs
from sarto_core.data.schema import Schema
from sarto_core.data.tokenisation import hash_ngrams, token_numbers
from sarto_core.errors import UserError

Keep = Callable[[Any, Callable[[], cache.Arrays]], cache.Arrays]
"""Gives what its second argument makes, from a cache if that has the first."""


def with_text_encoders(schema: Schema, config: Config) -> Schema:
    """Return `schema` with its texts encoded as `config` says: at a site, by its own copy of a model."""
    if not isinstance(inputs := schema.inputs, TableInputs):
        return schema
    texts = [name for name, feature in inputs.features.items() if feature.type == "text"]
    features, embed = dict(inputs.features), getattr(config.data, "embed", None)
    if config.model.name == "hf":
        if len(texts) != 1 or embed:
            raise UserError(
                "model=hf reads one column of text by itself. Name it in data.text, and leave "
                "data.embed out."
            )
        size, model = config.model.length, config.model.backbone
        features = {texts[0]: TextFeature(kind="tokens", size=size, model=model)}
    elif embed:
        if not texts:
            raise UserError("data.embed is for free text. Name the column in data.text.")
        checksum = hub.checksum(embed)
        size = _width_of(embed, checksum)
        hub.check_same(embed, checksum, inputs.texts[texts[0]].checksum)
        feature = TextFeature(kind="embedding", size=size, model=embed, checksum=checksum)
        features |= dict.fromkeys(texts, feature)
    elif texts:
        features |= dict.fromkeys(texts, TextFeature())
    else:
        return schema
    return schema.model_copy(update={"inputs": inputs.model_copy(update={"features": features})})


def encode_texts(
    texts: Sequence[str], feature: TextFeature, keep: Keep | None = None
) -> np.ndarray:
    """Return a row of inputs for each text."""
    if feature.model is None or not texts:
        return np.array([hash_ngrams(text, feature.size) for text in texts]).reshape(
            -1, feature.size
        )
    if feature.kind == "tokens":
        return token_numbers(hub.tokenizer_of(feature.model, feature.size), texts, feature.size)

    def embed() -> cache.Arrays:
        from sarto_core.models.sentence_encoder import embed_texts

        return {"vectors": embed_texts(str(feature.model), texts)}

    hub.check_same(feature.model, hub.checksum(feature.model), feature.checksum)
    key = feature.model, feature.checksum, hashlib.sha256(json.dumps(texts).encode()).hexdigest()
    return (keep(key, embed) if keep else embed())["vectors"]


@lru_cache(maxsize=2)
def _width_of(encoder: str, checksum: float) -> int:
    return hub.load("AutoConfig", encoder, weights=False).hidden_size
