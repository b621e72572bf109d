"""python -m experiments.benchmarks --release CHECKOUT --photographs FOLDER"""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from eld_jax.measures.encoders import DEFAULT_ENCODER
from experiments.benchmarks import content, targets, timing
from experiments.benchmarks.inputs import Inputs
from experiments.benchmarks.processes import PROJECT, Version
from experiments.benchmarks.survey import Size, Survey

SECTIONS = *targets.SECTIONS, *content.SECTIONS
_SIZES = Size(50, 1000), Size(3000, 3_000_000)


def main(
    release: Annotated[Path | None, typer.Option(help="A checkout of the last release.")] = None,
    photographs: Annotated[Path | None, typer.Option(help="A folder of JPEGs.")] = None,
    dgm_eval: Annotated[Path | None, typer.Option(help="A checkout of dgm-eval.")] = None,
    encoder: Annotated[list[str] | None, typer.Option(help="A DINOv2. Repeatable.")] = None,
    only: Annotated[
        list[str] | None, typer.Option(help=f"{', '.join(SECTIONS)} or survey. Repeatable.")
    ] = None,
    work: Annotated[Path | None, typer.Option(help="Keep the inputs here: about 35 GB.")] = None,
    scale: Annotated[float, typer.Option(min=1e-6, help="Multiplies every size.")] = 1.0,
    release_share: Annotated[
        float, typer.Option(min=0.1, max=1, help="Of 200,000 images, what the release scores.")
    ] = 0.1,
    repeats: Annotated[int, typer.Option(min=1)] = 3,
) -> None:
    """Time every command and public call beside the release and the peers, on an idle machine."""
    if unknown := set(only or ()) - {*SECTIONS, "survey"}:
        raise typer.BadParameter(f"there is no section {min(unknown)!r}")
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        inputs = Inputs.kept_in(work, scratch, photographs)
        ours = Version(PROJECT, scratch / "ours")
        theirs = Version(release.resolve(), scratch / "release") if release else None
        peers = tuple(encoder or [DEFAULT_ENCODER]), dgm_eval.resolve() if dgm_eval else None
        every = content.ContentTargets(inputs, ours, theirs, scale, release_share, repeats, *peers)
        if only != ["survey"]:
            timing.header()
        for section in SECTIONS:
            if not only or section in only:
                getattr(every, section)()
        if not only or "survey" in only:
            large = Size(*(max(s, round(scale * big)) for s, big in zip(*_SIZES, strict=True)))
            Survey(inputs, [ours, *filter(None, [theirs])], [_SIZES[0], large]).run()


if __name__ == "__main__":
    typer.run(main)
