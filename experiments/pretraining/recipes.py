"""The ELD paper's two set-ups, and small ones for a CPU."""

from dataclasses import dataclass, replace
from typing import Any, Literal

from experiments.common import Scale
from experiments.pretraining.networks import ConvLayout, ViTLayout
from experiments.pretraining.views import View

Method = Literal["align-uniform", "dino"]


@dataclass(frozen=True)
class Schedule:
    """The rate falls along a cosine, or else by `factor` at each epoch in `drops`.

    Attributes:
        decay: The weight decay at the start and at the end.
    """

    epochs: int
    batch: int
    optimiser: Literal["sgd", "adamw"]
    rate: float
    decay: tuple[float, float] = (0, 0)
    warmup_epochs: float = 0
    drops: tuple[int, ...] = ()
    factor: float = 0.1
    clip: float = 1e9


@dataclass(frozen=True)
class Recipe:
    """
    Attributes:
        images: How many of a source are trained on, each kept at `side`.
        views: Of each image. DINO's teacher sees the first two.
        tuning_view: For fine-tuning. Its side is that of every evaluation.
        classes: How many of the labelled data's classes are used. None is all.
    """

    method: Method
    network: ConvLayout | ViTLayout
    images: int
    side: int
    views: tuple[View, ...]
    pretraining: Schedule
    probe: Schedule
    fine_tuning: Schedule
    tuning_view: View
    classes: int | None = None


def _dino_views(side: int, local_side: int, local_count: int) -> tuple[View, ...]:
    view = View(side, (0.4, 1), (0.4, 0.4, 0.2, 0.1), jittered=0.8, gray=0.2, blurred=1)
    local = replace(view, side=local_side, area=(0.05, 0.4), blurred=0.5)
    return view, replace(view, blurred=0.1, solarised=0.2), *(local,) * local_count


_SMALL_ALIGN = Recipe(
    "align-uniform",
    ConvLayout((32, 64, 128), halved=(0, 1, 2), pooled=False, grid=2, hidden=(256,)),
    images=2000,
    side=32,
    views=(View(32, (0.3, 1), (0.4, 0.4, 0.4, 0.1), jittered=0.8, gray=0.2),) * 2,
    pretraining=Schedule(20, 128, "adamw", 4e-3, (0.01, 0.01), warmup_epochs=1),
    probe=Schedule(20, 256, "adamw", 2e-3, (0.5, 0.5)),
    fine_tuning=Schedule(2, 64, "adamw", 2e-3, (0.01, 0.01), warmup_epochs=0.1),
    tuning_view=View(32, (0.7, 1)),
)
_SMALL_DINO = replace(
    _SMALL_ALIGN,
    method="dino",
    network=ViTLayout(
        32,
        8,
        width=64,
        depth=3,
        heads=4,
        hidden=256,
        bottleneck=64,
        output=512,
        normalised_head=True,
    ),
    views=_dino_views(32, 16, 0),
    pretraining=Schedule(30, 64, "adamw", 2e-3, (0.04, 0.1), warmup_epochs=3, clip=3),
)
_ONE_EPOCH = Schedule(1, 16, "adamw", 1e-3)
_QUICK: dict[str, Any] = {
    "images": 32,
    "pretraining": _ONE_EPOCH,
    "probe": _ONE_EPOCH,
    "fine_tuning": _ONE_EPOCH,
}

RECIPES: dict[Scale, dict[Method, Recipe]] = {
    "quick": {
        "align-uniform": replace(
            _SMALL_ALIGN, network=ConvLayout((4,), (0,), False, 2, ()), **_QUICK
        ),
        "dino": replace(
            _SMALL_DINO,
            network=ViTLayout(32, 16, 8, 1, 2, 8, 4, 8, 0.1),
            views=_dino_views(32, 16, 1),
            **_QUICK,
        ),
    },
    "small": {"align-uniform": _SMALL_ALIGN, "dino": _SMALL_DINO},
    "full": {
        "align-uniform": Recipe(
            "align-uniform",
            ConvLayout(
                (96, 192, 384, 384, 192), (0, 1, 4), pooled=True, grid=8, hidden=(4096, 4096)
            ),
            images=105_000,
            side=128,
            views=(View(64, (0.08, 1), (0.4, 0.4, 0.4, 0.4), gray=0.2),) * 2,
            pretraining=Schedule(200, 768, "sgd", 0.36, (1e-4, 1e-4), drops=(155, 170, 185)),
            probe=Schedule(100, 128, "adamw", 1e-3, drops=(60, 80), factor=0.2),
            fine_tuning=Schedule(100, 128, "adamw", 1e-4, (1e-4, 1e-4), drops=(60, 80), factor=0.2),
            tuning_view=View(64),
            classes=100,
        ),
        "dino": Recipe(
            "dino",
            ViTLayout(
                224, 16, 384, 12, 6, hidden=2048, bottleneck=256, output=65_536, drop_path=0.1
            ),
            images=50_000,
            side=256,
            views=_dino_views(224, 96, 8),
            pretraining=Schedule(100, 64, "adamw", 5e-4 * 64 / 256, (0.04, 0.4), 10, clip=3),
            probe=Schedule(100, 128, "sgd", 1e-3 * 128 / 256),
            fine_tuning=Schedule(30, 128, "adamw", 5e-5, (0.05, 0.05)),
            tuning_view=View(224),
        ),
    },
}
