"""What the verdict catches and what it lets pass, beside pELD alone, FID and cleanvision.

python -m experiments.verdict.bench PHOTOGRAPHS REFERENCE

REFERENCE holds the packaged reference's images as they were published, and PHOTOGRAPHS 1,000 others
of the same kind. Every fourth of those was used to design the views, and is left out. It needs the
`benchmark` and `features` extras, and an idle machine for its times.
"""

import contextlib
import io
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import typer
from PIL import Image
from scipy import stats

import eld_jax
from eld_jax.analysis.comparison import summarise_set
from eld_jax.stats.features import metrics
from eld_jax.table.views import WHOLE
from experiments.common import table
from experiments.does_it_help import matched_noise
from experiments.verdict import fooling
from experiments.verdict.processing import HARMLESS, KNOWN_DAMAGE, OTHER_DAMAGE, Process

# Whether the images in these rows of a folder are flagged, as a word. An empty one is a pass.
Test = Callable[[np.ndarray], str]
Tool = Callable[[Path], Test]

_SPLITS = 100


def verdict(folder: Path) -> Test:
    (whole,) = eld_jax.compare(folder, progress=False)

    def test(rows: np.ndarray) -> str:
        row = summarise_set(whole.scored._replace(candidate=whole.scored.candidate.take(rows)), 0)
        return (
            ""
            if row.regime == "matched"
            else f"{row.worst_view} {row.views[row.worst_view or WHOLE].peld:.2f}"
        )

    return test


def peld_alone(folder: Path) -> Test:
    scorer = eld_jax.load_scorer()
    energies = eld_jax.score(folder, scorer, progress=False)

    def test(rows: np.ndarray) -> str:
        summary = eld_jax.summarise(energies[rows], scorer=scorer)
        return f"{summary.peld:.2f}" if summary.peld > summary.peld_floor else ""

    return test


def fid(reference: Path, n: int, resnet: str) -> Tool:
    """Its threshold is what `n` images of the reference give against the rest, 19 times in 20."""

    def distance(*sets: np.ndarray) -> float:
        x, y = metrics.common_space([*sets])
        return float(eld_jax.fid(x, reference=y))

    real, rng = (
        eld_jax.extract_features(reference, resnet, progress=False),
        np.random.default_rng(0),
    )
    limit = np.quantile(
        [distance(*np.split(rng.permutation(real), [n])) for _ in range(_SPLITS)], 0.95
    )

    def tool(folder: Path) -> Test:
        features = eld_jax.extract_features(folder, resnet, progress=False)

        def test(rows: np.ndarray) -> str:
            found = distance(features[rows], rng.permutation(real)[n:])
            return f"{found:.0f}" if found > limit else ""

        return test

    return tool


def cleanvision(reference: Path) -> Tool:
    """It flags images. A set is flagged if it has an issue more often than the reference does."""
    from cleanvision import Imagelab

    def issues(folder: Path) -> Any:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            (lab := Imagelab(data_path=str(folder), verbose=False)).find_issues(verbose=False)
        # The untouched photographs have more odd sizes than the reference, so every set would fail.
        return lab.issues.sort_index().filter(regex="^is_(?!odd_size)")

    real = issues(reference)

    def test(found: Any, rows: np.ndarray) -> str:
        def chance(name: str) -> float:
            counts = [
                [flags.sum(), (~flags).sum()] for flags in (found[name].iloc[rows], real[name])
            ]
            return stats.fisher_exact(counts, "greater").pvalue

        worst = min(real.columns, key=chance)
        is_flagged = chance(worst) < 0.05 / len(real.columns)
        return worst.removeprefix("is_").removesuffix("_issue") * int(is_flagged)

    return lambda folder: partial(test, issues(folder))


class Bench:
    def __init__(self, tools: dict[str, Tool]):
        self._tools = tools
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def run(self, pictures: Iterable[Image.Image], draws: list[np.ndarray]) -> list[list[str]]:
        """Each tool's result on each draw."""
        with tempfile.TemporaryDirectory() as folder:
            for number, picture in enumerate(pictures):
                picture.save(Path(folder, f"{number:05d}.png"), compress_level=0)
            results = []
            for name, tool in self._tools.items():
                start = time.perf_counter()
                results.append([*map(tool(Path(folder)), draws)])
                if len(draws) == 1:
                    self.seconds[name].append(time.perf_counter() - start)
        return results


def _processed(paths: list[Path], process: Process) -> Iterator[Image.Image]:
    rng = np.random.default_rng(0)
    for path in paths:
        with Image.open(path) as picture:
            yield process(picture.convert("RGB"), rng)


def _noises(n: int, steps: int) -> dict[str, np.ndarray]:
    guide = fooling.halves()[0]
    assert guide.reference is not None
    return {
        "White noise of matched amplitudes": matched_noise(guide, guide.reference, n, 64, 0),
        "`spectrum`, tuned on the whole image": fooling.images_of(
            fooling.tuned([WHOLE], steps, 0), n, 0
        ),
    }


def report(
    tools: dict[str, Tool], paths: list[Path], n: int, draws: int, steps: int
) -> Iterator[str]:
    bench, rng = Bench(tools), np.random.default_rng(0)
    chosen = [paths[row] for row in rng.permutation(len(paths))[:n]]
    noises = {name: map(Image.fromarray, each) for name, each in _noises(n, steps).items()}
    known, other = (
        {name: _processed(chosen, each) for name, each in kinds.items()}
        for kinds in (KNOWN_DAMAGE, OTHER_DAMAGE)
    )
    for title, sets in (("Known damage", {**noises, **known}), ("Other damage", other)):
        rows = {
            name: [own[0] for own in bench.run(each, [np.arange(n)])] for name, each in sets.items()
        }
        caught = (
            f"{sum(map(bool, own))} of {len(own)}" for own in zip(*rows.values(), strict=True)
        )
        cells = ([name, *(each or "-" for each in own)] for name, own in rows.items())
        yield table([title, *tools], [*cells, ["**Caught**", *caught]])
    samples = [rng.permutation(len(paths))[:n] for _ in range(draws)]
    harmless: dict[str, Process] = {"Untouched": lambda picture, _: picture, **HARMLESS}
    passes = (
        [name, *(own.count("") for own in bench.run(_processed(paths, each), samples))]
        for name, each in harmless.items()
    )
    yield table([f"Passes in {draws} draws", *tools], passes)
    times = (f"{np.median(bench.seconds[name]):.1f} s" for name in tools)
    yield table(["", *tools], [[f"Median time for {n} images", *times]])


def main(
    photographs: Path,
    reference: Path,
    n: int = 300,
    draws: int = 40,
    resnet: str = "timm/resnet18.a1_in1k",
) -> None:
    paths = sorted(
        path for path in photographs.iterdir() if path.suffix.lower() in (".jpg", ".jpeg")
    )
    tools = {
        "The verdict": verdict,
        "pELD alone": peld_alone,
        "FID": fid(reference, n, resnet),
        "cleanvision": cleanvision(reference),
    }
    for part in report(tools, [p for row, p in enumerate(paths) if row % 4], n, draws, steps=400):
        print(part, end="\n\n", flush=True)


if __name__ == "__main__":
    typer.run(main)
