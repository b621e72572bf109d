"""The speeds that we promise on an H100. A peer that is not installed is left out."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from unittest.mock import patch

import jax
import numpy as np
from flax import nnx

import eld_jax
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.measures.encoders import Encoder
from eld_jax.measures.scorers.precision import half_precision
from eld_jax.measures.shrinking import shrink
from eld_jax.models.base import DataSummary
from eld_jax.models.dual_score_matching import UNetConfig
from eld_jax.threads import available_cores
from experiments.accelerator.checks import ENCODER
from experiments.benchmarks import timing
from experiments.benchmarks.content import transformers_jobs
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.processes import PROJECT, Version
from train_scorer.data.batches import Batch
from train_scorer.loop.step import Trainer
from train_scorer.presets import make_config

_REPEATS = 3
# It prints its own time, after a first run that compiles.
_ON_CORES = """
import os, sys, time
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[3])])
import eld_jax
scorer = eld_jax.load_scorer()
eld_jax.score_to_table(sys.argv[1] + "/00000.tar", sys.argv[2] + "-first", scorer, limit=8)
start = time.perf_counter()
count = eld_jax.score_to_table(sys.argv[1], sys.argv[2], scorer).scored
print(count / (time.perf_counter() - start))
"""


@dataclass(frozen=True)
class Speeds:
    folder: Path

    @property
    def sections(self) -> list[Callable[[], None]]:
        return [self.published, self.fast, self.training, self.encoder, self.arrays, self.shards]

    @property
    def _inputs(self) -> Inputs:
        return Inputs(self.folder / "inputs")

    def _count(self, on_cpu: int, on_accelerator: int) -> int:
        return on_cpu if jax.default_backend() == "cpu" else on_accelerator

    @property
    def _precision(self) -> str:
        """A CPU only emulates half precision."""
        platform = jax.default_backend()
        return "float32" if platform == "cpu" else half_precision(platform)

    def _has_peer(self, package: str) -> bool:
        if not (find_spec("torch") and find_spec(package)):
            return False
        import torch

        torch.backends.cudnn.benchmark = True
        return jax.default_backend() == ("gpu" if torch.cuda.is_available() else "cpu")

    def _alone(self, title: str, count: int, job: timing.Job, target: str) -> None:
        rate = count / timing.median_seconds({title: job}, _REPEATS)[title]
        timing.row(title, f"{count:,} images", f"{rate:,.1f} images/s", target)

    def published(self) -> None:
        count, shape, config = self._count(16, 8192), Preprocessing(), UNetConfig()
        if self._has_peer("torch"):
            from experiments.benchmark_published import against_pytorch
            from experiments.torch_baseline import TorchUNet, device

            network = TorchUNet().eval().to(device())
            scorer = eld_jax.Scorer("", config, network.in_jax(), shape, precision=self._precision)
            against_pytorch(network, scorer, count, _REPEATS)
            return
        model = config.build(DataSummary(shape.image_shape), nnx.Rngs(0))
        scorer = eld_jax.Scorer("", config, model, shape, precision=self._precision)
        pixels = _noise(count, 64, 1)
        title = f"The published network in {self._precision}, with no PyTorch beside it"
        self._alone(title, count, lambda: scorer(pixels), "50,000")

    def fast(self) -> None:
        source = self._inputs.small_images("npy", count := self._count(10_000, 1_000_000))
        title = "`eld score` with all views from a `.npy`, but for its imports"
        self._alone(title, count, lambda: timing.score(source, self.folder / "table"), "200,000")

    def training(self) -> None:
        count = self._count(jax.local_device_count(), 128)
        if self._has_peer("torch"):
            from experiments.benchmark_training import against_pytorch

            against_pytorch(count, _REPEATS)
            return
        config = make_config("paper", batch_size=count)
        model = config.model.build(DataSummary(config.preprocessing.image_shape), nnx.Rngs(0))
        state = (trainer := Trainer(model, config)).first_state(jax.random.key(0))
        batch = Batch(_noise(count, 64, 1), np.arange(count, dtype=np.int32), count)
        title = "Its training step, with no PyTorch beside it"
        self._alone(title, count, lambda: trainer.step(state, batch), "5x PyTorch")

    def encoder(self) -> None:
        name, pixels = str(self.folder / ENCODER), _noise(count := self._count(16, 2048), 224, 3)
        suffix = "" if self._precision == "float32" else f"@{self._precision}"
        function, title = Encoder(name + suffix).measure.function, f"DINOv2 in {self._precision}"
        jobs: dict[str, timing.Job] = {"ours": lambda: function.start(pixels)()}
        if not self._has_peer("transformers"):
            self._alone(f"{title}, with no peer beside it", count, jobs["ours"], "2x dgm-eval")
            return
        jobs |= transformers_jobs(name, pixels, (self._count(4, 50), self._count(16, 256)))
        seconds = timing.median_seconds(jobs, _REPEATS)
        ours, theirs = seconds.pop("ours"), min(seconds.values())
        rates = f"{count / ours:,.1f} and {count / theirs:,.1f} images/s"
        timing.row(f"{title}, against float32 as in dgm-eval", rates, f"{theirs / ours:.2f}x", "2x")

    def arrays(self) -> None:
        pixels = np.resize(_noise(64, 256, 3), (count := self._count(256, 16_384), 256, 256, 3))
        scorer = eld_jax.load_scorer()

        def scored(way: object) -> None:
            with patch("eld_jax.measures.scorers.scorer.device_shrink", lambda: way):
                eld_jax.score(pixels, scorer, progress=False)

        jobs = {"device": lambda: scored(shrink), "host": lambda: scored(None)}
        device, host = timing.median_seconds(jobs, _REPEATS).values()
        rates = f"{count / device:,.0f} and {count / host:,.0f} images/s"
        title = "Arrays of 256x256, shrunk on the device and by Pillow"
        timing.row(title, rates, f"{host / device:.2f}x", "None")

    def shards(self) -> None:
        if (cores := available_cores()) == 1 or not hasattr(os, "sched_setaffinity"):
            return
        ours, each = Version(PROJECT, self.folder / "runs"), self._count(20_000, 40_000)
        sources = {n: self._inputs.small_images("tar", each * n) for n in (1, cores)}
        one, every = (
            float(ours.python(_ON_CORES, source, ours.output, n).output)
            for n, source in sources.items()
        )
        title = f"PNGs in tar shards, on {cores} cores and on one"
        rates = f"{every:,.0f} and {one:,.0f} images/s"
        timing.row(title, rates, f"{every / one / cores:.0%} of linear", "85%")


def _noise(count: int, side: int, channels: int) -> np.ndarray:
    return np.random.default_rng(0).integers(
        256, size=(count, side, side, channels), dtype=np.uint8
    )
