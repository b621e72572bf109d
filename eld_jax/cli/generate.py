"""`eld generate`."""

from typing import Annotated

import typer

from eld_jax.cli import flags
from eld_jax.progress import inert


def generate(
    name: Annotated[
        str, typer.Argument(help="A generator, such as dead-leaves-mixed or stylegan.")
    ],
    output: Annotated[str, typer.Option("--output", "-o", help="A new folder, for PNGs.")],
    n: Annotated[int, typer.Option("-n", min=1, help="How many images.")] = 1000,
    size: Annotated[int, typer.Option(help="Their side.")] = 64,
    seed: flags.Seed = 0,
) -> None:
    """Write procedural images."""
    from eld_jax.sources.saving import save_images
    from eld_jax.synthetic import generate_batches

    save_images(
        generate_batches(name.lower().replace("_", "-"), n, seed=seed, size=size), n, output
    )
    print(inert(f"{output}: {n:,} images"))
