"""From a text to tokens, by a hash or an alphabet, so that no list of words has to be agreed.

An export carries a copy of this file, so it imports nothing of sarto.
"""

import html
import re
import unicodedata
import zlib

import numpy as np

_WORD = re.compile(r"[:;=]-?[()dp/]|\w+(?:'\w+)?|[^\w\s]")


def hash_words(text: str, length: int, vocabulary: int) -> np.ndarray:
    """Return the first `length` words and signs, as numbers from 1. The rest of the row is 0."""
    folded = unicodedata.normalize("NFKC", html.unescape(text)).casefold().replace("’", "'")
    words = _WORD.findall(folded)[:length]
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
