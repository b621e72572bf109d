"""The speeds that we promise, each as a ratio to the last release or to a peer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import eld_jax
from experiments.benchmarks import timing
from experiments.benchmarks.inputs import CONTAINERS, Inputs
from experiments.benchmarks.processes import ELD, Cost, Version
from experiments.benchmarks.readers import OURS, READERS

NOT_MEASURED = "Not measured"
Pair = tuple[Cost | None, Cost | None]

_PILLOW_LOOP = """
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from PIL import Image

def thumbnail(path):
    with Image.open(path) as picture:
        return picture.resize((64, 64), Image.Resampling.BOX).convert("L").tobytes()

with ThreadPoolExecutor(2) as pool:
    list(pool.map(thumbnail, Path(sys.argv[1]).rglob("*.jpg")))
"""
CLEANVISION = """
import sys
from cleanvision import Imagelab
Imagelab(data_path=sys.argv[1], verbose=False).find_issues(verbose=False)
"""
# A measure on a device that costs nothing: its pixels still come to the main process.
_MAIN_PROCESS = """
import sys, time, numpy, eld_jax
from eld_jax.measures.compiled import Compiled
shapes = {"energy": (), "coarse": (7,)}
Compiled.start = lambda c, x: lambda: {c._name: numpy.zeros((len(x), *shapes[c._name]), "f4")}
scorer = eld_jax.load_scorer(batch_size=4096)
eld_jax.compare(numpy.zeros((1, 64, 64, 3)), scorer=scorer)  # So that imports are not counted.
start = time.process_time()
count = eld_jax.score_to_table(*sys.argv[1:], scorer).scored
print(1e6 * (time.process_time() - start) / count)
"""
# Worker processes start at some size, and their fixed cost would pass for growth.
_ON_THREADS = f"import eld_jax.pipeline.workers as w; w.IMAGES_BEFORE_PROCESSES = 10**9; {ELD}"


@dataclass(frozen=True)
class Targets:
    """
    Attributes:
        scale: Multiplies every size.
        release_share: The release scores this share of a large set. Its time on the whole is
            extrapolated from that and from a tiny set.
    """

    inputs: Inputs
    ours: Version
    release: Version | None
    scale: float
    release_share: float
    repeats: int

    def size(self, count: int) -> int:
        return max(20, round(count * self.scale))

    def in_turns(
        self, *jobs: Callable[[], Cost] | None, repeats: int | None = None
    ) -> list[Cost | None]:
        """The median run of each."""
        rounds = [[job() if job else None for job in jobs] for _ in range(repeats or self.repeats)]
        return [sorted(own)[len(own) // 2] if own[0] else None for own in zip(*rounds, strict=True)]  # type: ignore[type-var]

    def _on_both(self, job: Callable[[Version], Cost]) -> Pair:
        release = self.release
        ours, theirs = self.in_turns(partial(job, self.ours), release and partial(job, release))  # type: ignore[arg-type]
        return ours, theirs

    def _score(self, version: Version, source: Path) -> Cost:
        return version.eld("score", source, "-o", version.output)

    def scorer(self) -> None:
        fast, builtin = map(eld_jax.load_scorer, ("fast", "builtin"))
        few = self.size(512)
        images = np.random.default_rng(0).integers(256, size=(100 * few, 64, 64, 1), dtype=np.uint8)
        jobs = {"fast": lambda: fast(images), "builtin": lambda: builtin(images[:few])}
        seconds = timing.median_seconds(jobs, self.repeats)
        ours, theirs = len(images) / seconds["fast"], few / seconds["builtin"]
        figures = f"{ours:,.0f} and {theirs:,.0f} images/s"
        timing.row("`fast` alone, against `builtin`", figures, f"{ours / theirs:.0f}x", "100x")

    def containers(self) -> None:
        count = self.size(200_000)
        for kind in CONTAINERS:
            source = self.inputs.small_images(kind, count)
            (ours,) = self.in_turns(partial(self._score, self.ours, source))
            title = f"`eld score`, {count:,} images of 64x64 ({kind}), against the release"
            ratio_row(title, ours, self._release_on(kind, count), "25x" if kind == "npy" else "12x")

    def _release_on(self, kind: str, count: int) -> Cost | None:
        if self.release is None:
            return None
        part, tiny = round(count * self.release_share), 1
        cost = self._score(self.release, self.inputs.small_images(kind, part))
        start = self._score(self.release, self.inputs.small_images(kind, tiny)).seconds
        return cost._replace(
            seconds=start + (cost.seconds - start) * (count - tiny) / (part - tiny)
        )

    def jpegs(self) -> None:
        for kind, count, name, target in (
            ("original", 10_000, "photographs", "1x"),
            ("small", 10_000, "JPEGs of about 300x200", "0.7x"),
            ("camera", 300, "JPEGs of 12 megapixels", "3x"),
        ):
            folder = self.inputs.jpegs(kind, self.size(count))
            ours, loop = self.in_turns(
                partial(self._score, self.ours, folder),
                partial(self.ours.python, _PILLOW_LOOP, folder),
            )
            title = f"`eld score`, {self.size(count):,} {name}"
            ratio_row(f"{title}, against a Pillow loop", ours, loop, target)
            if kind == "original":
                audit = self.ours.python(CLEANVISION, folder) if find_spec("cleanvision") else None
                ratio_row(f"{title}, against cleanvision", ours, audit, "6x")

    def small_sets(self) -> None:
        images = self.inputs.jpegs("original", self.size(100))
        for version in filter(None, (self.ours, self.release)):
            version.eld("score", images, "-o", version.scratch / "small-table")
        for name, candidate in (("images", images), ("rows", Path("small-table"))):
            for run, target in (("first", "2x"), ("second", "3x")):

                def compare(version: Version, run: str = run, candidate: Path = candidate) -> Cost:
                    if run == "first":
                        version.forget_compiled_code()
                    return version.eld("compare", candidate)

                title = f"`eld compare`, {self.size(100)} {name}, {run} run, against the release"
                ratio_row(title, *self._on_both(compare), target)

    def large_tables(self) -> None:
        count, pool = self.size(10_000_000), self.size(2_000_000)

        def on_table(rows: int, pairs: tuple[int, int], command: str, *options: object) -> Pair:
            """Our table has the views, and the release's has only the same energies."""
            ours, theirs = (self.inputs.table(rows, pairs, with_views=has) for has in (True, False))

            def job(version: Version) -> Cost:
                written = "-o", f"{version.output}.parquet", "--method", "quantile"
                output = written if command == "select" else ()
                return version.eld(
                    command, ours if version is self.ours else theirs, *output, *options
                )

            return self._on_both(job)

        costs = on_table(count, (1, 1), "compare")
        ratio_row(f"`eld compare`, {count:,} rows, against the release", *costs, "2.5x, 1,500 MB")
        title = f"`eld select --method quantile`, {count // 10:,} of them, against the release"
        ratio_row(title, *on_table(count, (1, 1), "select", "-n", count // 10), "2.5x, 1,500 MB")
        limits = "--by", "shard", "--cap", "2.5%", "--quota", "equal"
        costs = on_table(pool, (50, 100), "select", "-n", pool // 10, *limits)
        ratio_row(
            f"Quotas over 5,000 pairs in a pool of {pool:,}, against the release", *costs, "5x"
        )

    def main_process(self) -> None:
        for kind in CONTAINERS:
            source = self.inputs.small_images(kind, self.size(200_000))
            spent = float(self.ours.python(_MAIN_PROCESS, source, self.ours.output).output)
            title = f"The main process's CPU time for an image ({kind})"
            timing.row(title, "", f"{spent:.1f} µs", "5 µs" if kind == "npy" else "20 µs")

    def readers(self) -> None:
        for kind, reader in READERS.items():
            count = self.size(reader.size)
            source, tenth = (reader.source(self.inputs, kind, n) for n in (count, count // 10))
            runs = self.in_turns(
                *(partial(self._timed, each, source, count) for each in (OURS, reader.plain_loop))
            )
            ours, theirs = (run.seconds for run in runs if run)
            small, large = (
                self.ours.python(_ON_THREADS, "score", each, "-o", self.ours.output).megabytes
                for each in (tenth, source)
            )
            timing.row(
                f"Reading {count:,} images ({kind}), against {reader.library}",
                f"{ours:.1f} and {theirs:.1f} s; {small:,.0f} MB for a tenth, then {large:,.0f} MB",
                f"{theirs / ours:.2g}x",
                "0.5x",
            )

    def _timed(self, program: str, source: Path, count: int) -> Cost:
        """By the program's own clock."""
        found, seconds = (cost := self.ours.python(program, source)).output.split()
        if abs(int(found) - count) > 3:
            raise RuntimeError(f"{source} gave {found} images, not {count}")
        return cost._replace(seconds=float(seconds))


SECTIONS = (
    "scorer",
    "containers",
    "jpegs",
    "small_sets",
    "large_tables",
    "main_process",
    "readers",
)


def ratio_row(title: str, ours: Cost | None, theirs: Cost | None, target: str) -> None:
    assert ours is not None
    figures = f"{ours.seconds:.1f}" + (f" and {theirs.seconds:.1f} s" if theirs else " s")
    ratio = f"{theirs.seconds / ours.seconds:.3g}x" if theirs else NOT_MEASURED
    timing.row(title, f"{figures}; {ours.megabytes:,.0f} MB", ratio, target)
