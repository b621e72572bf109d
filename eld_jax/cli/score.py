"""`eld score`."""

from typing import Annotated

import typer

from eld_jax.cli import flags
from eld_jax.errors import InputError
from eld_jax.files.locations import as_location
from eld_jax.progress import inert


def score(
    sources: Annotated[
        list[str],
        typer.Argument(
            help="A folder, file, list, pattern, URL or tfds:NAME. Several make one source."
        ),
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", help="The score table: a folder or URL.")
    ],
    *,
    scorer: flags.ScorerOption = None,
    limit: flags.Limit = None,
    seed: flags.Seed = 0,
    source_root: Annotated[
        str | None, typer.Option(help="Where the table's data has moved to.")
    ] = None,
    content: flags.Content,
    reading: flags.OneSource,
    scoring: flags.Scoring,
    hosts: flags.Hosts,
) -> None:
    """Write one energy per image. A rerun scores only what is missing or changed."""
    hosts.join()

    from eld_jax.pipeline.update import score_to_table
    from eld_jax.table.folder import SKIPPED

    update = score_to_table(
        sources,
        output,
        scoring.of(scorer),
        limit=limit,
        seed=seed,
        source_root=source_root,
        **vars(content),
        **vars(reading),
    )
    summary = (
        f"{output}: {update.scored + update.kept:,} rows; {update.scored:,} scored, "
        f"{update.kept:,} kept, {update.dropped:,} dropped, {len(update.skipped):,} skipped"
    )
    listing = f" (listed in {as_location(output) / SKIPPED})" if update.skipped else ""
    listing += f"; {update.embedded:,} embedded" if content != flags.Content() else ""
    print(inert(summary + listing + (f"; limited by {update.limit}" if update.limit else "")))
    if update.failure:
        raise InputError(f"{update.failure}; the rest are in the table")
