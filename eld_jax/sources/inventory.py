"""Sort the files of a folder or an archive into images, what belongs to each, and the rest."""

from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from eld_jax.errors import InputError
from eld_jax.sources import kinds
from eld_jax.sources.kinds import Kind
from eld_jax.sources.left_out import LeftOut, way_to_ignore
from eld_jax.sources.names import is_derived, is_litter, is_mask, root_of, stem_of
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sidecars import USUAL_SUFFIXES

# A file that cannot be read is taken for a note on an image if it is small, or one of many such.
LARGE_BYTES, _MANY = 2**18, 10
_NOTES = tuple(f".{suffix}" for suffix in USUAL_SUFFIXES)
_ANNOTATIONS, _SAMPLED = (*USUAL_SUFFIXES, "xml", "yaml"), 256
_NOTABLE = (kinds.VIDEO, kinds.DRAWING)
# The files of one sample lie within this many places of each other, if they are together.
_NEIGHBOURS = 64


@dataclass
class Inventory:
    """Files are given by their positions among the names.

    Attributes:
        beside: The files that belong to an image or a container, by their suffixes.
        owned: Those files.
        strays: Captions, labels and masks whose image is not here.
    """

    images: list[int]
    kinds: dict[int, Kind] = field(default_factory=dict)
    beside: dict[int, dict[str, int]] = field(default_factory=dict)
    owned: set[int] = field(default_factory=set)
    strays: list[int] = field(default_factory=list)
    left_out: list[LeftOut] = field(default_factory=list)
    unreadable: list[int] = field(default_factory=list)

    def with_role(self, role: str) -> list[int]:
        return [index for index, kind in self.kinds.items() if kind.role == role]

    def refusal(self, source: object, names: Sequence[str]) -> InputError | None:
        if not self.unreadable:
            return None
        first, listed = self.kinds[self.unreadable[0]], [names[i] for i in self.unreadable]
        return InputError(
            f"{source} holds {listed[0]}, which may hold images and is {first.name}; "
            f"{first.advice}, or leave it out with {way_to_ignore(listed)}"
        )


def sort_out(
    names: Sequence[str],
    identify: Callable[[Sequence[int]], Iterator[Kind]],
    size: Callable[[int], int],
    options: ReadOptions,
    *,
    has_columns: bool = False,
) -> Inventory:
    """`has_columns` is whether the column option names a suffix here even if no file has it."""
    rest: list[int] = []
    found, is_ignored = Inventory([]), options.ignore and options.ignored()
    for index, name in enumerate(names):
        if is_ignored and is_ignored(name):
            found.left_out.append(LeftOut(name, "matched by --ignore"))
        elif is_litter(name):
            found.left_out.append(LeftOut(name, "a tool's own file or folder"))
        else:
            (found.images if name.lower().endswith(kinds.IMAGE_SUFFIXES) else rest).append(index)

    stems = {stem_of(names[i]) for i in found.images} if rest else ()
    unsure = [i for i in rest if not (names[i].endswith(_NOTES) and stem_of(names[i]) in stems)]
    found.kinds = _identified(unsure, names, identify)
    if by_content := found.with_role("image"):
        found.images = sorted(found.images + by_content)
        rest = sorted(set(rest).difference(by_content))
    aside = _set_aside(found, names, options.column, has_columns)
    if rest or aside:
        _attach(found, names, sorted([*rest, *aside]))
    found.left_out += [LeftOut(names[i], reason, True) for i, reason in aside.items() if reason]
    _judge_the_rest(found, names, size)
    return found


def _identified(
    indices: list[int], names: Sequence[str], identify: Callable[[Sequence[int]], Iterator[Kind]]
) -> dict[int, Kind]:
    """If a spread sample of many annotations is text, the rest with that suffix are not opened."""
    known: dict[int, Kind] = {}
    by_suffix = defaultdict(list)
    for index in indices:
        by_suffix[names[index].rpartition(".")[2]].append(index)
    for suffix in _ANNOTATIONS:
        alike = by_suffix[suffix]
        sample = alike[:: max(len(alike) // _SAMPLED, 1)]
        if len(sample) < len(alike) and all(kind is kinds.TEXT for kind in identify(sample)):
            known |= dict.fromkeys(alike, kinds.TEXT)
    rest = [index for index in indices if index not in known]
    known |= zip(rest, identify(rest), strict=True)
    return {index: known[index] for index in indices}


def _set_aside(
    found: Inventory, names: Sequence[str], column: str | None, has_columns: bool
) -> dict[int, str]:
    """Take the images that are not to be read from `found`, each with any reason worth a notice."""
    aside: dict[int, str] = {}
    if column:
        suffix = "." + column.lower().lstrip(".")
        others = [i for i in found.images if names[i][len(root_of(names[i])) :].lower() != suffix]
        if has_columns or len(others) < len(found.images):
            aside = dict.fromkeys(others, "")
            found.left_out += [LeftOut(names[i], f"not of the column {column}") for i in others]
    dotted = (i for i in found.images if names[i].count(".") > 1 or i in found.kinds)
    parts = [i for i in dotted if i not in aside and (is_mask(names[i]) or _is_raw(found, i))]
    if parts and not aside:
        whole = {root_of(names[i]) for i in set(found.images).difference(parts)}
        for index in parts:
            if root_of(names[index]) not in whole:
                found.strays.append(index)
            elif _is_raw(found, index):
                aside[index] = "the raw form of an image beside it"
            else:
                aside[index] = "the mask of an image beside it; its suffix, as a column, reads it"
    if aside:
        found.images = [index for index in found.images if index not in aside]
    return aside


def _is_raw(found: Inventory, index: int) -> bool:
    return found.kinds.get(index) is kinds.RAW


def _attach(found: Inventory, names: Sequence[str], files: list[int]) -> None:
    """A file belongs to the image whose name, with or without its suffix, is its longest start."""
    owners: defaultdict[str, list[int]] = defaultdict(list)
    for index in found.images:
        owners[stem_of(names[index])].append(index)
    for index in found.with_role("container"):
        if (stem := stem_of(names[index])) not in owners:
            owners[stem].append(index)
    wider: dict[str, list[int]] | None = None

    for index in files:
        name = names[index]
        start = stem_of(name)
        if start == name:
            continue
        chosen = owners.get(start)
        if chosen == [index] and name.endswith(".npy"):
            # `a.mask.npy` goes with `a.png`, though it is judged as a file of its own.
            for owner in owners.get(root := root_of(name), ()):
                if owner != index:
                    found.beside.setdefault(owner, {})[name[len(root) + 1 :].lower()] = index
        if chosen is None:
            wider = _by_other_names(found, names) if wider is None else wider
            chosen = wider.get(start)
        while chosen is None and (shorter := stem_of(start)) != start:
            chosen = owners.get(start := shorter)
        if chosen is None:
            if name.lower().endswith(_NOTES):
                found.strays.append(index)
            continue
        suffix = name[len(start) + 1 :].lower()
        for owner in chosen if len(chosen) == 1 else _nearest(found, names, chosen, index, suffix):
            if owner != index:
                found.beside.setdefault(owner, {})[suffix] = index
                found.owned.add(index)


def _by_other_names(found: Inventory, names: Sequence[str]) -> dict[str, list[int]]:
    """`a.png.txt` belongs to `a.png`, and `a.cls` to both `a.left.png` and `a.right.png`."""
    owners = defaultdict(list)
    for index in found.images:
        for start in {names[index], root_of(names[index])}:
            owners[start].append(index)
    return dict(owners)


def _nearest(
    found: Inventory, names: Sequence[str], owners: list[int], index: int, suffix: str
) -> Iterator[int]:
    """Of images that repeat one name, as in joined archives, the nearest that still lacks one."""
    place = bisect(owners, index)
    by_name = defaultdict(list)
    for owner in owners[max(place - _NEIGHBOURS, 0) : place + _NEIGHBOURS]:
        by_name[names[owner]].append(owner)
    for alike in by_name.values():
        yield min(
            alike, key=lambda i: abs(i - index) + _NEIGHBOURS * (suffix in found.beside.get(i, ()))
        )


def _judge_the_rest(found: Inventory, names: Sequence[str], size: Callable[[int], int]) -> None:
    systematic = Counter(kind for index, kind in found.kinds.items() if index in found.owned)
    for index, kind in found.kinds.items():
        is_owned = index in found.owned
        if kind.role == "unreadable":
            is_note = is_owned and (systematic[kind] >= _MANY or size(index) < LARGE_BYTES)
            if is_derived(names[index]):
                found.left_out.append(LeftOut(names[index], "named as features or masks", True))
            elif not is_note:
                found.unreadable.append(index)
        elif kind.role in ("other", "unknown") and not is_owned:
            is_notable = kind in _NOTABLE or (kind.role == "unknown" and size(index) >= LARGE_BYTES)
            found.left_out.append(LeftOut(names[index], kind.name, is_notable))
