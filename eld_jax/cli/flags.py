"""Options that several commands share, alone and in groups."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from eld_jax.options import Precision, Resize, ScoreKind, ValueRange

if TYPE_CHECKING:
    from eld_jax.measures.scorers.choice import ScorerChoice

ScorerOption = Annotated[
    str | None,
    typer.Option(
        "--scorer",
        help="A name from `eld scorers`, an eld-train run, or a .pth.tar. "
        "[default: a table's own, or fast]",
    ),
]
Seed = Annotated[int, typer.Option(min=0, max=2**31 - 1, help="Seeds every random draw.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int | None, typer.Option(min=1, help="Use a seeded uniform sample of this many.")]
Report = Annotated[str | None, typer.Option(metavar="FILE", help="Write an HTML report.")]
Pools = Annotated[list[str], typer.Argument(help="Image sources, score tables or plain scores.")]
By = Annotated[
    str | None, typer.Option(help="Split each pool into sources by label, folder or a column.")
]
ResNet = Annotated[
    str | None,
    typer.Option(
        help="timm's ResNet-18 or 50: a hub name or a folder. [default: timm/resnet50.a1_in1k]"
    ),
]
SourceRoots = Annotated[
    list[str] | None,
    typer.Option(help="Where the tables' data has moved to: once for all, or once for each."),
]


@dataclass(frozen=True)
class Content:
    content: Annotated[
        bool,
        typer.Option("--content", help="Embed the images too, to take in what they show."),
    ] = False
    encoder: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="DINOv2 or a ResNet: a hub name or a folder. NAME@70 looks at 70 pixels, "
            "and NAME@float16 is for a GPU. It implies --content. "
            "[default: a table's own, or facebook/dinov2-small]",
        ),
    ] = None


@dataclass(frozen=True)
class Scoring:
    resize: Annotated[
        Resize | None,
        typer.Option(
            help="bicubic is the official release's filter, and needs its own --reference."
        ),
    ] = None
    precision: Annotated[
        Precision,
        typer.Option(help="auto: the fastest known to be right. half: checked on your images."),
    ] = "auto"
    batch_size: Annotated[
        int | None, typer.Option(min=1, help="Images per step, over all devices.")
    ] = None
    views: Annotated[
        bool, typer.Option(help="--no-views scores only the whole image, which is quicker.")
    ] = True

    def of(self, scorer: str | None) -> "ScorerChoice":
        from eld_jax.measures.scorers.choice import ScorerChoice

        return ScorerChoice(scorer, **vars(self))


@dataclass(frozen=True)
class Pixels:
    value_range: Annotated[
        ValueRange | None,
        typer.Option(
            metavar="BLACK WHITE", help="The range of the values, such as -1 1 or 0 4095."
        ),
    ] = None
    normalised: Annotated[
        str | None,
        typer.Option(metavar="imagenet|clip|MEAN,SD", help="How floats were normalised."),
    ] = None
    bands: Annotated[
        str | None, typer.Option(metavar="R,G,B|GRAY", help="The bands to read, counted from 1.")
    ] = None
    ignore: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Files or folders not to read. Repeatable."),
    ] = None
    trim: Annotated[
        bool, typer.Option("--trim", help="Read only what lies inside flat borders.")
    ] = False


@dataclass(frozen=True)
class OneSource(Pixels):
    column: Annotated[str | None, typer.Option(help="The column, key or suffix of the images.")] = (
        None
    )


@dataclass(frozen=True)
class ReferencePixels:
    reference_column: Annotated[
        str | None, typer.Option(help="The reference's column, key or suffix.")
    ] = None
    reference_value_range: Annotated[
        ValueRange | None, typer.Option(metavar="BLACK WHITE", help="The reference's own range.")
    ] = None
    reference_normalised: Annotated[
        str | None, typer.Option(metavar="MEAN,SD", help="How the reference was normalised.")
    ] = None
    reference_bands: Annotated[
        str | None, typer.Option(metavar="R,G,B|GRAY", help="The reference's own bands.")
    ] = None


@dataclass(frozen=True)
class BothSides(ReferencePixels, Pixels):
    candidate_column: Annotated[
        str | None, typer.Option(help="The candidates' column, key or suffix.")
    ] = None


@dataclass(frozen=True)
class Reading(BothSides):
    reference: Annotated[
        str | None,
        typer.Option(
            help="Real images, their scores, or for --content their embeddings. "
            "[default: the scorer's own]"
        ),
    ] = None
    limit: Limit = None
    seed: Seed = 0
    source_root: SourceRoots = None
    reference_source_root: Annotated[
        str | None, typer.Option(help="The same for a table that is the reference.")
    ] = None
    score_kind: Annotated[
        ScoreKind | None,
        typer.Option(help="What plain scores are, where their name does not say."),
    ] = None
    reference_score_kind: Annotated[
        ScoreKind | None, typer.Option(help="The same for the reference, if it differs.")
    ] = None


@dataclass(frozen=True)
class Hosts:
    distributed: Annotated[
        bool, typer.Option("--distributed", help="Join the hosts of a Slurm job or a TPU pod.")
    ] = False
    coordinator: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="Join by hand: host 0's address.")
    ] = None
    host_count: Annotated[
        int | None, typer.Option("--hosts", min=1, help="Join by hand: how many hosts.")
    ] = None
    host_index: Annotated[
        int | None, typer.Option(min=0, help="Join by hand: this host, from 0.")
    ] = None

    def join(self) -> None:
        """Only when asked, as looking for a cluster may query the network."""
        if self != Hosts():
            from eld_jax.pipeline import hosts

            hosts.join(self.coordinator, self.host_count, self.host_index)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give Typer the fields of each parameter that is a dataclass, and the command the whole."""
    own = inspect.signature(command).parameters.values()
    groups = {
        each.name: each.annotation for each in own if dataclasses.is_dataclass(each.annotation)
    }
    fields = {name: inspect.signature(kind).parameters for name, kind in groups.items()}  # type: ignore[arg-type]
    flat = [
        field.replace(kind=field.KEYWORD_ONLY)
        for each in own
        for field in (fields[each.name].values() if each.name in groups else [each])
    ]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        for name, kind in groups.items():
            values[name] = kind(**{field: values.pop(field) for field in fields[name]})  # type: ignore[operator]
        command(**values)

    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in flat}
    return run
