"""What could not be read, and when that is too much to trust the rest."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

from eld_jax.notices import notice

_LISTED = 20
_TOLERATED_SHARE = 0.01


class Skipped(NamedTuple):
    """An image, or the rest of a damaged shard. `is_marked` if its writer had no image for it."""

    id: str
    cause: str
    is_shard: bool = False
    is_marked: bool = False


def report_skipped(name: str, skipped: Sequence[Skipped], usable: int, shards: int) -> str | None:
    """List them in the log. Returns a message if over 1% of the images or shards failed."""
    if marked := sum(each.is_marked for each in skipped):
        notice(f"{name}: {marked} row(s) have no image, and are marked as failed", logging.INFO)
        skipped = [each for each in skipped if not each.is_marked]
    damaged = [each for each in skipped if each.is_shard]
    images = [each for each in skipped if not each.is_shard]
    for each in (damaged + images)[:_LISTED]:
        what = "the rest of " if each.is_shard else ""
        notice(f"{name}: skipped {what}{each.id}, which {each.cause}")
    if len(skipped) > _LISTED:
        notice(f"{name}: skipped {len(skipped) - _LISTED} more; eld score lists them all")
    if len(damaged) > _TOLERATED_SHARE * shards:
        return f"{name}: {len(damaged)} of {shards} shards are damaged, such as {damaged[0].id}"
    if len(images) > _TOLERATED_SHARE * (total := usable + len(images)):
        return f"{name}: {len(images)} of {total} images could not be read, which is over 1%"
    return None
