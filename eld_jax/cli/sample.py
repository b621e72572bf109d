"""`eld sample`."""

import sys
from typing import Annotated

import typer

from eld_jax.cli import flags
from eld_jax.errors import InputError
from eld_jax.progress import inert


def sample(
    run: Annotated[str, typer.Argument(help="A finished eld-train run of a bfn model.")],
    n: Annotated[int, typer.Option("-n", min=1, help="How many images or passages.")] = 16,
    steps: Annotated[int, typer.Option(min=1, max=1_000_000, help="Steps of the sampler.")] = 100,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", help="A new folder or text file. [default: samples, or print text]"
        ),
    ] = None,
    seed: flags.Seed = 0,
) -> None:
    """Draw images or text from a Bayesian Flow Network."""
    from eld_jax.decode.alphabet import to_text
    from eld_jax.decode.media import IMAGES
    from eld_jax.files.writing import as_output, write_atomically
    from eld_jax.measures.scorers.drawing import sample_batches
    from eld_jax.measures.scorers.loading import load_scorer
    from eld_jax.sources.saving import save_images

    if output is not None:
        as_output(output, is_folder=True)
    scorer = load_scorer(run)
    batches = sample_batches(scorer, n, steps, seed)
    if scorer.preprocessing.medium is IMAGES:
        save_images(batches, n, output := "samples" if output is None else output)
        print(inert(f"{output}: {n:,} images"))
        return
    lines = (f"{to_text(passage)}\n" for batch in batches for passage in batch)
    if output is None:
        sys.stdout.writelines(lines)
    elif (path := as_output(output)).exists():
        raise InputError(f"{path} exists; choose another output")
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, "".join(lines).encode())
        print(inert(f"{path}: {n:,} passages"))
