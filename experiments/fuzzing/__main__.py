"""python -m experiments.fuzzing TARGET [--seconds 60] [--findings FOLDER]"""

import logging
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Annotated

import atheris
import typer

with atheris.instrument_imports(include=["eld_jax"]):
    from eld_jax.decode import pictures, tiff
    from experiments.fuzzing.targets import TARGETS


def main(
    target: Annotated[str, typer.Argument(help=", ".join(TARGETS))],
    seconds: int = 60,
    findings: Annotated[Path, typer.Option(help="Where an input that fails is kept.")] = Path(),
) -> None:
    """Stops at the first input that raises another error, or takes over 5 s or 2 GB."""
    if target not in TARGETS:
        raise typer.BadParameter(f"there is no target {target!r}")
    # A picture within the real limit may rightly take more than the cap on memory.
    pictures.MAX_PIXELS = tiff.MAX_PIXELS = 10**6
    logging.disable()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as scratch:
        for number, seed in enumerate(TARGETS[target].seeds):
            Path(corpus, str(number)).write_bytes(seed)
        limits = "-timeout=5", "-rss_limit_mb=2048", "-max_len=8192", f"-max_total_time={seconds}"
        arguments = [sys.argv[0], corpus, *limits, f"-artifact_prefix={findings}/{target}-"]
        atheris.Setup(arguments, partial(TARGETS[target].attempt, Path(scratch)))
        atheris.Fuzz()


typer.run(main)
