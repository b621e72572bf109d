"""`eld-train`."""

import logging
import re
from typing import Annotated, Any

import typer

from eld_jax.cli import flags
from eld_jax.cli.runner import make_app, run
from eld_jax.errors import InputError
from eld_jax.options import TrainingPrecision
from eld_jax.progress import inert

app = make_app()


@app.command(no_args_is_help=True)
@flags.with_groups
def train(
    data: Annotated[str, typer.Argument(help="Real images, from any source, or text:FILE.")],
    output: Annotated[str, typer.Option("--output", "-o", help="The run's folder.")],
    *,
    model: Annotated[
        str | None,
        typer.Option(
            help="dsm-small, dsm-unet, diffusion-vlb, flow, dct-gaussian, dct-gmm, "
            "resnet-gaussian, distilled, bfn-continuous, bfn-discretised, bfn-discrete, or one "
            "that you installed."
        ),
    ] = None,
    preset: Annotated[
        str,
        typer.Option(
            help="small, builtin, fast, gpu-hour or paper. For Bayesian flows also mnist, cifar10 "
            "and text8, each with a -small form."
        ),
    ] = "small",
    steps: Annotated[int | None, typer.Option(help="Training steps.")] = None,
    batch_size: Annotated[int | None, typer.Option(help="Crops per step, on all devices.")] = None,
    learning_rate: Annotated[float | None, typer.Option(help="The peak rate.")] = None,
    size: Annotated[
        str | None,
        typer.Option(
            metavar="N|WxH", help="The size that images are squashed to, or a passage's length."
        ),
    ] = None,
    color: Annotated[bool, typer.Option("--color", help="Model RGB, not gray.")] = False,
    precision: Annotated[
        TrainingPrecision | None,
        typer.Option(help="auto: float32 on a CPU; elsewhere the fastest that suits the model."),
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the split, weights and batches.")] = None,
    holdout: Annotated[float | None, typer.Option(help="The share never trained on.")] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Any setting, as in model.widths=32,48."),
    ] = None,
    group: Annotated[
        str | None,
        typer.Option(help="A column, or 'folder': images that share it are held out together."),
    ] = None,
    reference: Annotated[
        str | None, typer.Option(help="Real images for the reference, in place of the held-out.")
    ] = None,
    teacher: Annotated[
        str | None, typer.Option(help="The scorer that distilled imitates. [default: builtin]")
    ] = None,
    reading: flags.OneSource,
    of_reference: flags.ReferencePixels,
    download: Annotated[
        bool, typer.Option("--download", help="Fetch and prepare a tfds:NAME that is missing.")
    ] = False,
    micro_batch: Annotated[
        int | None,
        typer.Option(min=1, help="Crops per device in one pass. [default: all that fit]"),
    ] = None,
    checkpoint_seconds: Annotated[float, typer.Option(min=0, help="Time between saves.")] = 60,
    joining: flags.Hosts,
) -> None:
    """Train a density model on real images. The output then works as --scorer.

    The same command carries on from the last checkpoint.
    """
    from eld_jax.pipeline import hosts
    from eld_jax.sources.formats import text, tfds_download
    from train_scorer import run
    from train_scorer.presets import make_config

    is_text = data.startswith(text.PREFIX)
    recipe = make_config(preset, model or (teacher and "distilled"), text=is_text)
    if recipe.model.needs_teacher and (size or color):
        raise InputError("a student takes its size and colour from its teacher")
    typed = {
        "steps": steps,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "color": color or None,
        "precision": precision,
        "seed": seed,
        "holdout": holdout,
        **_parse_size(size, recipe.is_text),
    }
    given = {name: value for name, value in typed.items() if value is not None}
    config = recipe.override(_with_assignments(given, assignments or []))
    if download:
        for name in filter(None, (data, reference)):
            tfds_download.prepare_if_missing(name)
    joining.join()
    if not hosts.is_first():
        logging.getLogger("train_scorer").setLevel(logging.ERROR)
    run.train(
        data,
        output,
        config,
        reference=reference,
        teacher=teacher,
        group=group,
        micro_batch=micro_batch,
        checkpoint_seconds=checkpoint_seconds,
        **vars(reading),
        **vars(of_reference),
    )
    if hosts.is_first():
        print(inert(f"Use it with --scorer {output}. Its report is report.html in that folder."))


def _parse_size(size: str | None, is_text: bool) -> dict[str, int]:
    if size is None:
        return {}
    if not (match := re.fullmatch(r"(\d{1,9})(?:x(\d{1,9}))?", size.strip().lower())):
        raise InputError(f"--size takes a side or WIDTHxHEIGHT, such as 64 or 96x64, not {size!r}")
    return {"width": int(match[1]), "height": int(match[2] or (1 if is_text else match[1]))}


def _with_assignments(settings: dict[str, Any], assignments: list[str]) -> dict[str, Any]:
    settings = dict(settings)
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        name = name.strip().lower().replace("-", "_")
        if not equals:
            raise InputError(f"--set takes NAME=VALUE, not {assignment!r}")
        if name in settings:
            raise InputError(f"{name} is given twice")
        settings[name] = value
    return settings


def main() -> None:
    run(app, "eld-train")
