"""The speeds that we promise for content and copies, and how closely we agree with the peers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import eld_jax
from eld_jax.measures.encoders import DEFAULT_ENCODER, Encoder
from eld_jax.measures.pixels import COLOUR, GRAY
from eld_jax.nn import hub
from eld_jax.nn.pretrained import load_pretrained
from eld_jax.nn.tensors import normalised
from eld_jax.stats.copies.signatures import hashes_and_edges
from eld_jax.table.embeddings import EMBEDDING
from experiments.benchmarks import timing
from experiments.benchmarks.inputs import random_signatures, write_table
from experiments.benchmarks.processes import Cost
from experiments.benchmarks.targets import CLEANVISION, NOT_MEASURED, Targets, ratio_row
from experiments.copies.pictures import COPIES

SECTIONS = ("encoder", "metrics", "duplicates", "clustering")

# Each of these prints its own time, without its imports, and what it found.
_OUR_METRICS = """
import json, sys, time, numpy
from eld_jax import content_metrics
x, y = map(numpy.load, sys.argv[1:])
start = time.perf_counter()
found = {name: float(v) for name, v in content_metrics(x, reference=y)._asdict().items()}
print(json.dumps([time.perf_counter() - start, found]))
"""
_DGM_EVAL = """
import json, sys, time, numpy
sys.path.append(sys.argv[1] + "/dgm_eval/metrics")
import authpct, fd, mmd, prdc, vendi
x, y = map(numpy.load, sys.argv[2:])
start = time.perf_counter()
found = prdc.compute_prdc(y, x, 5) | {"fd": fd.compute_FD_with_reps(y, x)}
subsets = mmd.compute_mmd(y, x)
found |= {"kd": subsets.mean(), "kd_error": subsets.std() / 10}
found["authenticity"] = authpct.compute_authpct(y, x) / 100
# Its command takes Vendi by class. Of one large set, it would take far longer than all the rest.
classes = numpy.arange(len(x)) // 2500
found["vendi"] = vendi.compute_per_class_vendi_scores(x, classes).mean()
print(json.dumps([time.perf_counter() - start, {k: float(v) for k, v in found.items()}]))
"""
_IMAGEDEDUP = """
import sys
from imagededup.methods import PHash
PHash(verbose=False).find_duplicates(image_dir=sys.argv[1])
"""
_CLEANVISION_COPIES = CLEANVISION.replace(
    "issues(", "issues({'near_duplicates': {}, 'exact_duplicates': {}}, "
)
# Each with its package, and the speed that we promise.
_PEERS = {
    "imagededup's pHash": (_IMAGEDEDUP, "imagededup", "3x"),
    "cleanvision's audit": (CLEANVISION, "cleanvision", "5x"),
    "cleanvision's checks for copies alone": (_CLEANVISION_COPIES, "cleanvision", "5x"),
}


def _by_its_clock(cost: Cost) -> Cost:
    seconds, found = json.loads(cost.output.splitlines()[-1])
    return cost._replace(seconds=seconds, output=json.dumps(found))


@dataclass(frozen=True)
class ContentTargets(Targets):
    """`dgm_eval` is a checkout of it."""

    encoders: tuple[str, ...] = (DEFAULT_ENCODER,)
    dgm_eval: Path | None = None

    def encoder(self) -> None:
        for name in self.encoders:
            measure = Encoder(name).measure
            images = np.array([*map(measure.preparation, islice(self.inputs.pictures(), 16))])
            jobs: dict[str, Callable] = {
                "ours": lambda m=measure, x=images: m.function.start(x)()[EMBEDDING]
            }
            if find_spec("transformers"):
                jobs |= transformers_jobs(name, images)
            seconds = timing.median_seconds(jobs, self.repeats)
            ours, title = seconds.pop("ours"), f"{name}, against `transformers`"
            if not seconds:
                timing.row(title, f"{len(images) / ours:.3g} images/s", NOT_MEASURED, "1.1x")
                continue
            theirs = min(seconds.values())
            figures = f"{len(images) / ours:.3g} and {len(images) / theirs:.3g} images/s"
            timing.row(title, figures, f"{theirs / ours:.2g}x", "1.1x")
            same_grid = load_pretrained(name, offset=0).network
            own = jax.jit(type(same_grid).__call__)(same_grid, np.float32(images) / 255)
            error = np.abs(own - jobs["4"]()).max()
            timing.row("Its largest difference in a feature", "", f"{error:.1g}", "1e-4")

    def metrics(self) -> None:
        sides = self._features(self.size(20_000), 384)
        ours, theirs = self._metrics_of(sides)
        ratio_row(
            f"All metrics, {self.size(20_000):,} a side, against dgm-eval", ours, theirs, "3x"
        )
        if theirs:
            self._agreement("those features, but for Vendi", ours, theirs, but="vendi")
            self._agreement("DINOv2's features of photographs", *self._metrics_of(self._real(), 1))
        for width in (384, 1024):
            sides = self._features(count := self.size(100_000), width)
            cost = _by_its_clock(self.ours.python(_OUR_METRICS, *sides))
            title = f"All metrics, {count:,} a side, of {width} features"
            timing.row(title, f"{cost.seconds:.0f} s", f"{cost.megabytes:,.0f} MB", "3,000 MB")

    def _metrics_of(self, sides: list[Path], repeats: int | None = None) -> list:
        peer = self.dgm_eval
        return self.in_turns(
            lambda: _by_its_clock(self.ours.python(_OUR_METRICS, *sides)),
            (lambda: _by_its_clock(self.ours.python(_DGM_EVAL, peer, *sides))) if peer else None,
            repeats=repeats,
        )

    def _agreement(self, title: str, ours: Cost, theirs: Cost, but: str = "") -> None:
        own, other = (json.loads(each.output) for each in (ours, theirs))
        errors = {k: abs(own[k] / other[k] - 1) for k in {*own} & {*other} - {"kd", but}}
        worst = max(errors, key=errors.__getitem__)
        figures = f"KD {own['kd']:.5f} and {other['kd']:.5f} ± {other['kd_error']:.5f}"
        timing.row(f"Agreement on {title}", figures, f"{errors[worst]:.1g} ({worst})", "1e-4")

    def _features(self, count: int, width: int) -> list[Path]:
        """Clusters with a falling spectrum, of DINOv2's scale. One side is a little narrower."""

        def make(folder: Path) -> None:
            rng, scales = np.random.default_rng(0), np.float32(12 / np.arange(4, width + 4) ** 0.5)
            centres = rng.standard_normal((1000, width), np.float32)
            for name, spread in (("x", 0.97), ("y", 1)):
                noise = spread * rng.standard_normal((count, width), np.float32)
                np.save(folder / name, (centres[rng.integers(1000, size=count)] + noise) * scales)

        return sorted(self.inputs.made(f"features-{count}-{width}", make).iterdir())

    def _real(self) -> list[Path]:
        def make(folder: Path) -> None:
            features = eld_jax.extract_features([*self.inputs.pictures()], encoder=self.encoders[0])
            np.save(folder / "x", features[::2])
            np.save(folder / "y", features[1::2])

        return sorted(self.inputs.made(f"features-{Path(self.encoders[0]).name}", make).iterdir())

    def duplicates(self) -> None:
        folder = self.inputs.distinct_jpegs(count := self.size(10_000))
        ours, *others = self.in_turns(
            partial(self.ours.eld, "duplicates", folder),
            *(
                partial(self.ours.python, program, folder) if find_spec(package) else None
                for program, package, _ in _PEERS.values()
            ),
        )
        for (name, (*_, target)), theirs in zip(_PEERS.items(), others, strict=True):
            ratio_row(f"`eld duplicates`, {count:,} JPEGs, against {name}", ours, theirs, target)

    def clustering(self) -> None:
        for has_heap in (False, True):
            for count in map(self.size, (1_000_000, 10_000_000)):
                name = f"table-of-copies-{count}{'-heap' * has_heap}"
                table = self.inputs.made(name, partial(self._with_copies, count, has_heap))
                listing = self.ours.scratch / "copies.parquet"
                (cost,) = self.in_turns(partial(self.ours.eld, "duplicates", table, "-o", listing))
                assert cost is not None
                title = f"`eld duplicates`, a table of {count:,}{', a tenth one image' * has_heap}"
                figures = f"{cost.seconds:.1f} s; {cost.megabytes:,.0f} MB"
                timing.row(title, figures, _recall(pq.read_table(listing), count), "3,000 MB")

    def _with_copies(self, count: int, has_heap: bool, folder: Path) -> None:
        """Every 50th row copies the one before, with the bits changed that a real copy's are."""
        rng, pictures = np.random.default_rng(0), [*islice(self.inputs.pictures(), 200)]

        def hashes(some: list[Image.Image]) -> np.ndarray:
            return hashes_and_edges(GRAY.of_stack(np.array([*map(COLOUR, some)]))[..., 0])[0]

        changes = np.vstack(
            [
                hashes(pictures) ^ hashes([change(p, rng) for p in pictures])
                for change in COPIES.values()
            ]
        )

        def signatures(exact: np.ndarray) -> list[np.ndarray]:
            own, rows = random_signatures(exact), np.arange(len(exact))
            sources = np.where(rows % 50 == 1, rows - 1, rows)
            own = [each[sources] for each in own]
            is_heaped = (rows % 10 == 5) & has_heap
            for each, heap in zip(own, random_signatures(np.ones((1, 16), np.uint8)), strict=True):
                each[is_heaped] = heap
            is_copy = (sources != rows) | is_heaped
            own[0][is_copy] ^= rng.choice(changes, is_copy.sum()).view(np.uint8)
            return own

        write_table(folder, count, signatures=signatures)


def _recall(members: pa.Table, count: int) -> str:
    clusters = -1 - np.arange(count)
    clusters[[int(each[-12:-4]) for each in members["id"].to_pylist()]] = members["cluster"]
    heaped = np.unique(clusters[5::10], return_counts=True)[1].max() / len(clusters[5::10])
    pairs = np.mean(clusters[:-1:50] == clusters[1::50])
    return f"{pairs:.1%} of pairs" + f", {heaped:.2%} of the tenth" * bool(heaped > 0.5)


def transformers_jobs(
    name: str, images: np.ndarray, sizes: tuple[int, ...] = (1, 4, 16)
) -> dict[str, Callable]:
    """By the size of their batches. They run in float32, as dgm-eval runs the network."""
    import torch
    import transformers

    from experiments.torch_baseline import device

    folder = hub.find(name, hub.WEIGHTS).parent
    model = transformers.Dinov2Model.from_pretrained(folder, use_kernels=False).eval()
    model.to(device())
    pixels = (
        torch.tensor(np.array(normalised(jax.numpy.asarray(images) / 255)))
        .permute(0, 3, 1, 2)
        .contiguous()
    )

    @torch.inference_mode()
    def features(size: int) -> np.ndarray:
        return (
            torch.cat([model(b.to(device())).pooler_output for b in pixels.split(size)])
            .cpu()
            .numpy()
        )

    return {str(size): partial(features, size) for size in sizes}
