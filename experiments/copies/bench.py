"""python -m experiments.copies.bench PHOTOGRAPHS DISTINCT_SET...

Recall on copies of the photographs, and the images that are joined in sets that should have none.
"""

import contextlib
import io
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from PIL import Image, ImageOps

import eld_jax
from eld_jax.decode.pictures import decode
from eld_jax.sources.images import open_images
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.skipped import Skipped
from eld_jax.stats.copies.search import count_clusters, joined
from experiments.common import table
from experiments.copies.pictures import COPIES, CROPS, SIMPLE, on_a_card

# Groups of file names. They may overlap.
Tool = Callable[[Path], Iterable[Iterable[str]]]

_GENERATED = ("fractal", "spectrum", "dead-leaves", "stylegan")
_CONTENT = "`--content`"


def ours(encoder: str | None = None) -> Tool:
    def groups(folder: Path) -> Iterator[list[str]]:
        found = eld_jax.find_duplicates(folder, encoder=encoder, progress=False)
        return ([member.id for member in cluster] for cluster in found.clusters)

    return groups


def imagededup(folder: Path) -> Iterator[list[str]]:
    from imagededup.methods import PHash

    found = PHash(verbose=False).find_duplicates(image_dir=str(folder))
    return ([name, *others] for name, others in found.items())


def cleanvision(folder: Path) -> Iterator[list[str]]:
    from cleanvision import Imagelab

    kinds: dict[str, dict] = {"near_duplicates": {}, "exact_duplicates": {}}
    (lab := Imagelab(data_path=str(folder), verbose=False)).find_issues(kinds, verbose=False)
    return ([Path(each).name for each in group] for k in kinds for group in lab.info[k]["sets"])


class Bench:
    def __init__(self, tools: dict[str, Tool]):
        self.tools, self.seconds = tools, defaultdict[str, list[float]](list)

    def labels(self, folder: Path, name: str) -> np.ndarray:
        """Files are named by their numbers. Groups that overlap are one, for every tool."""
        start = time.perf_counter()
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            groups = [
                [int(Path(each).stem) for each in group] for group in self.tools[name](folder)
            ]
        self.seconds[name].append(time.perf_counter() - start)
        pairs = np.array([(group[0], each) for group in groups for each in group], int)
        return joined(np.arange(len([*folder.iterdir()])), pairs.reshape(-1, 2).T)

    def recall(self, paths: list[Path], seed: int) -> str:
        rng, rows, n = np.random.default_rng(seed), [], len(paths)
        for kind, change in {**COPIES, **CROPS}.items():
            with tempfile.TemporaryDirectory() as folder:
                for row, path in enumerate(paths):
                    shutil.copy(path, f"{folder}/{row}.jpg")
                    copy = change(Image.open(path).convert("RGB"), rng)
                    copy.save(f"{folder}/{n + row}.jpg", quality=90)
                cells = [kind]
                for name in self.tools:
                    is_run = name != _CONTENT or kind in CROPS
                    labels = self.labels(Path(folder), name) if is_run else None
                    cells.append(
                        "-" if labels is None else f"{np.mean(labels[:n] == labels[n:]):.1%}"
                    )
                rows.append(cells)
        times = (f"{np.median(self.seconds[name]):.1f} s" for name in self.tools)
        return table(["Found", *self.tools], [*rows, [f"Time for {2 * n:,} files", *times]])

    def joined_images(self, sets: dict[str, Iterable[Image.Image]]) -> str:
        rows = []
        for name, pictures in sets.items():
            with tempfile.TemporaryDirectory() as folder:
                for row, picture in enumerate(pictures):
                    picture.save(f"{folder}/{row}.png", compress_level=1)
                found = [self.labels(Path(folder), tool) for tool in self.tools]
            counts = len(found[0]), *(len(each) - count_clusters(each) for each in found)
            rows.append([name, *(f"{count:,}" for count in counts)])
        return table(["Taken for a copy", "Images", *self.tools], rows)


def _pictures(path: Path) -> Iterator[Image.Image]:
    source = open_images(path, options := ReadOptions())
    samples = (each for each in source.samples() if not isinstance(each, Skipped))
    return (decode(each.content, options.pixels).image for each in samples)


def _letterboxed(picture: Image.Image) -> Image.Image:
    return ImageOps.pad(picture.convert("RGB"), (256, 256))


def made_up(n: int, seed: int) -> dict[str, Iterable[Image.Image]]:
    rng = np.random.default_rng(seed)
    generated = {
        f"`{k}`": map(Image.fromarray, eld_jax.generate(k, n, seed=seed)) for k in _GENERATED
    }
    return {**generated, **{name: map(draw, [rng] * n) for name, draw in SIMPLE.items()}}


def main(
    photographs: Annotated[Path, typer.Argument(help="A folder of JPEGs, all distinct.")],
    distinct: Annotated[list[Path] | None, typer.Argument(help="Sets with no copies.")] = None,
    n: int = 1000,
    seed: int = 2,
    encoder: str = "facebook/dinov2-small",
) -> None:
    peers = {"imagededup": imagededup, "cleanvision": cleanvision}
    tools = {"`eld duplicates`": ours(), _CONTENT: ours(encoder)}
    bench = Bench(tools | {name: tool for name, tool in peers.items() if find_spec(name)})
    paths = sorted(p for p in photographs.iterdir() if p.suffix.lower() in (".jpg", ".jpeg"))
    print(bench.recall(paths[:n], seed), end="\n\n", flush=True)
    given = {path.name: _pictures(path) for path in (photographs, *(distinct or ()))}
    framed = {
        "The photographs on one card": on_a_card,
        "The photographs, letterboxed": _letterboxed,
    }
    given |= {name: map(each, map(Image.open, paths[:n])) for name, each in framed.items()}
    print(bench.joined_images({**given, **made_up(n, seed)}))


if __name__ == "__main__":
    typer.run(main)
