"""Bring a score table up to date with its source, scoring only what is missing or changed.

Hosts agree on the work at the start, and then go their own ways. Each holds its share while it
writes, which is how the others learn that it has ended or died.
"""

import dataclasses
import os
from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import jax
import xxhash
from msgspec.structs import replace

from eld_jax.arguments import checked
from eld_jax.errors import InputError
from eld_jax.files.filling import is_vacant
from eld_jax.files.holding import hold, hold_share, wait_for_shares
from eld_jax.files.locations import Location, map_files
from eld_jax.files.writing import as_output, remove_partial_files
from eld_jax.measures.encoders import Encoder
from eld_jax.measures.scorers.choice import ScorerLike, as_scorer
from eld_jax.measures.scorers.scorer import Scorer
from eld_jax.notices import notice
from eld_jax.pipeline import hosts, resume
from eld_jax.pipeline.rows import Recipe, Step, measured_rows
from eld_jax.pipeline.scoring import prepared
from eld_jax.pipeline.writer import Note, PartWriter, counting, restart_notes
from eld_jax.sources.base import Source
from eld_jax.sources.images import Name, open_paths
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sampling import Sampling
from eld_jax.sources.skipped import Skipped, report_skipped
from eld_jax.table import embeddings
from eld_jax.table import folder as table
from eld_jax.table.clusters import keep_clusters
from eld_jax.table.reader import open_store
from eld_jax.table.schema import SCHEMA, Origin


class TableUpdate(NamedTuple):
    """Row counts of one run, over all its hosts.

    Attributes:
        failure: A message if over 1% of the images or shards were skipped.
        limit: What held this host back at the end: "decoding" or "the device".
        embedded: New rows, and old ones that had no embedding.
    """

    scored: int
    kept: int
    dropped: int
    skipped: list[Skipped]
    failure: str | None
    limit: str | None
    embedded: int = 0


@checked
def score_to_table(
    images: Name | Sequence[Name],
    output: Name,
    scorer: ScorerLike = None,
    *,
    content: bool = False,
    encoder: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    source_root: str | None = None,
    progress: bool = True,
    **reading: Any,
) -> TableUpdate:
    """`eld score`: write or update a table with one row per image.

    `images` is a path, a URL, a pattern, or a list of them. `source_root` is where the table's
    data has moved to. A rerun that names no scorer uses the table's own. `content` stores
    embeddings too, by `encoder`. The rest is as for `score`.

    After `jax.distributed.initialize`, every host makes this call.
    """
    with ExitStack() as locks:
        with hosts.together():
            made_with = _made_with(path := as_output(output, is_folder=True))
            names = [images] if isinstance(images, (str, os.PathLike)) else images
            whole = open_paths(names, ReadOptions.of(**reading))
            loaded, sampling = as_scorer(scorer, made_with), Sampling(limit, seed)
            source = prepared(whole, [loaded], sampling, progress=progress)
            description = _describe(source, loaded, sampling, _keeps_views(path, loaded))
            network = _encoder_for(path, loaded, content, encoder)
        digest = _digest(source, description, network)
        hosts.require_equal(digest, "sources, scorers, encoders or options")
        with hosts.together():
            if hosts.is_first():
                path = locks.enter_context(hold(path, hosts.JOINING_ADVICE))
                dropped = _prepare(path, description, source, source_root, progress)
                if network:
                    embeddings.begin(path, network.origin)
        dropped = hosts.from_first(dropped if hosts.is_first() else 0)
        return _Run(path, description, dropped).score(source, loaded, network, progress)


def _encoder_for(
    output: Location, scorer: Scorer, content: bool, name: str | None
) -> Encoder | None:
    if not content and name is None:
        return None
    if scorer.preprocessing.is_text:
        raise InputError("--content is for images, and this scorer reads text")
    encoder = Encoder.chosen(name, [*embeddings.folders(output)])
    _ = encoder.measure  # It must load before the table is touched.
    return encoder


def _keeps_views(output: Location, scorer: Scorer) -> bool:
    """Every row of a table has the views, or none has."""
    if not (table.is_table(output) and table.parts(output)):
        return scorer.with_views
    has_views = bool(table.read_description(output).views)
    if scorer.with_views and not has_views and scorer.view_measures:
        notice(f"{output} was begun without the views, and stays so; a new table would have them")
    return has_views


def _describe(
    source: Source, scorer: Scorer, sampling: Sampling, with_views: bool
) -> table.Description:
    assert source.stored is not None
    return table.Description(
        source=list(source.stored.paths),
        root=str(source.stored.root),
        read_options=table.HowRead.of(source.options),
        origin=scorer.origin,
        precision=scorer.precision,
        limit=sampling.limit,
        seed=sampling.seed,
        shards=source.containers,
        classes=source.classes,
        views=Recipe.of(scorer, with_views).views,
    )


def _digest(source: Source, description: table.Description, encoder: Encoder | None) -> bytes:
    """Hosts may see one source at different paths, but must see the same shards."""
    job = description.origin.fingerprint, description.precision, description.limit, description.seed
    shards = [(shard.file and shard.file[:3], shard.count) for shard in source.shards]
    vectors = encoder and encoder.origin.fingerprint
    return xxhash.xxh3_64_digest(
        repr((job, description.read_options, description.views, vectors, shards)).encode()
    )


def _made_with(output: Location) -> tuple[str, Origin] | None:
    """Refuses a folder that holds anything but a table."""
    if is_vacant(output):
        return None
    if not table.is_table(output):
        raise InputError(f"{output} exists and is not a score table; choose another output")
    return str(output), table.read_description(output).origin


def _prepare(
    output: Location,
    description: table.Description,
    source: Source,
    moved_to: str | None,
    progress: bool,
) -> int:
    """Mark the table unfinished and drop its stale rows. Returns how many went."""
    resume.drop_damaged_parts(output)
    stored = description
    if table.count_rows(output):
        resume.refuse_another_job(output, description, source, moved_to)
        stored = table.read_description(output)
    before = replace(description, read_options=stored.read_options, classes=stored.classes)
    is_read_anew = before != description
    remove_partial_files(output)
    # Until every row has been checked under new options, a killed run must find the old ones.
    table.write_description(output, before)
    restart_notes(output, keeps_counts=not is_read_anew)
    dropped = resume.drop_stale_rows(
        output, source, stored.origin.preprocessing, is_read_anew=is_read_anew, progress=progress
    )
    resume.drop_stale_embeddings(output)
    if is_read_anew:
        table.write_description(output, description)
    return dropped


class _Run:
    def __init__(self, output: Location, description: table.Description, dropped: int):
        self._output, self._description, self._dropped = output, description, dropped
        self._host, self._hosts = jax.process_index(), jax.process_count()

    def score(
        self, source: Source, scorer: Scorer, encoder: Encoder | None, progress: bool
    ) -> TableUpdate:
        with ExitStack() as at_end:
            with hosts.together():
                held = at_end.enter_context(hold_share(self._output, self._host))
                known = Note.read(Note.path(self._output, 0)).counts
                note = Note(counts=dict(known) if self._host == 0 else {})
                folder = embeddings.folders(held)[encoder.origin] if encoder else None
                behind = resume.unembedded(self._output, folder, source).shards if folder else []
                if self._description.limit is None:
                    source = source.with_shards([counting(s, note.counts) for s in source.shards])
                shards, kept = resume.unfinished(self._output, source, known)
                writer = PartWriter(held, self._host, note, folder)
            hosts.part_ways()
            recipe, limit = Recipe.of(scorer, bool(self._description.views)), None

            def steps() -> Generator[Step, None, None]:
                """First the embeddings that old rows lack, and then the new rows."""
                for part, recipes in ((behind, []), (shards, [recipe])):
                    own = part[self._host :: self._hosts]
                    share = dataclasses.replace(source, shards=own, known=kept)
                    # An unreadable image has no row, so it is met among the new ones.
                    on_skip = note.skipped.append if recipes else lambda _: None
                    if own or recipes:
                        yield from measured_rows(
                            share, recipes, encoder, on_skip, progress=progress
                        )

            try:
                with hosts.stop_requests() as stop, closing(steps()) as every:
                    for step in every:
                        writer.add(step)
                        limit = step.limit
                        if stop.is_set():
                            raise InputError("stopped; the same command carries on from here")
                note.is_finished = True
            finally:
                writer.flush()
        return self._finish(source, scorer, kept, limit)

    def _finish(self, source: Source, scorer: Scorer, kept: int, limit: str | None) -> TableUpdate:
        wait_for_shares(self._output, self._hosts)
        paths = [Note.path(self._output, host) for host in range(self._hosts)]
        notes = list(map_files(Note.read, paths))
        if lost := [str(host) for host, note in enumerate(notes) if not note.is_finished]:
            raise InputError(
                f"host {', '.join(lost)} stopped early; the work so far is kept in {self._output}, "
                "and the same command does the rest"
            )
        scored = sum(note.written for note in notes)
        skipped = [each for note in notes for each in note.skipped]
        if self._host == 0:
            if not table.parts(self._output):  # So that readers find the columns.
                table.write_part(table.part_path(self._output, 0, 0), SCHEMA.empty_table())
            table.write_skipped(self._output, skipped)
            reference = table.write_reference(self._output, scorer.own_reference)
            finished = replace(self._description, rows=kept + scored, reference=reference)
            table.write_description(self._output, finished)
            keep_clusters(self._output, open_store(self._output, finished))
        failure = report_skipped(source.name, skipped, kept + scored, source.containers)
        if kept + scored == 0 and not failure:
            raise InputError(f"{source.name} holds no images")
        embedded = sum(note.embedded for note in notes)
        return TableUpdate(scored, kept, self._dropped, skipped, failure, limit, embedded)
