"""Why a set got its verdict, in plain words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from eld_jax.analysis.sizes import NEARLY_ALL
from eld_jax.analysis.verdict import Side, Verdict, ViewResult, unjudged
from eld_jax.stats.summary import BROAD, ENOUGH, NARROW, SHIFTED_SDS, Regime
from eld_jax.table.scored_set import ScoredSet
from eld_jax.table.views import DETAIL, TINT, VIEWS, WHOLE

if TYPE_CHECKING:
    from eld_jax.analysis.content import Content

_MOST_DIFFERENCES = 3
# A small pELD that is under this many times its floor may well be chance.
_SLIGHT, _SLIGHT_PELD = 1.25, 0.1
# A shift of this many SDs is easier to see in the images than their spread is.
_PLAIN_SDS = 0.4
# Some real photographs have borders too, so a share is notable only this far above theirs.
_NOTABLE_SHARE = 0.05
_SHARE_SDS = 2.5


class _Words(NamedTuple):
    subject: str
    if_lower: str
    if_higher: str


_OVERALL = _Words(
    "how smooth or noisy they are",
    "the images are smoother than real ones",
    "the images are noisier or busier than real ones",
)
_WORDS = {
    WHOLE: _OVERALL,
    "half": _OVERALL,
    "quarter": _OVERALL,
    DETAIL: _Words(
        "their fine detail",
        "fine detail is missing, as after upscaling, blur or heavy compression",
        "fine detail is too strong, as with noise, sharpening or a fine pattern",
    ),
    "fine_step": _Words(
        "their sharpness",
        "small features are weak beside larger ones, as after blur or upscaling",
        "small features are strong beside larger ones, as in white noise",
    ),
    "coarse_step": _Words(
        "the balance of small and large shapes",
        "large shapes have too little within them, as after a strong blur",
        "large shapes are weak beside the texture, as in white noise",
    ),
    "structure": _Words(
        "their mix of edges and flat areas",
        "flat areas and hard edges are more common than in real images, as in graphics",
        "they have less structure than real images, as random texture and lone symbols do",
    ),
    "colourfulness": _Words(
        "how colourful they are",
        "colours are duller than real ones",
        "colours are stronger or more mottled than real ones",
    ),
    "hue": _Words(
        "their hues",
        "colours are less red than real ones, as with a green or blue cast",
        "colours are redder than real ones",
    ),
    TINT: _Words(
        "their tint",
        "colours are cooler than real ones, as with a blue cast or red and blue swapped",
        "colours are warmer than real ones, as with a red or yellow cast",
    ),
    "brightness": _Words(
        "their brightness",
        "the images are darker than real ones",
        "the images are lighter than real ones",
    ),
}


def reasons(
    verdict: Verdict, own: Side, real: Side, near: int | None, content: "Content | None"
) -> tuple[str, ...]:
    """Borders first, as they cause other differences. What could not be judged comes last."""
    differences = list(dict.fromkeys(_differences(verdict, own.scored)))[:_MOST_DIFFERENCES]
    borders, counts = _borders(own.scored, real.scored), _counts(own.scored, near)
    return (*borders, *differences, *counts, *_copied(content), *_limits(verdict, own, real))


def _differences(verdict: Verdict, scored: ScoredSet) -> Iterator[str]:
    differing = {name: each for name, each in verdict.views.items() if each.differs}
    order = sorted(
        differing,
        key=lambda k: (k != verdict.worst_view, differing[k].peld_floor - differing[k].peld),
    )
    gray = scored.gray_share if TINT in verdict.views else 0
    for name in order:
        if VIEWS[name].needs_colour and gray >= 0.5:
            yield f"colours are duller than real ones: {gray:.0%} of the images are gray"
        else:
            view = differing[name]
            is_slight = view.peld < _SLIGHT * view.peld_floor and view.peld < _SLIGHT_PELD
            yield _in_words(_WORDS[name], view, scored) + " (only slightly)" * is_slight


def _in_words(words: _Words, view: ViewResult, scored: ScoredSet) -> str:
    if scored.is_text:
        words = _Words(
            "how predictable they are",
            "the passages are more predictable than real ones",
            "the passages are less predictable than real ones",
        )
    sds, ratio = abs(view.shift_sds), view.spread_ratio
    if sds < _PLAIN_SDS and ratio < NARROW:
        return f"they are too alike in {words.subject}, with {ratio:.2f} times the real spread"
    if sds < _PLAIN_SDS and ratio > BROAD:
        return f"they are too varied in {words.subject}, with {ratio:.2f} times the real spread"
    if not sds >= SHIFTED_SDS:
        return f"they are distributed unlike real ones in {words.subject}"
    return words.if_higher if view.shift_sds > 0 else words.if_lower


def _borders(scored: ScoredSet, reference: ScoredSet) -> Iterator[str]:
    count = len(scored)
    if bordered := scored.bordered:
        usual = (reference.bordered or 0) / len(reference)
        if bordered / count > usual + max(_NOTABLE_SHARE, _SHARE_SDS * np.sqrt(usual / count)):
            advice = "" if scored.is_trimmed else "; --trim scores what is inside"
            yield f"{bordered / count:.0%} have flat borders{advice}"


def _counts(scored: ScoredSet, near: int | None) -> Iterator[str]:
    copies = len(scored.copies.repeats) if scored.copies else 0
    if blanks := scored.blanks:
        yield f"{_amount(blanks, len(scored))} {'a blank frame' if blanks == 1 else 'blank frames'}"
    if copies:
        kind = "an exact copy of another" if copies == 1 else "exact copies of others"
        yield f"{_amount(copies, len(scored))} {kind}"
    if near:
        kind = "a near copy of another" if near == 1 else "near copies of others"
        yield f"{_amount(near, len(scored))} {kind}"


def _copied(content: "Content | None") -> Iterator[str]:
    if content and content.memorised > 0:
        count = round(content.memorised * content.n)
        kind = "a copy of a real image" if count == 1 else "copies of real images"
        yield f"{_amount(count, content.n)} {kind}"


def _amount(count: int, total: int) -> str:
    share = f" ({count / total:.0%})" if 100 * count >= total else ""
    return f"{count:,}{share} {'is' if count == 1 else 'are'}"


def _limits(verdict: Verdict, own: Side, real: Side) -> Iterator[str]:
    scored, reference = own.scored, real.scored
    few = [(name, s) for name, s in (("set", own), ("reference", real)) if s.independent < ENOUGH]
    for name, side in few:
        amount = "1 image" if side.independent == 1 else f"{side.independent} independent images"
        yield f"the {name} is worth only {amount}, and a match needs {ENOUGH}"
    if verdict.regime == Regime.TOO_FEW.label and not few:
        yield f"no view has {ENOUGH} independent images on both sides"
    if not verdict.views:
        yield "the images of one side are too small for any view; give a --reference of their size"
    elif unseen := round(len(scored) * unjudged(verdict.views, own, real)[0]):
        yield f"{_amount(unseen, len(scored))} too small for every view, and went unjudged"
    if scored.is_text:
        return
    if not (scored.views and reference.views):
        yield f"there is only one view, the whole image, as {_lacking(scored, reference)}"
    elif verdict.views:
        yield from _unseen(verdict, own.scored)


def _lacking(scored: ScoredSet, reference: ScoredSet) -> str:
    if scored.origin is None or reference.origin is None:
        return "plain scores have no others"
    if not (reference.views or reference.has_images):
        return "the scorer's reference has no others; a --reference of images may give them"
    return "the others were not scored: --no-views, tables of format 1 and some scorers lack them"


def _unseen(verdict: Verdict, scored: ScoredSet) -> Iterator[str]:
    assert scored.origin is not None
    assert scored.reach is not None
    name = DETAIL if WHOLE in verdict.views else WHOLE
    what = "fine detail" if name == DETAIL else "the paper's view of the whole image"
    needs = scored.origin.preprocessing.size_at(VIEWS[name].needs)
    if name not in verdict.views:
        is_own = scored.reach.max() < VIEWS[name].needs
        yield f"{what} was not judged, as the {'' if is_own else 'real '}images are under {needs}"
    elif (share := verdict.views[name].n / len(scored)) < NEARLY_ALL:
        yield f"{what} was judged only on the {share:.0%} that reach {needs}"
    if name == DETAIL and verdict.views[WHOLE].n > np.count_nonzero(scored.reach >= 1):
        yield "both sides are smaller than the scorer's input, and were enlarged alike"
    if TINT not in verdict.views:
        yield "colour was not judged, as the real images are gray"
