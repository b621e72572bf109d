"""A few of each set's images, along its energies."""

import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from eld_jax.curation.pool import Pool
from eld_jax.decode.alphabet import to_text
from eld_jax.decode.media import TEXT
from eld_jax.decode.pictures import decode
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.errors import InputError
from eld_jax.report import html
from eld_jax.table.originals import Originals

log = logging.getLogger(__name__)

_COUNT = 12
_THUMBNAIL = Preprocessing(64, 64, 3)


class _Example(NamedTuple):
    id: str
    content: np.ndarray | str


def along_energy(pool: Pool, members: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """The rows at even quantiles of these members, from the lowest energy to the highest."""
    order = np.argsort(pool.energies[members], kind="stable")
    mass = np.arange(len(order)) + 1.0 if weights is None else np.cumsum(weights[order])
    places = mass.searchsorted(np.linspace(1e-4, 1 - 1e-4, _COUNT) * mass[-1])
    return members[order[np.unique(places)]]


def galleries(pool: Pool, shown: Sequence[np.ndarray]) -> list[str]:
    """One for each list of rows. Each source is read once for them all."""
    rows = np.unique(np.concatenate(shown))
    examples: dict[int, _Example] = {}
    for scored, wanted, places in pool.locate(rows):
        if not scored.has_images:
            continue
        try:
            originals = Originals(scored, wanted)
            for index, sample in originals.samples():
                content: np.ndarray | str
                if originals.preprocessing.medium is TEXT:
                    content = to_text(np.asarray(sample.content))
                else:
                    content = _THUMBNAIL(decode(sample.content, originals.pixel_options).image)
                examples[rows[places[index]]] = _Example(sample.id, content)
        except InputError as error:
            log.warning("the report lacks some thumbnails: %s", error)

    def gallery(rows: np.ndarray) -> str:
        found = [row for row in rows if row in examples]
        captions = [f"{pool.energies[row] * pool.sources[0].factor:.3g}" for row in found]
        contents = [examples[row].content for row in found]
        if not found or isinstance(contents[0], str):
            return html.facts(dict(zip(captions, contents, strict=True)))
        stacks = zip(captions, (np.asarray(each)[None] for each in contents), strict=True)
        return html.gallery(stacks, [examples[row].id for row in found])

    return [gallery(each) for each in shown]
