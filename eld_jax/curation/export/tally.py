"""What the samples have among them, which decides the fields that each is given."""

import msgspec

from eld_jax.curation.export.json_types import Typed, loaded, note_types
from eld_jax.curation.export.labels import Claim, claim_of
from eld_jax.curation.export.records import Record


class Tally(msgspec.Struct):
    """It does not depend on the order in which the samples were met.

    Attributes:
        image_bytes: In all.
        suffixes: Of the images.
        files: How many samples have a file with each suffix.
        json_types: The first place of each.
    """

    image_bytes: int = 0
    suffixes: set[str] = set()
    files: dict[str, int] = {}
    claims: set[Claim] = set()
    json_types: dict[Typed, int] = {}

    def add(self, place: int, record: Record, *, with_json_types: bool) -> None:
        image = record.image
        self.image_bytes += len(image) if isinstance(image, bytes) else image.size
        self.suffixes.add(record.suffix)
        self.claims.add(claim_of(record))
        for suffix in record.files:
            self.files[suffix] = self.files.get(suffix, 0) + 1
        if with_json_types and "json" in record.files:
            note_types(loaded(record.files["json"])[0], place, self.json_types)

    def merge(self, other: "Tally") -> None:
        self.image_bytes += other.image_bytes
        self.suffixes |= other.suffixes
        self.claims |= other.claims
        for suffix, count in other.files.items():
            self.files[suffix] = self.files.get(suffix, 0) + count
        for typed, place in other.json_types.items():
            self.json_types[typed] = min(place, self.json_types.get(typed, place))
