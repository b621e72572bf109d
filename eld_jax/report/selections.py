"""The part of a page that shows what a selection took, what it left out, and what it lacks."""

from collections.abc import Iterable, Iterator

import numpy as np

from eld_jax.curation.assessment import Gap, assess
from eld_jax.curation.junk import Junk
from eld_jax.curation.pool import Mask
from eld_jax.curation.pool_views import Views, ranked_views, shared_views
from eld_jax.curation.screening import SHOWN, Image, Reason
from eld_jax.curation.selecting import Selection
from eld_jax.report import cards, curated, html, tables, thumbnails
from eld_jax.report.content import Strip
from eld_jax.report.thumbnails import Examples, Pick
from eld_jax.table.store import Rows

_SCREENED = {
    "blanks": (Reason.BLANK, ""),
    "excluded": (Reason.EXCLUDED, " Each is shown under its test image."),
    "duplicates": (Reason.EXACT, " Each is shown under the best of its cluster."),
    "near_duplicates": (Reason.NEAR, " Each is shown under the best of its cluster."),
}


def sections(selection: Selection, seed: int) -> list[str]:
    """Whatever the method, the selection is judged in every view that there is."""
    pool, chosen = selection.pool, np.flatnonzero(selection.chosen)
    views = ranked_views(pool, shared_views(pool))
    junk, is_usable = Junk.of(views), selection.screened.is_usable
    found, masks = assess(views, junk, is_usable, chosen)
    strips = _Strips(selection, views, np.random.default_rng(seed))
    taken = [Strip("A random sample of the selection.", strips.of_pool(chosen))]
    of_junk = curated.junk_left_out(found, int(is_usable.sum()))
    surpluses = map(curated.about_surplus, (found.surpluses or [])[: curated.MOST_NAMED])
    left_out = [
        *strips.screened(),
        *(strips.spare(text, getattr(junk, name)) for name, text in of_junk.items()),
        *map(strips.spare, surpluses, masks),
    ]
    lacking = [*map(strips.gap, (found.gaps or [])[: curated.MOST_NAMED]), *strips.uncovered()]
    every = (pick for each in (*taken, *left_out, *lacking) for pick in each.picks)
    examples = {} if pool.sources[0].candidate.is_text else thumbnails.read_examples(every)
    text = f"pELD {selection.peld_after:.3f}, on {selection.n:,} images."
    return [
        *map(html.paragraph, curated.about_selection(selection)),
        html.heading("What was taken"),
        html.table(*tables.selected(selection)),
        html.table(*tables.view_changes(found.views or {}, "the pool", "the selection")),
        *(each.draw(examples) for each in taken),
        *cards.draw_all([cards.of_pool("The selection", text, pool, chosen, None, seed)]),
        html.heading("What was left out"),
        *_drawn(left_out, examples),
        html.paragraph(_about_the_rest(selection)),
        html.heading("What to generate next"),
        *map(html.paragraph, curated.to_generate(selection) if selection.gaps is None else []),
        *(_drawn(lacking, examples) or [html.paragraph("No view has a notable gap.")]),
    ]


def _about_the_rest(selection: Selection) -> str:
    spare = selection.screened.count(Reason.NONE) - selection.n
    return f"In all, {spare:,} images could have been picked and were not needed."


def _drawn(strips: Iterable[Strip], examples: Examples) -> list[str]:
    return [each.draw(examples) or html.paragraph(each.text) for each in strips]


def _columns(stacks: Iterable[list[Image]]) -> list[tuple[str, list[Pick]]]:
    return [("", [Pick(*image) for image in stack]) for stack in stacks]


class _Strips:
    def __init__(self, selection: Selection, views: Views, rng: np.random.Generator):
        self._selection, self._views, self._rng = selection, views, rng

    def _some(self, rows: Rows) -> Rows:
        return self._rng.choice(rows, min(SHOWN, len(rows)), replace=False)

    def of_pool(self, rows: Rows) -> list[tuple[str, list[Pick]]]:
        return _columns([each] for each in self._selection.pool.images(self._some(rows)))

    def screened(self) -> Iterator[Strip]:
        for name, text in curated.screened_out(self._selection).items():
            reason, about = _SCREENED[name]
            stacks = self._selection.screened.examples[reason]
            is_shown = all(scored.has_images for stack in stacks for scored, _ in stack)
            yield Strip(text + about * is_shown, _columns(stacks))

    def spare(self, text: str, mask: Mask) -> Strip:
        is_spare = self._selection.screened.is_usable & ~self._selection.chosen
        return Strip(text, self.of_pool(np.flatnonzero(mask & is_spare)))

    def gap(self, gap: Gap) -> Strip:
        """With real images of that kind, or else the few that the pool has."""
        view, selection, text = self._views[gap.view], self._selection, curated.about_gap(gap)
        ranks = range(max(2 * view.m * gap.low // 100, 1), 2 * view.m * gap.high // 100)
        if (real := selection.pool.sources[0].reference).has_images:
            rows = real.store_rows(self._some(np.flatnonzero(_within(view.real, ranks))))
            return Strip(
                f"{text} These are real ones.", _columns([(real, r)] for r in rows.tolist())
            )
        rows = np.flatnonzero(_within(view.own, ranks) & selection.screened.is_usable)
        is_shown = len(rows) > 0 and all(s.candidate.has_images for s in selection.pool.sources)
        return Strip(text + " These are some that the pool has." * is_shown, self.of_pool(rows))

    def uncovered(self) -> Iterator[Strip]:
        if real := self._selection.uncovered:
            text = "In what they show, the selection has fewest images like these real ones."
            yield Strip(text, _columns([each] for each in real))


def _within(values: np.ndarray, span: range) -> np.ndarray:
    return (values >= span.start) & (values < span.stop)
