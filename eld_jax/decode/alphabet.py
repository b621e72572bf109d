"""text8's 27 characters, and how other text is brought to them."""

import re
import unicodedata

import numpy as np
from jaxtyping import UInt8

ALPHABET = " abcdefghijklmnopqrstuvwxyz"

_DIGITS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
_SPELT = str.maketrans({str(digit): f" {name} " for digit, name in enumerate(_DIGITS)})
_ACCENTS = re.compile("[\u0300-\u036f]")
_OTHERS = re.compile("[^a-z]+")
_TO_TOKENS = bytes.maketrans(ALPHABET.encode(), bytes(range(len(ALPHABET))))
_TO_TEXT = bytes.maketrans(bytes(range(len(ALPHABET))), ALPHABET.encode())


def fold(text: str) -> str:
    """Lower case without accents, and with digits spelt out."""
    return _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold().translate(_SPELT)


def to_tokens(folded: str) -> bytes:
    """Each run of other characters becomes one space."""
    return _OTHERS.sub(" ", folded).encode().translate(_TO_TOKENS)


def to_text(tokens: UInt8[np.ndarray, "..."]) -> str:
    return tokens.tobytes().translate(_TO_TEXT).decode()
