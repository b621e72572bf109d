"""`eld demo`."""

from typing import Annotated

import typer

from eld_jax.cli import flags
from eld_jax.cli.output import Output
from eld_jax.progress import track


def demo(
    *,
    n: Annotated[int, typer.Option("-n", min=1, max=100_000, help="Images per set.")] = 256,
    seed: flags.Seed = 0,
    output: Output,
) -> None:
    """Make five procedural sets and compare them with real photographs."""
    from eld_jax.analysis.comparison import compare
    from eld_jax.report.terminal import print_comparisons
    from eld_jax.synthetic import BASIC, generate

    sets = {}
    with track("Generating", len(BASIC) * n) as advance:
        for name in BASIC:
            sets[name] = generate(name, n, seed=seed)
            advance(n)
    output.finish(compare(sets, seed=seed), print_comparisons, seed, ())
