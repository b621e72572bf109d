"""`eld`."""

from typing import Annotated

import typer

from eld_jax.cli.compare import compare
from eld_jax.cli.demo import demo
from eld_jax.cli.duplicates import duplicates
from eld_jax.cli.export import export
from eld_jax.cli.features import features
from eld_jax.cli.flags import with_groups
from eld_jax.cli.generate import generate
from eld_jax.cli.inspect import inspect
from eld_jax.cli.mix import mix
from eld_jax.cli.runner import make_app, run
from eld_jax.cli.sample import sample
from eld_jax.cli.score import score
from eld_jax.cli.scorers import scorers
from eld_jax.cli.select import select

app = make_app("Judge an image set by how well it covers the energies of real images.")
for command in (
    demo,
    inspect,
    score,
    compare,
    duplicates,
    select,
    mix,
    features,
    generate,
    sample,
    export,
    scorers,
):
    app.command()(with_groups(command))


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"eld-jax {version('eld-jax')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    run(app, "eld")
