"""The published network's forward pass against PyTorch, and its half precision against float32.

python -m experiments.benchmark_published REAL_IMAGES

It needs the `benchmark` extra and an idle machine. Random weights give energies near zero, so half
precision is checked on a `dsm-unet` run: `--trained RUN`, or else one that is trained here first.
"""

import dataclasses
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import torch
import typer

import eld_jax
from eld_jax.decode.preprocess import Preprocessing
from eld_jax.measures.scorers.storage import write_scorer
from eld_jax.models.dual_score_matching import UNetConfig
from eld_jax.units import db_per_nat
from experiments.benchmarks import timing
from experiments.torch_baseline import TorchUNet, as_tensor, device
from train_scorer.presets import make_config
from train_scorer.run import train

NOT_MEASURED = "not measured"


def torch_job(
    network: Callable[..., torch.Tensor], pixels: np.ndarray, size: int, *, half: bool
) -> timing.Job:
    layout = torch.channels_last if half else torch.contiguous_format
    batches = torch.from_numpy(pixels).permute(0, 3, 1, 2).split(size)

    def score() -> np.ndarray:
        with torch.inference_mode(), torch.autocast(device().type, torch.float16, enabled=half):
            on_device = (batch.to(device(), memory_format=layout) / 255 for batch in batches)
            energies = [network(x, x.new_zeros(len(x))) for x in on_device]
            return torch.cat(energies).cpu().numpy()

    return score


def against_pytorch(network: TorchUNet, scorer: eld_jax.Scorer, count: int, repeats: int) -> None:
    on_gpu = jax.default_backend() == "gpu"
    pixels = np.random.default_rng(0).integers(256, size=(count, 64, 64, 1), dtype=np.uint8)
    with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        theirs = network(as_tensor(pixels[:8]) / 255, torch.zeros(8, device=device())).cpu().numpy()
    exact = dataclasses.replace(scorer, precision="float32", batch_size=8)(pixels[:8])
    if (error := np.linalg.norm(exact - theirs) / np.linalg.norm(theirs)) > 1e-3:
        raise SystemExit(f"the baseline's energies differ from ours by {error:.2g}")
    timing.row("Energies against the baseline's", "relative, in norm", f"{error:.0e}", "1e-3")

    # PyTorch is given the best of several batch sizes.
    sizes = (256, 1024) if on_gpu else (4, 8, 32)
    jobs = {f"eager {size}": torch_job(network, pixels, size, half=False) for size in sizes}
    if on_gpu:
        compiled = torch.compile(network.to(memory_format=torch.channels_last))  # type: ignore[call-overload]
        jobs |= {f"compiled {size}": torch_job(compiled, pixels, size, half=True) for size in sizes}
    seconds = timing.median_seconds({"ours": lambda: scorer(pixels), **jobs}, repeats)
    ours = count / seconds["ours"]

    def against(kind: str, is_measured: bool) -> tuple[str, str]:
        if not is_measured:
            return "", NOT_MEASURED
        best = count / min(time for name, time in seconds.items() if name.startswith(kind))
        return f"{ours:,.1f} and {best:,.1f} images/s", f"{ours / best:.2f}x"

    timing.row("CPU, against PyTorch eager float32", *against("eager", not on_gpu), "1.2x")
    timing.row("GPU in half, against eager float32", *against("eager", on_gpu), "10x")
    timing.row("GPU in half, against compiled float16", *against("compiled", on_gpu), "1.2x")
    timing.row("GPU, images/s", "", f"{ours:,.0f}" if on_gpu else NOT_MEASURED, "50,000 on an H100")


def command_against_device(scorer: eld_jax.Scorer, count: int) -> None:
    """The command's time includes loading the weights, compiling and writing the table."""
    size = scorer.compiled.batch_size
    pixels = np.random.default_rng(0).integers(256, size=(size, 64, 64, 1), dtype=np.uint8)
    batches = -(-count // size)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_scorer(scorer, folder / "scorer")
        shape = (batches, *pixels.shape)
        np.save(folder / "x.npy", np.broadcast_to(pixels, shape).reshape(-1, 64, 64, 1))
        options = ["--scorer", folder / "scorer", "--precision", scorer.precision, "--no-views"]

        def device_alone() -> None:
            scorer(np.tile(pixels, (max(1, batches // 8), 1, 1, 1)))

        # The device is timed on either side of the command, in case the machine's speed drifts.
        before = timing.seconds(device_alone)
        command = timing.seconds(lambda: timing.score(folder / "x.npy", folder / "table", *options))
        alone = (before + timing.seconds(device_alone)) / 2 * batches / max(1, batches // 8)
    rates = f"{batches * size / command:,.1f} and {batches * size / alone:,.1f} images/s"
    measure = f"`eld score` on {batches * size:,} images of a `.npy`, against the device alone"
    timing.row(measure, rates, f"{alone / command:.0%}", "90%")


def half_against_float32(run: Path, images: str, count: int) -> None:
    exact = eld_jax.load_scorer(run, precision="float32")
    assert exact.reference is not None
    read = eld_jax.read_images(images, exact.image_shape[0], color=False, limit=count)
    real = np.stack([pixels for pixels, _ in read])
    rng, shape = np.random.default_rng(0), exact.image_shape
    flat = np.broadcast_to(np.array([0, 64, 128, 255], np.uint8).reshape(4, 1, 1, 1), (4, *shape))
    sets = {
        "real": real,
        "flat": flat,
        "noisy": rng.integers(256, size=(4, *shape), dtype=np.uint8),
    }
    to_db = db_per_nat(exact.preprocessing.dimensions)
    truth = {name: exact(pixels) for name, pixels in sets.items()}
    spread = f"mean {truth['real'].mean() * to_db:.1f}, SD {truth['real'].std() * to_db:.1f} dB/dim"
    timing.row(f"Trained weights, {exact.config}: real images' energies", spread, "", "")
    for precision in ("float16", "bfloat16"):
        half = dataclasses.replace(exact, precision=precision)
        try:
            energies = {name: half(pixels) for name, pixels in sets.items()}
        except eld_jax.InputError:
            timing.row(f"{precision} against float32", "", "overflows", "0.02")
            continue
        errors = {name: np.abs(energies[name] - truth[name]).max() * to_db for name in sets}
        listed = ", ".join(f"{name} {error:.4f}" for name, error in errors.items())
        worst = f"{max(errors.values()):.4f}"
        timing.row(f"{precision} against float32, dB/dim at most", listed, worst, "0.02")
        pelds = [
            float(eld_jax.peld(e["real"], reference=exact.reference)) for e in (energies, truth)
        ]
        change = f"{abs(pelds[0] - pelds[1]):.5f}"
        timing.row(
            f"{precision} against float32, pELD",
            "{:.4f} and {:.4f}".format(*pelds),
            change,
            "0.001",
        )


def main(
    images: str,
    trained: Path | None = None,
    training_steps: int = 5000,
    scale: float = typer.Option(1.0, help="Multiplies how many images are timed."),
    repeats: int = 3,
) -> None:
    on_gpu = jax.default_backend() == "gpu"
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    network = TorchUNet().eval().to(device())
    precision = "float16" if on_gpu else "float32"
    scorer = eld_jax.Scorer(
        "published", UNetConfig(), network.in_jax(), Preprocessing(), precision=precision
    )

    timing.header(f"torch {torch.__version__}")
    against_pytorch(network, scorer, int(scale * (8192 if on_gpu else 64)), repeats)
    command_against_device(scorer, int(scale * (5_000_000 if on_gpu else 4096)))
    with tempfile.TemporaryDirectory() as folder:
        if trained is None:
            train(images, trained := Path(folder), make_config("paper", steps=training_steps))
        half_against_float32(trained, images, 500)
    batch = np.zeros((scorer.compiled.batch_size, 64, 64, 1), np.uint8)
    print(f"\nProfile: {timing.profile(lambda: scorer(batch))}")


if __name__ == "__main__":
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too.
    typer.run(main)
