"""A large table's clusters of copies, kept beside it so that no comparison has to search again."""

import logging
from contextlib import suppress

import numpy as np
import safetensors.numpy
import xxhash

from eld_jax.errors import Unreadable, reading
from eld_jax.files.locations import Location
from eld_jax.files.retrying import Missing
from eld_jax.files.writing import write_atomically
from eld_jax.stats.copies.search import Labels
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Store

log = logging.getLogger(__name__)

# A smaller table is searched in under a second.
KEPT_FROM = 250_000
_FILE = "_clusters.safetensors"
# A change to the search must raise this, so that what it found before is not used.
_SEARCH_VERSION = 1


def keep_clusters(table: Location, store: Store) -> None:
    if store.count < KEPT_FROM or kept_clusters(table, store) is not None:
        return
    if store.has_signatures:
        log.info("Looking for copies among the table's %s rows", f"{store.count:,}")
        labels = ScoredSet(str(table), store).clusters()
        assert labels is not None
        rows = np.flatnonzero(labels != np.arange(len(labels))).astype(labels.dtype)
        arrays = {"rows": rows, "labels": labels[rows], "digest": _digest(store)}
        write_atomically(table / _FILE, safetensors.numpy.save(arrays))


def kept_clusters(table: Location, store: Store) -> Labels | None:
    """None unless they are of these very rows."""
    with suppress(Unreadable, Missing), reading(table / _FILE):
        arrays = safetensors.numpy.load((table / _FILE).read_bytes())
        if np.array_equal(arrays["digest"], _digest(store)):
            labels = np.arange(store.count, dtype=np.int32)
            labels[arrays["rows"]] = arrays["labels"]
            return labels
    return None


def _digest(store: Store) -> np.ndarray:
    return np.array([xxhash.xxh3_64_intdigest(store.identities.data, _SEARCH_VERSION)], np.uint64)
