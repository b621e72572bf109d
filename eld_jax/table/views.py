"""The views: the numbers that a scorer gives an image, and the size that each needs of it."""

from typing import NamedTuple

from eld_jax.decode.views import ZOOM
from eld_jax.units import DB_PER_DIM

WHOLE, DETAIL, TINT = "whole", "detail", "tint"
LEVELS = "levels"


class View(NamedTuple):
    """
    Attributes:
        needs: The least size of an image, as a multiple of the scorer's own.
        leeway: The pELD that the choice of a resize filter can cause in images of that size. It
            was measured for box, bicubic and Lanczos, and falls to 0 at `near` times the size.
        replaces: It is judged only where many images are too small for this other view.
        is_roughness: Whether a higher value means a noisier image.
    """

    name: str
    needs: float
    leeway: float = 0.0
    near: float = 4.0
    replaces: str | None = None
    needs_colour: bool = False
    is_roughness: bool = True
    unit: str = DB_PER_DIM

    @property
    def column(self) -> str:
        return f"view_{self.name}"


VIEWS = {
    view.name: view
    for view in (
        View(WHOLE, 1),
        View("half", 1 / 2, 0.03, replaces=WHOLE),
        View("quarter", 1 / 4, 0.03, replaces="half"),
        View(DETAIL, ZOOM, 0.02, near=1.1),
        View("fine_step", 1, 0.06),
        View("coarse_step", 1 / 2, 0.06),
        View("structure", 1 / 4, 0.03),
        View("colourfulness", 1 / 4, needs_colour=True),
        View("hue", 1 / 4, needs_colour=True, is_roughness=False, unit=LEVELS),
        View(TINT, 1 / 4, needs_colour=True, is_roughness=False, unit=LEVELS),
        View("brightness", 1 / 4, is_roughness=False, unit=LEVELS),
    )
}
# The whole image's value is its energy, which has a column of its own.
STORED = tuple(name for name in VIEWS if name != WHOLE)
