"""What the views need of each image, kept from the one decode until the reference is scored."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow as pa
from jaxtyping import Float32, Int

from eld_jax.decode.preprocess import Preprocessing
from eld_jax.decode.views import Detail, Halved
from eld_jax.measures.base import Columns, Measure, with_gaps
from eld_jax.measures.pixels import pixels
from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.measures.scorers.views import can_have_views, named_views
from eld_jax.table.views import STORED, VIEWS

_FACTS = {"width": pa.int32(), "height": pa.int32(), "is_bordered": pa.bool_()}
# A picture that is too small has an empty detail.
SCHEMA = pa.schema({**_FACTS, "detail": pa.binary(), "half": pa.binary()})


def view_pixels(preprocessing: Preprocessing) -> list[Measure]:
    """Empty where no model could give the views."""
    height, width, channels = preprocessing.image_shape
    if not can_have_views(preprocessing):
        return []
    return [pixels(Detail(height, width, channels)), pixels(Halved(height, width))]


def view_batch(
    rows: pa.RecordBatch, flags: Columns, detail: Columns, half: Columns
) -> pa.RecordBatch:
    width, height = rows["width"].to_numpy(), rows["height"].to_numpy()
    fits = Detail(*detail["pixels"].shape[1:]).fits(width, height)
    details = [each.tobytes() * int(has) for each, has in zip(detail["pixels"], fits, strict=True)]
    halves = [each.tobytes() for each in half["pixels"]]
    return pa.record_batch([width, height, flags["is_bordered"], details, halves], schema=SCHEMA)


def reference_columns(
    path: Path, rows: Int[np.ndarray, " m"], energies: Float32[np.ndarray, " m"], scorer: Scorer
) -> dict[str, Float32[np.ndarray, " m"]]:
    """The sizes and the views of these rows, which are in order and have these energies."""
    parts, start = defaultdict(list), 0
    with pa.OSFile(bytes(path)) as stream:
        for batch in pa.ipc.open_stream(stream):
            first, last = rows.searchsorted([start, start + len(batch)])
            if first < last:
                own = batch.take(rows[first:last] - start)
                for name, values in _columns(own, energies[first:last], scorer).items():
                    parts[name].append(values)
            start += len(batch)
    return {name: np.concatenate(own, dtype=np.float32) for name, own in parts.items()}


def _columns(batch: pa.RecordBatch, energies: np.ndarray, scorer: Scorer) -> dict[str, np.ndarray]:
    results: list[np.ndarray] = []
    for name, measure in zip(("detail", "half"), scorer.view_measures, strict=True):
        stack = np.frombuffer(b"".join(batch[name].to_pylist()), np.uint8)
        results += measure.function.start(
            stack.reshape(-1, *measure.preparation.image_shape)
        )().values()
    facts = {name: batch[name].to_numpy(zero_copy_only=False) for name in _FACTS}
    detail = with_gaps(
        results[0], Detail(*scorer.image_shape).fits(facts["width"], facts["height"])
    )
    values = named_views(energies, detail, results[1], scorer.preprocessing.dimensions)
    return facts | {VIEWS[name].column: values[name] for name in STORED}
