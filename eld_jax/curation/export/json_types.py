"""Make the samples' JSON files fit one schema.

Hugging Face's `datasets` takes the types in a WebDataset from its first five samples. It fails on a
later value of another type, and drops a key that it has not seen.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

# The keys that lead to a value, with None for the items of a list.
Keys = tuple[str | None, ...]
# Those, and the name of the value's type.
Typed = tuple[Keys, str]

LEADERS, _MAX_DEPTH = 5, 32
_NULL = type(None).__name__
_NUMBERS = {"int", "float"}


def loaded(content: bytes) -> tuple[Any, bool]:
    """The value, and whether the file was sound. If not, its text is kept under a key."""
    try:
        return json.loads(content), True
    except (ValueError, RecursionError):
        return {"unparsed": content.decode(errors="backslashreplace")}, False


def note_types(value: Any, place: int, firsts: dict[Typed, int], keys: Keys = ()) -> None:
    """`firsts` has the least place at which each type has been seen."""
    kind = type(value)
    if firsts.setdefault(typed := (keys, kind.__name__), place) > place:
        firsts[typed] = place
    if kind is dict and len(keys) < _MAX_DEPTH:
        for key, inner in value.items():
            note_types(inner, place, firsts, (*keys, key))
    elif kind is list and len(keys) < _MAX_DEPTH:
        one_of_each = dict(zip(map(type, value), value, strict=True))
        is_nested = dict in one_of_each or list in one_of_each
        for inner in value if is_nested else one_of_each.values():
            note_types(inner, place, firsts, (*keys, None))


class JsonTypes:
    def __init__(self, firsts: Mapping[Typed, int], *, some_lack_it: bool):
        self._firsts = firsts
        kinds: defaultdict[Keys, set[str]] = defaultdict(set)
        for keys, kind in [*firsts, *[((), "dict")] * some_lack_it]:
            kinds[keys].update({kind} - {_NULL})
        self._mixed = {keys: own for keys, own in kinds.items() if len(own) > 1}

    def leaders(self) -> list[int]:
        """The places of the samples that should come first, as they show the most types."""
        shown: Counter[int] = Counter()
        for (keys, kind), place in self._firsts.items():
            if kind != _NULL:  # A key that was only seen empty fails the load, so counts for more.
                may_be_empty = (keys, _NULL) in self._firsts or None in keys
                shown[place] += len(self._firsts) if may_be_empty else 1
        return sorted(shown, key=lambda place: (-shown[place], place))[:LEADERS]

    def fitted(self, content: bytes) -> bytes:
        """The same bytes, unless it is broken, or another sample has a key with another type."""
        value, is_sound = loaded(content)
        if () in self._mixed and not isinstance(value, dict):
            return json.dumps({"value": json.dumps(value)}).encode()
        if is_sound and not self._mixed:
            return content
        text = json.dumps(self._fitted(value, ()))
        return content if is_sound and text == json.dumps(value) else text.encode()

    def _fitted(self, value: Any, keys: Keys) -> Any:
        if keys and value is not None and (kinds := self._mixed.get(keys)):
            if kinds == _NUMBERS:
                return float(value) if abs(value) < 2**53 else value
            return value if isinstance(value, str) else json.dumps(value)
        if isinstance(value, dict) and len(keys) < _MAX_DEPTH:
            return {key: self._fitted(inner, (*keys, key)) for key, inner in value.items()}
        if isinstance(value, list) and len(keys) < _MAX_DEPTH:
            return [self._fitted(inner, (*keys, None)) for inner in value]
        return value
