"""`eld mix`."""

from typing import Annotated

import typer

from eld_jax.cli import flags
from eld_jax.cli.output import Output


def mix(
    pools: flags.Pools,
    *,
    n: Annotated[
        int | None, typer.Option("-n", min=1, help="Images wanted, so that no source runs out.")
    ] = None,
    by: flags.By = None,
    scorer: flags.ScorerOption = None,
    output: Output,
    reading: flags.Reading,
    scoring: flags.Scoring,
) -> None:
    """Find the weights of the sources that give the least pELD."""
    from eld_jax.curation.mixing import mix_sources
    from eld_jax.report.terminal import print_mixture

    mixture = mix_sources(pools, n, scorer=scoring.of(scorer), by=by, **vars(reading))
    output.finish(mixture, print_mixture, reading.seed, mixture.pool.failures)
