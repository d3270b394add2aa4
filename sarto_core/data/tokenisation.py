"""From a text to tokens, by a hash or an alphabet, so that no list of words has to be agreed.

An export carries a copy of this file, so it imports nothing of sarto.
"""

import html
import re
import unicodedata
import zlib
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

_WORD = re.compile(r"[:;=]-?[()dp/]|\w+(?:'\w+)?|[^\w\s]")
_WITHOUT_SPACES = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")
"""Thai, Japanese and Chinese characters, each of which counts as a word among n-grams."""
_NORM = 5.0
"""Of a text's n-grams. A unit vector would count for little beside standardised columns."""
_PAIR_WEIGHT = 0.5


def hash_words(text: str, length: int, vocabulary: int) -> np.ndarray:
    """Return the first `length` words and signs, as numbers from 1. The rest of the row is 0."""
    words = _WORD.findall(_folded(text))[:length]
    tokens = np.zeros(length, dtype=np.int32)
    tokens[: len(words)] = [
        1 + zlib.crc32(word.encode(errors="replace")) % (vocabulary - 1) for word in words
    ]
    return tokens


def number_characters(text: str, length: int, alphabet: str) -> np.ndarray:
    """Return the last `length` characters as places in `alphabet`, from 1. Others count as its first."""
    tokens, ending = np.zeros(length, dtype=np.int32), text[-length:].replace("’", "'")
    tokens[: len(ending)] = [1 + max(0, alphabet.find(character)) for character in ending]
    return tokens


def hash_ngrams(text: str, size: int) -> np.ndarray:
    """Return a vector in which each word and pair of words adds to a hashed place, with a hashed sign."""
    words = _WORD.findall(_WITHOUT_SPACES.sub(r" \g<0> ", _folded(text)))
    vector = np.zeros(size, np.float32)
    for weight, ngrams in (1.0, words), (_PAIR_WEIGHT, map(" ".join, pairwise(words))):
        for ngram in dict.fromkeys(ngrams):
            sign, place = divmod(zlib.crc32(ngram.encode(errors="replace")), size)
            vector[place] += weight if sign % 2 else -weight
    return vector * (_NORM / max(float(np.linalg.norm(vector)), 1))


def token_numbers(tokenizer: Any, texts: Sequence[str], length: int) -> np.ndarray:
    """Return a pretrained tokenizer's numbers for each text, plus 1. The rest of a row is 0."""
    tokens = np.zeros((len(texts), length), np.float32)
    for row, encoded in zip(tokens, tokenizer.encode_batch(list(texts)), strict=True):
        row[: len(encoded.ids)] = np.add(encoded.ids, 1)
    return tokens


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", html.unescape(text)).casefold().replace("’", "'")
