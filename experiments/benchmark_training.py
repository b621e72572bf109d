"""A training step of the published network, beside the same step in PyTorch.

python -m experiments.benchmark_training

It needs the `benchmark` extra and an idle machine.
"""

import os
import tempfile
from pathlib import Path

import jax
import numpy as np
import torch
import typer

import eld_jax
from eld_jax.allocator import keep_freed_memory
from eld_jax.nn.layers import direct
from experiments.benchmarks import timing
from experiments.torch_baseline import TorchUNet, as_tensor, device
from train_scorer.data.batches import Batch
from train_scorer.loop import history
from train_scorer.loop.step import Trainer, draw
from train_scorer.presets import make_config
from train_scorer.run import train


def against_pytorch(size: int, repeats: int) -> timing.Job:
    """Returns our step, to be profiled."""
    on_cpu = jax.default_backend() == "cpu"
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    network, config = TorchUNet().to(device()), make_config("paper", batch_size=size)
    crops = eld_jax.generate("dead-leaves", size)[..., :1]
    batch, key = Batch(crops, np.arange(size, dtype=np.int32), size), jax.random.key(0)

    def our_step(trainer: Trainer) -> timing.Job:
        state = trainer.first_state(key)
        return lambda: trainer.step(state, batch)

    jobs = {"ours": our_step(Trainer(network.in_jax(), config))}
    if on_cpu:
        untuned = Trainer(network.in_jax(), config)
        untuned.arithmetic = untuned.arithmetic._replace(convolution=direct)
        jobs["untuned"] = our_step(untuned)

    draws = draw(jax.random.fold_in(key, 0), batch.places, 1)  # type: ignore[arg-type]
    noise = as_tensor(np.stack([jax.random.normal(k, crops.shape[1:]) for k in draws.keys]))
    quantiles = torch.tensor(np.asarray(draws.quantiles), device=device())
    optimiser = torch.optim.Adam(network.parameters(), config.learning_rate)

    def torch_step() -> float:
        loss = network.loss(as_tensor(crops) / 255, quantiles, noise)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.item()

    ours, theirs = float(sum(jobs["ours"]()[1].values())), torch_step()  # type: ignore[index]
    if abs(ours - theirs) > 1e-3 * theirs:
        raise SystemExit(f"the baseline's loss is {theirs}, and ours {ours}")
    seconds = timing.median_seconds({**jobs, "torch": torch_step}, repeats)

    def against(name: str) -> tuple[str, str]:
        rates = f"{size / seconds['ours']:,.2f} and {size / seconds[name]:,.2f} images/s"
        return rates, f"{seconds[name] / seconds['ours']:.2f}x"

    timing.row(f"A step of {size} images, against PyTorch", *against("torch"), "5x on a GPU")
    if on_cpu:
        timing.row("The same, against XLA's own kernel gradients", *against("untuned"), "")
    return jobs["ours"]


def waiting_for_data(preset: str, steps: int) -> None:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    images = np.random.default_rng(0).integers(256, size=(5000, 64, 64, 1), dtype=np.uint8)
    with tempfile.TemporaryDirectory() as run:
        train(images, run, make_config(preset, steps=steps, max_held_out=32))
        logs = EventAccumulator(str(Path(run, "logs"))).Reload()
    # The first entry holds the compilation.
    waiting, speed = (
        [e.value for e in logs.Scalars(tag)][1:] for tag in (history.WAITING, history.SPEED)
    )
    figures = f"{np.median(speed):,.0f} crops/s"
    timing.row(f"Waiting for data, `{preset}` preset", figures, f"{np.mean(waiting):.1%}", "5%")


def main(batch_size: int | None = None, repeats: int = 3) -> None:
    on_cpu = jax.default_backend() == "cpu"
    timing.header(f"torch {torch.__version__}")
    step = against_pytorch(batch_size or (8 if on_cpu else 128), repeats)
    waiting_for_data("small" if on_cpu else "paper", 200)
    print(f"\nProfile: {timing.profile(step)}")


if __name__ == "__main__":
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs room too.
    keep_freed_memory()
    typer.run(main)
