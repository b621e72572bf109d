"""Every public Python call, on an input of a given size.

This file is run as a program under each version, so it uses public names alone.
"""

import itertools
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import eld_jax as ej


def calls(
    images: str, count: int, rows: int, resnet: str, flow: str, scratch: Path
) -> dict[str, Callable[[], Any]]:
    """`images` has `count` of them, and vectors have `rows` values."""
    rng, numbers = np.random.default_rng(0), itertools.count()
    x, y = (np.float32(rng.normal(-9000, 3000, size)) for size in (rows, 2500))
    real: dict[str, Any] = {"reference": y}
    sources = {str(i): part + 900 * i for i, part in enumerate(np.array_split(x, 4))}
    features, others = rng.standard_normal((2, max(count, 64), 512), np.float32)
    hashes = rng.integers(2**32, size=(rows, 4), dtype=np.uint32)
    floats = np.float32(rng.random((min(count, 64), 64, 64, 1)))
    pixels = rng.integers(256, size=(count, 64, 64, 1), dtype=np.uint8)
    scorer, sampler = ej.load_scorer(), ej.load_scorer(flow)
    selection = ej.select_images(images, count // 2)
    gradient = jax.jit(jax.grad(lambda floats: scorer.energy_fn(floats).sum()))

    def fresh(suffix: str = "") -> Path:
        return scratch / f"{next(numbers)}{suffix}"

    def drawn(plot: Callable[..., None], energies: Any) -> None:
        plot((figure := Figure()).subplots(), energies, **real)
        figure.savefig(fresh(".png"))

    def current() -> dict[str, Callable[[], Any]]:
        """Those that the last release lacks."""
        results, metric = ej.compare(sources, **real), ej.PeldMetric(scorer)
        of_features: tuple[Any, ...] = (
            ej.content_metrics,
            ej.kd,
            ej.prdc,
            ej.authenticity,
            ej.memorised,
        )
        of_views = jax.jit(jax.grad(lambda floats: sum(scorer.views_fn(floats).values()).sum()))  # type: ignore[union-attr]
        return {
            "find_duplicates": lambda: ej.find_duplicates(images),
            "compare, with content": lambda: ej.compare(images, reference=images, encoder=resnet),
            **{each.__name__: partial(each, features, reference=others) for each in of_features},
            "vendi": lambda: ej.vendi(features),
            "inspect_source": lambda: ej.inspect_source(images),
            "Scorer.views_fn, its gradient": lambda: of_views(floats),
            "PeldMetric.update": lambda: metric.update(pixels),
            "PeldMetric.compute": metric.compute,
            "contrast": lambda: ej.contrast(*results[:2]),
            "trend": lambda: ej.trend(results),
        }

    statistics: tuple[Any, ...] = ej.peld, ej.eld, ej.percentile_ranks, ej.shift, ej.spread_ratio
    statistics += ej.band_mass, ej.peld_interval, ej.summarise
    plots = ej.plot_histogram, ej.plot_cdf, ej.plot_percentiles
    return {
        **{each.__name__: lambda each=each: each(x, **real) for each in statistics},  # type: ignore[misc]
        "peld_floor": lambda: ej.peld_floor(rows, **real),
        "count_duplicates": lambda: ej.count_duplicates(hashes),
        "select": lambda: ej.select(x, rows // 10, **real),
        "mix": lambda: ej.mix(list(sources.values()), **real),
        "fid": lambda: ej.fid(features, reference=others),
        "load_scorer": ej.load_scorer,
        "Scorer": lambda: scorer(pixels),
        "Scorer.energy_fn, its gradient": lambda: gradient(floats),
        "Scorer.preprocess": lambda: scorer.preprocess(floats.repeat(2, axis=1)),
        **(current() if hasattr(ej, "PeldMetric") else {}),
        "score": lambda: ej.score(images, scorer),
        "score_to_table": lambda: ej.score_to_table(images, fresh(), scorer),
        "read_images": lambda: sum(1 for _ in ej.read_images(images)),
        "compare": lambda: ej.compare(images, scorer=scorer),
        "cover": lambda: ej.cover(np.c_[x], rows // 10, reference=np.c_[real["reference"]]),
        "select_images": lambda: ej.select_images(sources, rows // 10, **real),
        "mix_sources": lambda: ej.mix_sources(sources, **real),
        "write_manifest": lambda: ej.write_manifest(selection.manifest(), fresh(".csv")),
        "export_selection": lambda: ej.export_selection(selection, fresh()),
        "write_report": lambda: ej.write_report(selection, fresh(".html")),
        "export_scorer": lambda: ej.export_scorer(scorer, fresh()),
        "extract_features": lambda: ej.extract_features(images, resnet),
        "classify_features": lambda: ej.classify_features(features, resnet),
        "feature_diagnostics": lambda: ej.feature_diagnostics(features, reference=others),
        "generate": lambda: ej.generate("dead-leaves", count),
        "sample": lambda: ej.sample(sampler, count // 10, steps=10),
        **{each.__name__: lambda each=each: drawn(each, x) for each in plots},  # type: ignore[misc]
        "plot_atlas": lambda: drawn(ej.plot_atlas, sources),
    }


def main(images: str, count: str, rows: str, resnet: str, flow: str, scratch: str) -> None:
    """Prints the seconds of each call's first use, and of its second."""

    def seconds(call: Callable[[], Any]) -> float:
        start = time.perf_counter()
        jax.block_until_ready(call())
        return time.perf_counter() - start

    Path(scratch).mkdir(parents=True)
    named = calls(images, int(count), int(rows), resnet, flow, Path(scratch))
    print(json.dumps({name: [seconds(call), seconds(call)] for name, call in named.items()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
