"""The stream of training batches. Each follows from the seed and its step alone."""

from typing import NamedTuple

import grain
import numpy as np
from jaxtyping import Float32, Int32, UInt8

from train_scorer.config import TrainConfig
from train_scorer.data.pixel_cache import ImageSet

_READ_AHEAD = grain.ReadOptions(num_threads=4, prefetch_buffer_size=8)


class Batch(NamedTuple):
    """One host's share of a batch of `size`. A place of `size` or more marks padding."""

    crops: UInt8[np.ndarray, "n h w c"]
    places: Int32[np.ndarray, " n"]
    size: int
    targets: Float32[np.ndarray, " n"] | None = None


def stream_batches(
    images: ImageSet, config: TrainConfig, first_step: int, host: int = 0, hosts: int = 1
) -> grain.DatasetIterator[Batch]:
    """Every epoch is shuffled anew. Hosts get equal shares, and read no other's images."""
    order = grain.MapDataset.range(len(images)).shuffle(seed=config.seed).repeat()

    def make_batch(step: int) -> Batch:
        size, height, width = config.batch_at(step)
        places = np.arange(-(-size // hosts), dtype=np.int32) * hosts + host
        own = places % size
        chosen = np.array([order[step * config.batch_size + i] for i in own.tolist()])
        pixels = images.read(chosen)

        rng = np.random.default_rng([config.seed, step])
        tops = rng.integers(config.height - height + 1, size=size)[own]
        lefts = rng.integers(config.width - width + 1, size=size)[own]
        mirrored = (rng.random(size) < 0.5)[own] & config.flip
        crops = [
            image[top : top + height, left : left + width][:, :: -1 if mirror else 1]
            for image, top, left, mirror in zip(pixels, tops, lefts, mirrored, strict=True)
        ]
        return Batch(np.stack(crops), places, size, images.targets_at(chosen))

    steps = grain.MapDataset.range(first_step, config.steps)
    return iter(steps.map(make_batch).to_iter_dataset(_READ_AHEAD))
