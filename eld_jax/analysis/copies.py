"""Clusters of copies among scored sets: by their hashes, and by their embeddings for crops."""

from collections.abc import Sequence

import numpy as np

from eld_jax.stats.copies.crops import are_crops
from eld_jax.stats.copies.search import Labels, Pairs, cluster, exact_labels, joined
from eld_jax.stats.copies.signatures import Signatures, are_recoloured
from eld_jax.table.embeddings import Embedded
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.store import Rows

# An image is checked against this many of its likes, if their cosine is at least this.
_LIKES, _LEAST_COSINE = 4, 0.6


def exact_keys(sets: Sequence[ScoredSet]) -> list[np.ndarray | None]:
    """Equal for exact copies. Where one set does not know its images' colours, none are used."""
    has_colours = all(each.store.has_signatures for each in sets if each.origin)
    return [each.identities if has_colours else each.hashes for each in sets]


def exact_copies(sets: Sequence[ScoredSet]) -> Labels:
    """Of the sets end to end."""
    first, *others = keys = [each for each in exact_keys(sets) if each is not None]
    return exact_labels(np.concatenate(keys) if others else first)


def hash_clusters(sets: Sequence[ScoredSet], exact: Labels) -> Labels:
    if not all(each.store.has_signatures for each in sets):
        return exact
    if len(sets) == 1 and (own := sets[0].clusters(exact)) is not None:
        return own
    # Each kind is freed as it is joined, as together they may take gigabytes.
    kinds = [*zip(*(each.signatures or () for each in sets), strict=True)]
    return cluster(Signatures(*(np.concatenate(kinds.pop(0)) for _ in range(len(kinds)))), exact)


def all_copies(sets: Sequence[ScoredSet]) -> Labels:
    """Exact and near. A single table may have kept its own."""
    own = sets[0].clusters() if len(sets) == 1 else None
    return hash_clusters(sets, exact_copies(sets)) if own is None else own


def crop_pairs(own: Embedded, others: Embedded) -> Pairs:
    """Rows of each, of which one is a crop of the other. The two may be one set."""
    from eld_jax.stats.features.neighbours import most_alike

    if not (len(own.features) and len(others.features)):
        return np.empty((2, 0), int)
    likes = min(_LIKES + (own is others), len(others.features))
    cosines, places = most_alike(own.features, others.features, likes)
    is_alike = cosines >= _LEAST_COSINE
    pairs = np.stack([np.nonzero(is_alike)[0], places[is_alike]])
    if own is others:
        pairs = np.unique(np.sort(pairs[:, pairs[0] != pairs[1]], axis=0), axis=1)
    pairs = pairs[:, ~are_recoloured(own.colours[pairs[0]], others.colours[pairs[1]])]
    return pairs[:, are_crops(own.thumbnails, others.thumbnails, pairs)]


def with_crops(labels: Labels, firsts: Embedded) -> Labels:
    """`firsts` has one image of each cluster, so that copies cannot crowd out a crop."""
    return joined(labels, first_rows(labels)[crop_pairs(firsts, firsts)])


def first_rows(labels: Labels) -> Rows:
    return np.flatnonzero(labels == np.arange(len(labels)))
