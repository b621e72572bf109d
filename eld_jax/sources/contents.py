"""Which of a source's files are read. None that may hold images is left out unseen."""

import os
import posixpath
import re
import stat
from collections.abc import Iterator, Sequence
from functools import cache, partial
from itertools import accumulate, chain
from pathlib import Path
from typing import IO

import pyarrow as pa

from eld_jax.errors import InputError, Unreadable
from eld_jax.files.locations import Location, map_near
from eld_jax.files.remote import RemotePath
from eld_jax.sources import kinds, sidecars, unpacked
from eld_jax.sources.base import Piece, Request, Shard
from eld_jax.sources.batch import StoredFile, printable
from eld_jax.sources.containers import open_container
from eld_jax.sources.formats import tiff_stacks
from eld_jax.sources.formats.loose_files import Extra, LooseFiles, common_folder
from eld_jax.sources.formats.numpy_files import holds_large_objects
from eld_jax.sources.inventory import LARGE_BYTES, sort_out
from eld_jax.sources.kinds import Kind
from eld_jax.sources.left_out import LeftOut, way_to_ignore
from eld_jax.sources.locate import Found, neighbours
from eld_jax.sources.metadata_files import Metadata, is_metadata
from eld_jax.sources.names import Repeats
from eld_jax.sources.options import ReadOptions

# A download is unpacked where it lies, and a set of shards is not.
_FEW_ARCHIVES = 8
_HUGGING_FACE_CACHE = re.compile(r"cache-[0-9a-f]+(_\w+)?\.arrow")
_HUGGING_FACE_MARKS = ("state.json", "dataset_info.json")


def identify(root: Location, name: str) -> Kind:
    path = root / name

    def open_file() -> IO[bytes]:
        if isinstance(path, Path) and not stat.S_ISREG(path.stat().st_mode):
            return open(os.devnull, "rb")  # A pipe would never end.
        return path.open("rb")

    return tiff_stacks.identify(name, open_file, lambda: StoredFile.of(path, name).size)


class Contents:
    """
    Attributes:
        refusals: Each would stop a run. They are gathered so that `eld inspect` can show them.
        columns: Those of the loose images.
    """

    def __init__(self, title: str, found: Found, options: ReadOptions):
        self._title, self._found, self._options = title, found, options
        self._root, self._given = found.root, len(found.names)
        # A pattern or a list names images, whose captions and labels lie beside them all the same.
        self._names = names = [*found.names, *neighbours(found, options)]
        self._size = cache(lambda index: StoredFile.of(found.root / names[index], "").size)
        self._inventory = inventory = sort_out(names, self._identify, self._size, options)
        given = set(found.names) if self._given < len(names) else None
        self.left_out = [each for each in inventory.left_out if not given or each.name in given]
        self.refusals = list(filter(None, [inventory.refusal(title, names)]))
        self.columns: list[str] = []
        self.loose = self._loose_files()
        containers = self._without_copies(self._without_asides(self._open_containers()))
        self.containers = list(containers.values())
        self._refuse_arrays_beside_images(containers)
        self._refuse_what_is_unknown()

    def _identify(self, indices: Sequence[int]) -> Iterator[Kind]:
        def one(index: int) -> Kind:
            return identify(self._root, self._names[index]) if index < self._given else kinds.TEXT

        return map_near(self._root, one, indices)

    def _loose_files(self) -> LooseFiles:
        names, found, options = self._names, self._inventory, self._options
        images = [index for index in found.images if index < self._given]
        own = [names[index] for index in images] if len(images) < len(names) else names
        tables = [names[i] for i in found.kinds if images and is_metadata(names[i])]
        metadata = Metadata(tables, self._root.__truediv__, options)
        if metadata.columns:
            self.left_out = [each for each in self.left_out if each.name not in tables]
        listed = self._found.records
        self.columns = [*metadata.columns, *sidecars.parsed(listed[0] if listed else None)]
        for index in images[:8]:
            self.columns += (files := found.beside.get(index, {}))
            if "json" in files and isinstance(path := self._root / names[files["json"]], Path):
                self.columns += sidecars.parsed(path.read_bytes() if path.is_file() else None)

        ids = None
        if self._found.is_listed and len(set(own)) < len(own):
            ids = Repeats().told_apart(pa.array(map(printable, own), pa.string())).to_pylist()
        folders = {name.rpartition("/")[0] for name in own} if found.beside else ()
        is_wanted = bool(options.columns or options.with_sidecars or len(folders) == 1)
        extras = {}
        is_plain = not (found.beside or found.kinds or metadata.has_records or listed or ids)
        for row, index in enumerate(() if is_plain else images):
            beside = {
                suffix: names[other]
                for suffix, other in found.beside.get(index, {}).items()
                if is_wanted and sidecars.is_needed(suffix, options)
            }
            record = listed[index] if listed else metadata.record_of(names[index])
            extra = Extra(beside, record, ids and ids[row], found.kinds.get(index) is kinds.RAW)
            if any(extra):
                extras[row] = extra
        common = common_folder(own) if self._found.is_listed else ""
        return LooseFiles(self._root, own, options, extras, common, len(folders) > 1)

    def _open_containers(self) -> dict[int, Shard]:
        def one(index: int) -> Shard | LeftOut | InputError:
            name, kind = self._names[index], self._inventory.kinds[index]
            path = self._root / name
            path = path.pinned() if isinstance(path, RemotePath) else path
            file = StoredFile.of(path, name)
            if self._given > 1 and _is_hugging_face_cache(path):
                return LeftOut(name, "Hugging Face's cache of the dataset beside it", True)
            try:
                shard = open_container(kind, path, file, options=self._options)
            except (
                Unreadable
            ) as error:  # It cannot even be listed. The others are read all the same.
                return (
                    error
                    if self._given == 1
                    else Shard(partial(_fail, error), file, kind=kind.name)
                )
            except InputError as error:
                return error
            is_alone = self._given == 1 or index in self._inventory.owned
            if not (shard or is_alone) and kind is kinds.NUMPY and holds_large_objects(path, file):
                return InputError(
                    f"{self._title} holds {name}, whose pickled objects may be images and are "
                    f"never loaded; convert it, or leave it out with {way_to_ignore([name])}"
                )
            return shard or LeftOut(name, "holds no images")

        indices, shards = self._inventory.with_role("container"), {}
        indices = list({self._names[index]: index for index in indices}.values())
        for index, result in zip(indices, map_near(self._root, one, indices), strict=True):
            if isinstance(result, Shard):
                shards[index] = result
            elif isinstance(result, InputError):
                self.refusals.append(result)
            elif not (is_metadata(result.name) and self.columns):
                self.left_out.append(result)
        return shards

    def _without_asides(self, shards: dict[int, Shard]) -> dict[int, Shard]:
        """Masks and features are read only if there is nothing else."""
        has_others = self.loose.names or not all(each.is_aside for each in shards.values())
        kept = {}
        for index, shard in shards.items():
            is_array = self._inventory.kinds[index] in kinds.ARRAYS
            if is_array and shard.count == 1 and index in self._inventory.owned:
                reason = "an array that belongs to the image of its name"
            elif shard.is_aside and has_others:
                reason = "arrays of features or masks"
            else:
                kept[index] = shard
                continue
            self.left_out.append(LeftOut(self._names[index], reason, True))
        return kept

    def _without_copies(self, shards: dict[int, Shard]) -> dict[int, Shard]:
        archives = [i for i in shards if self._inventory.kinds[i] in (kinds.TAR, kinds.ZIP)]
        if not archives or self._given == len(archives):
            return shards
        inside: dict[str, list[str]] = {unpacked.folder_of(self._names[i]): [] for i in archives}
        for name in chain(self.loose.names, (self._names[index] for index in shards)):
            for folder in accumulate(name.split("/")[:-1], posixpath.join):
                if folder in inside:
                    inside[folder].append(name)
        kept = dict(shards)
        for index in archives:
            files = inside[unpacked.folder_of(name := self._names[index])]
            if not files and len(archives) <= _FEW_ARCHIVES and self.loose.names:
                is_here = unpacked.starts_among(shards[index], self.loose.names)
                files = list(self.loose.names) if is_here else []
            if files:
                if (rest := unpacked.rest_of(kept.pop(index), self._root, files)) is None:
                    self.left_out.append(LeftOut(name, "a copy of the files beside it", True))
                else:
                    kept[index] = rest
        return dict(sorted(kept.items()))

    def _refuse_arrays_beside_images(self, shards: dict[int, Shard]) -> None:
        """Either may be a copy or a preview of the other. Files that were named are all read."""
        arrays = [index for index in shards if self._inventory.kinds[index] in kinds.ARRAYS]
        files = [*self.loose.names[:1], *(self._names[i] for i in sorted(shards.keys() - arrays))]
        if arrays and files and self._found.is_folder:
            names, count = [self._names[i] for i in arrays], shards[arrays[0]].count
            self.refusals.append(
                InputError(
                    f"{self._title} holds {count:,} image(s) in the array {names[0]}, and others "
                    f"in files such as {files[0]}; give the path of those that you mean, or leave "
                    f"the arrays out with {way_to_ignore(names)}"
                )
            )

    def _refuse_what_is_unknown(self) -> None:
        """A file of no known format that is larger than all the images may be the real set."""
        found = self._inventory
        unknown = [i for i in found.with_role("unknown") if self._size(i) >= LARGE_BYTES]
        if not unknown or not (self.loose.names or self.containers):
            return
        largest = max(unknown, key=self._size)
        sizes = accumulate(file.size for file in self.files())
        if not any(total >= self._size(largest) for total in sizes):
            names = [self._names[largest], *(self._names[i] for i in unknown if i != largest)]
            self.refusals.append(
                InputError(
                    f"{self._title} holds {names[0]}, which is of no known format and larger than "
                    f"all of its images; convert it, or leave it out with {way_to_ignore(names)}"
                )
            )

    def shards(self) -> list[Shard]:
        return [*self.loose.shards(), *self.containers]

    def files(self) -> Iterator[StoredFile]:
        yield from (shard.file for shard in self.containers if shard.file)
        yield from self.loose.files()


def _is_hugging_face_cache(path: Location) -> bool:
    marks = (path.parent / mark for mark in _HUGGING_FACE_MARKS)
    return bool(_HUGGING_FACE_CACHE.fullmatch(path.name)) and any(m.is_file() for m in marks)


def _fail(error: Unreadable, _: Request) -> Iterator[Piece]:
    raise error
