"""A label as text and as a number, which mean the same in every shard."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

from eld_jax.curation.export.records import Record
from eld_jax.sources.sidecars import NO_CLASS

_NUMBER = re.compile(r"-?[0-9]{1,18}")
# Readers hold a name for every number up to the largest.
_MOST_NAMES = 100_000

# A source, a label, and the number that the source gives to it.
Claim = tuple[int, str | None, int | None]


def as_number(text: str | None) -> int | None:
    return int(text) if text and _NUMBER.fullmatch(text) else None


def claim_of(record: Record) -> Claim:
    return _claim(record.source, record.label, record.files.get("label"), record.files.get("cls"))


@lru_cache(maxsize=2**12)
def _claim(source: int, own: str | None, label: bytes | None, given: bytes | None) -> Claim:
    """A `.label` file comes first, and a `.cls` that is no number is a name."""
    name, text = (
        (each or b"").decode("utf-8-sig", "backslashreplace").strip() for each in (label, given)
    )
    number = as_number(text)
    name = name or (text if number is None else "") or own or ""
    return source, name or None, number


class Classes(NamedTuple):
    """
    Attributes:
        numbers: By label. None if the samples' own numbers say something other than their labels.
        needs_text: Whether the numbers alone would not give every sample's label back.
    """

    numbers: Mapping[str, int] | None
    has_labels: bool
    needs_text: bool

    @classmethod
    def of(cls, claims: set[Claim], of_pool: Iterable[Claim]) -> "Classes":
        """The pool's other labels are numbered too, so that two selections from it agree."""
        has_labels = any(label or number not in (None, NO_CLASS) for _, label, number in claims)
        stated = {claim for claim in claims if claim[1] and claim[2] is not None}
        if len(stated) > len({claim[:2] for claim in stated}):
            return cls(None, True, True)
        numbers = _numbered([*claims, *of_pool]) if has_labels else {}
        needs_text = any(not label or label != str(numbers[label]) for _, label, _ in claims)
        return cls(numbers, has_labels, has_labels and needs_text)

    def label_and_number(self, record: Record) -> tuple[str | None, int]:
        _, label, given = claim_of(record)
        if label is not None and self.numbers is not None:
            return label, self.numbers[label]
        number = as_number(label) if given is None else given
        return label, NO_CLASS if number is None else number

    @property
    def names(self) -> list[str] | None:
        """In the order of their numbers. A number that no label has is its own name."""
        by_number = {n: label for label, n in (self.numbers or {}).items() if n != NO_CLASS}
        if not by_number or min(by_number) < 0 or max(by_number) >= _MOST_NAMES:
            return None
        names = [by_number.get(number, str(number)) for number in range(max(by_number) + 1)]
        return names if len(set(names)) == len(names) else None


def _numbered(claims: list[Claim]) -> dict[str, int]:
    """A label keeps the number that it is or was given, unless another label has that one."""
    given: defaultdict[str, set[int]] = defaultdict(set)
    for _, label, number in claims:
        if label:
            given[label].update(() if number is None else (number,))
    wishes = {label: min(own) if own else as_number(label) for label, own in given.items()}
    numbers: dict[str, int] = {}
    taken = set()
    for label in sorted(wishes, key=lambda label: (label != str(wishes[label]), label)):
        if (wish := wishes[label]) is not None and wish not in taken:
            numbers[label] = wish
            taken.add(wish)
    # The rest follow in the order that torchvision's and Hugging Face's image folders give.
    rest = sorted(wishes.keys() - numbers)
    first = max([NO_CLASS, *taken]) + 1
    return numbers | {label: number for number, label in enumerate(rest, first)}
