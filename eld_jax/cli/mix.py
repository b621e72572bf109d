"""`eld mix`."""

from typing import Annotated

import typer

from eld_jax.cli import flags
from eld_jax.cli.output import Output
from eld_jax.options import MixingMethod


def mix(
    pools: flags.Pools,
    *,
    n: Annotated[
        int | None, typer.Option("-n", min=1, help="Images wanted, so that no source runs out.")
    ] = None,
    method: Annotated[
        MixingMethod | None,
        typer.Option(
            help="coverage gives the least mismatch over the views, and quantile the least pELD. "
            "[default: coverage if there are views, or quantile]"
        ),
    ] = None,
    content: flags.Content,
    by: flags.By = None,
    scorer: flags.ScorerOption = None,
    output: Output,
    reading: flags.Reading,
    scoring: flags.Scoring,
) -> None:
    """Find the weights of the sources that together are most like real images."""
    from eld_jax.curation.mixing import mix_sources
    from eld_jax.report.terminal import print_mixture

    mixture = mix_sources(
        pools, n, method=method, scorer=scoring.of(scorer), by=by, **vars(content), **vars(reading)
    )
    output.finish(mixture, print_mixture, reading.seed, mixture.pool.failures)
