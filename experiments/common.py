"""What the experiments share: their options, their memory of finished steps, and their tables."""

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np
import typer
import xxhash
from matplotlib.figure import Figure
from scipy import stats

import eld_jax
from eld_jax.cli import runner
from eld_jax.files.writing import write_atomically
from experiments.stand_ins import write_stand_in_clones, write_stand_ins

Scale = Literal["quick", "small", "full"]
Value = TypeVar("Value")

_BOOTSTRAP_DRAWS = 2000


@dataclass(frozen=True)
class Study:
    """One run of the experiments. They share `root`, so each reuses what another has made."""

    scale: Scale
    seed: int
    output: Path
    given_data: Path
    given_clones: Path = Path("../clones")

    @property
    def root(self) -> Path:
        return self.output / f"{self.scale}-{self.seed}"

    @cached_property
    def data(self) -> Path:
        """The quick scale makes its own, in the same layout."""
        if self.scale == "quick":
            return write_stand_ins(self.root / "data")
        if not self.given_data.is_dir():
            raise eld_jax.InputError(
                f"{self.given_data} is not a folder; give the public data with --data"
            )
        return self.given_data

    @cached_property
    def clones(self) -> Path:
        """The folder of the larger data's repositories."""
        if self.scale == "quick":
            return write_stand_in_clones(self.root / "clones")
        if not self.given_clones.is_dir():
            raise eld_jax.InputError(
                f"{self.given_clones} is not a folder; give the cloned data sets with --clones"
            )
        return self.given_clones

    @property
    def real_images(self) -> str | Path:
        """Never trained on."""
        return (
            "tfds:imagenet2012@validation"
            if self.scale == "full"
            else self.data / "real/imagenet-val-rgb64.npz"
        )

    @property
    def resnet(self) -> str:
        return self.by_scale(
            str(self.data / "resnet"), "timm/resnet18.a1_in1k", "timm/resnet50.tv2_in1k"
        )

    @cached_property
    def scorer(self) -> eld_jax.Scorer:
        return eld_jax.load_scorer("imagenet64-gray" if self.scale == "full" else "builtin")

    @property
    def reference(self) -> np.ndarray:
        assert self.scorer.reference is not None
        return self.scorer.reference

    def by_scale(self, quick: Value, small: Value, full: Value) -> Value:
        return {"quick": quick, "small": small, "full": full}[self.scale]

    def remember(self, name: str, compute: Callable[[], Value], settings: object = None) -> Value:
        """A step's result, as JSON. It is computed again only if its `settings` have changed."""
        path = self.root / "steps" / f"{name}.json"
        if not path.exists() or json.loads(path.read_bytes())["settings"] != repr(settings):
            logging.getLogger("eld_jax").info("Working on %s", name)
            self.write(path, json.dumps({"settings": repr(settings), "result": compute()}))
        return json.loads(path.read_bytes())["result"]

    def write(self, name: str | Path, text: str) -> None:
        (path := self.root / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text.encode())

    def publish(self, name: str, *parts: str) -> None:
        """Print the result, and keep it as `NAME.md`."""
        self.write(f"{name}.md", text := "\n\n".join(parts) + "\n")
        print(text)

    def draw(self, name: str, figure: Figure) -> None:
        self.root.mkdir(parents=True, exist_ok=True)
        figure.savefig(self.root / f"{name}.png", dpi=110, metadata={"Software": None})


def command(experiment: Callable[[Study], None]) -> None:
    def main(
        scale: Scale = "small",
        seed: int = 0,
        output: Path = typer.Option(Path("runs/experiments"), "--output", "-o"),  # noqa: B008
        data: Path = Path("../shared/data"),
        clones: Path = Study.given_clones,
    ) -> None:
        """quick is a trial on made-up data, small suits a CPU, and full is the paper's scale."""
        experiment(Study(scale, seed, output.resolve(), data, clones))

    app = runner.make_app()
    app.command()(main)
    runner.run(app, "experiment")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = (" | ".join(map(str, row)) for row in (headers, ["---"] * len(headers), *rows))
    return "\n".join(f"| {line} |" for line in lines)


def correlation(x: Sequence[float], y: Sequence[float], seed: int) -> str:
    """Spearman's, with a 95% interval from drawing the pairs again."""
    rows = np.random.default_rng(seed).integers(len(x), size=(_BOOTSTRAP_DRAWS, len(x)))
    first, second = (stats.rankdata(np.asarray(each)[rows], axis=1) for each in (x, y))
    varies = (np.ptp(first, axis=1) > 0) & (np.ptp(second, axis=1) > 0)
    if not varies.any():
        return "-"
    low, high = np.quantile(
        stats.pearsonr(first[varies], second[varies], axis=1)[0], [0.025, 0.975]
    )
    return f"{stats.spearmanr(x, y)[0]:+.2f} ({low:+.2f} to {high:+.2f})"


def stored_pixels(
    source: str | Path,
    side: int,
    folder: Path,
    limit: int | None = None,
    labels: frozenset[str] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """A source's images, decoded once and mapped from the disk, and their labels."""
    key = xxhash.xxh3_64_hexdigest(repr((str(source), side, limit, sorted(labels or ()))).encode())
    pixel_file, label_file = folder / f"{key}.pixels", folder / f"{key}.json"
    if not label_file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        kept = []
        with pixel_file.open("wb") as stream:
            for image, label in eld_jax.read_images(source, side, limit=limit):
                if labels is None or label in labels:
                    stream.write(image.tobytes())
                    kept.append(label or "")
        write_atomically(label_file, json.dumps(kept).encode())
    pixels = np.memmap(pixel_file, np.uint8, "r").reshape(-1, side, side, 3)
    return np.asarray(pixels), np.array(json.loads(label_file.read_bytes()))


def generated(study: Study, name: str, n: int, size: int = 64, **settings: Any) -> Path:
    """A procedural set as a `.npy`, made once."""
    key = xxhash.xxh32_hexdigest(repr(settings).encode())
    path = study.root / "sets" / f"{name}-{n}-{size}-{key}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with (partial := path.with_suffix(".partial")).open("wb") as stream:
            np.save(stream, eld_jax.generate(name, n, seed=study.seed, size=size, **settings))
        partial.replace(path)
    return path
