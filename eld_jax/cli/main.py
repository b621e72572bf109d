"""`eld`."""

from eld_jax.cli import commands, curation
from eld_jax.cli.runner import make_app, run

app = make_app("Judge an image set by how well it covers the energies of real images.")
for command in (
    *(commands.demo, commands.score, commands.compare),
    *(curation.select, curation.mix, curation.features),
    *(commands.generate, commands.sample, commands.export, commands.scorers),
):
    app.command()(command)


def main() -> None:
    run(app, "eld")
