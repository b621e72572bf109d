"""How time and memory grow with the data. Linux only.

python -m experiments.benchmark_scale
"""

import tempfile
from pathlib import Path

import typer

from experiments.benchmarks import timing
from experiments.benchmarks.inputs import CONTAINERS, Inputs
from experiments.benchmarks.processes import ELD_TRAIN, PROJECT, Cost, Version


def growth(measure: str, small: Cost, large: Cost) -> None:
    figures = (
        f"{small.seconds:.0f} and {large.seconds:.0f} s; "
        f"{small.megabytes:,.0f} and {large.megabytes:,.0f} MB"
    )
    timing.row(measure, figures, f"{large.megabytes / small.megabytes - 1:+.0%}", "+20%")


def main(images: int = 400_000) -> None:
    """Each set is removed before the next is made. The largest takes 5 GB."""
    timing.header()
    counts = images // 10, images
    for kind in CONTAINERS:
        with tempfile.TemporaryDirectory() as name:
            inputs, ours = Inputs(Path(name)), Version(PROJECT, Path(name, "ours"))
            sources = [inputs.small_images(kind, count) for count in counts]
            ours.eld("score", sources[0], "-o", ours.output)  # Compiling takes memory too.
            costs = [ours.eld("score", source, "-o", ours.output) for source in sources]
            growth("Scoring {:,} and {:,}".format(*counts) + f" ({kind})", *costs)
            if kind == "npy":
                flags = "--steps", 100, "--set", "model.widths=4", "--set", "max_held_out=100"
                costs = []
                for source in sources:
                    ours.forget_compiled_code()
                    costs.append(ours.python(ELD_TRAIN, source, "-o", ours.output, *flags))
                growth("Training on {:,} and {:,}".format(*counts), *costs)


if __name__ == "__main__":
    typer.run(main)
