"""Prepared TensorFlow Datasets, read with no TensorFlow and no network.

TFDS's own loader imports whatever module `features.json` names, so that file is read here.
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from eld_jax.errors import InputError, reading
from eld_jax.sources import base, kinds
from eld_jax.sources.base import Piece, Shard, Source, Stored, at_hand
from eld_jax.sources.batch import BUILT_IN_COLUMNS, Batch, StoredFile
from eld_jax.sources.formats.records import READERS
from eld_jax.sources.left_out import LeftOut
from eld_jax.sources.options import ReadOptions
from eld_jax.sources.sidecars import as_text, from_records

PREFIX = "tfds:"
_INFO, _FEATURES = "dataset_info.json", "features.json"
DESCRIPTIONS = frozenset({_INFO, _FEATURES})
_EXAMPLES_PER_PIECE = 64
_NAME = re.compile(r"(?P<name>\w+)(/(?P<config>[\w.+-]+))?(:(?P<version>[\d.*]+))?")


@dataclass(frozen=True)
class Request:
    """`tfds:NAME[/CONFIG][:VERSION][@SPLIT]`, or `tfds:FOLDER[@SPLIT]`.

    A split is as in TFDS: `train`, `train[:10%]` or `train+test`.
    """

    dataset: str
    split: str | None

    @classmethod
    def parse(cls, text: str) -> "Request":
        match = re.fullmatch(r"(.*?)(?:@([\w.\-+:%\[\] ]+))?", text.removeprefix(PREFIX), re.DOTALL)
        assert match is not None
        return cls(*match.groups())

    @property
    def name(self) -> re.Match[str] | None:
        return _NAME.fullmatch(self.dataset)

    def folders(self) -> list[Path]:
        """The newest version of a name, or else every prepared dataset at a path."""
        if name := self.name:
            root = data_folder() / name["name"]
            config = name["config"] or _default_config(root)
            found = _prepared(root / config, name["version"] or "*")
            if found:
                return [max(found, key=lambda folder: [*map(int, folder.name.split("."))])]
        path = Path(self.dataset).expanduser()
        if not self.dataset or not path.is_dir():
            return []
        return [path] if _is_prepared(path) else _prepared(path, "*") + _prepared(path, "*/*")


def data_folder() -> Path:
    return Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser()


def _is_prepared(folder: Path) -> bool:
    return (folder / _INFO).is_file() and (folder / _FEATURES).is_file()


def _prepared(root: Path, pattern: str) -> list[Path]:
    """TFDS names a folder by its version once it is whole."""
    versions = (path for path in root.glob(pattern) if re.fullmatch(r"\d+\.\d+\.\d+", path.name))
    return sorted(filter(_is_prepared, versions))


def _default_config(root: Path) -> str:
    path = root / ".config/metadata.json"
    with reading(path):
        return json.loads(path.read_bytes())["default_config_name"] if path.exists() else ""


def prepared_among(root: Path, names: list[str]) -> list[Path]:
    """The prepared datasets in a folder, from the names of its files."""
    folders = ((root / name).parent for name in names if name.endswith(_INFO))
    return [folder for folder in folders if _is_prepared(folder)]


def is_part_of(prepared: Path, path: Path) -> bool:
    return path.parent == prepared and not path.name.lower().endswith(kinds.IMAGE_SUFFIXES)


def open_named(text: str, options: ReadOptions) -> Source:
    request = Request.parse(text)
    if folders := request.folders():
        return open_folder(text, folders, request.split, options)
    if not request.name:
        raise InputError(f"{text} is neither a TFDS name nor a prepared folder")
    raise InputError(
        f"{text} is not prepared in {data_folder()}; set TFDS_DATA_DIR to where it is, or fetch "
        "it with eld-train --download"
    )


def open_folder(name: str, folders: list[Path], split: str | None, options: ReadOptions) -> Source:
    """The split is `train` by default, or the only one."""
    from tensorflow_datasets.core import dataset_info, naming, splits

    if len(folders) > 1:
        listed = ", ".join(map(str, folders[:5]))
        raise InputError(f"{name} holds {len(folders)} TFDS datasets; name one, such as {listed}")
    (folder,) = folders
    with reading(folder / _FEATURES):
        features = dict(_flatten(json.loads((folder / _FEATURES).read_bytes())))
    image = _image_feature(name, features, options)
    for column in options.columns:
        if column not in (*features, *BUILT_IN_COLUMNS):
            raise InputError(f"{name} has no feature {column!r}; it has {', '.join(features)}")
    columns = tuple(column for column in options.columns if column in features)
    metadata = tuple(
        k for k, is_image in features.items() if options.with_sidecars and not is_image
    )

    with reading(folder / _INFO):
        info = dataset_info.read_proto_from_builder_dir(folder)
        file_format = info.file_format or "tfrecord"
        if file_format not in READERS:
            raise InputError(f"{name} is stored as {file_format}, not as {', '.join(READERS)}")
        template = naming.ShardedFileTemplate(
            data_dir=folder, dataset_name=info.name, filetype_suffix=file_format
        )
        available = splits.SplitDict.from_proto(info.splits, template)
        split = split or (next(iter(available)) if len(available) == 1 else "train")
        spans, counts = _spans(name, available, split)

    files = [StoredFile.of(path, path.name) for path in spans]
    shards = []
    for (path, rows), file in zip(spans.items(), files, strict=True):
        reader = _Reader(path, file, counts[path], rows, file_format, image, columns, metadata)
        offered = tuple(key for key, is_image in features.items() if not is_image)
        count = sum(map(len, rows))
        shards.append(Shard(reader.pieces, file, count, columns=offered, kind="TFDS"))
    full_name = "/".join(filter(None, (info.name, info.config_name)))
    root = folder.resolve()
    stored = Stored((f"{PREFIX}{root}@{split}",), root, files.__iter__)
    title = f"{PREFIX}{full_name}:{info.version}@{split}"
    others = [each for each in available if not re.search(rf"\b{re.escape(each)}\b", split)]
    left_out = [LeftOut(each, "another split") for each in others if split != "all"]
    includes = partial(_includes, {path.name: rows for path, rows in spans.items()})
    return Source(name, title, shards, options, stored, includes, left_out=left_out)


def _spans(
    name: str, available: Any, split: str
) -> tuple[dict[Path, list[range]], dict[Path, int]]:
    """The rows that a split takes of each file, and how many each has."""
    from tensorflow_datasets.core import splits

    try:
        asked = splits.AbstractSplit.from_spec(split.replace(" ", ""))
        instructions = available[asked].file_instructions
    except (KeyError, ValueError, AssertionError):
        raise InputError(
            f"{name} has no split {split!r}; choose from {', '.join(available)}, as in "
            f"{PREFIX}NAME@SPLIT or {PREFIX}NAME@SPLIT[:10%]"
        ) from None
    spans: dict[Path, list[range]] = {}
    counts = {Path(each.filename): each.examples_in_shard for each in instructions}
    for each in sorted(instructions, key=lambda each: each.skip):
        rows = spans.setdefault(Path(each.filename), [])
        start = max([each.skip, *(earlier.stop for earlier in rows)])  # Slices may overlap.
        rows.append(range(start, each.skip + each.take))
    return {path: spans[path] for path in counts}, counts


def _includes(spans: dict[str, list[range]], ids: pa.StringArray) -> np.ndarray:
    parts = (each.rpartition(":") for each in ids.to_pylist())
    found = (any(int(row) in rows for rows in spans.get(file, ())) for file, _, row in parts)
    return np.fromiter(found, bool, len(ids))


def _flatten(feature: dict[str, Any], key: str = "") -> Iterator[tuple[str, bool]]:
    """Each feature's key in an example, and whether it is an encoded picture.

    TFDS has written this file both as `type` and `content`, and as a protocol buffer in JSON.
    """
    kind = (feature.get("pythonClassName") or feature["type"]).rpartition(".")[2]
    content = feature.get("featuresDict") or feature.get("image") or feature.get("content") or {}
    if kind == "FeaturesDict":
        is_proto = "featuresDict" in feature or feature.get("proto_cls")
        for name, inner in (content["features"] if is_proto else content).items():
            yield from _flatten(inner, f"{key}/{name}" if key else name)
    else:
        # A float image is a PNG of its raw bytes, which is no picture.
        yield key, kind == "Image" and content.get("dtype") != "float32"


def _image_feature(name: str, features: dict[str, bool], options: ReadOptions) -> str:
    images = [key for key, is_image in features.items() if is_image]
    if not images:
        raise InputError(f"{name} has no feature of integer images; it has {', '.join(features)}")
    chosen = options.column or (images[0] if len(images) == 1 else "image")
    if chosen not in images:
        raise InputError(
            f"{name} has the images {', '.join(images)}; choose one, as in "
            f"{options.column_flag} {images[0]}"
        )
    return chosen


@dataclass(frozen=True)
class _Reader:
    path: Path
    file: StoredFile
    count: int
    spans: list[range]
    file_format: str
    image: str
    columns: tuple[str, ...]
    metadata: tuple[str, ...]

    def pieces(self, request: base.Request) -> Iterator[Piece]:
        from tensorflow_datasets.proto import tf_example_pb2

        numbered = enumerate(READERS[self.file_format](self.path))
        spans = (
            request.blocks(self.file, s.stop, _EXAMPLES_PER_PIECE, s.start) for s in self.spans
        )
        for rows in chain.from_iterable(spans):
            wanted, examples, row = set(rows.tolist()), [], -1
            with reading(self.path):
                try:
                    for row, record in numbered:
                        if row in wanted:
                            example = tf_example_pb2.Example.FromString(record)
                            examples.append(example.features.feature)
                        if row == rows[-1]:
                            break
                finally:  # Those before any damage count.
                    if examples:
                        yield at_hand(self._batch(examples, rows[: len(examples)]))
                if row < rows[-1]:
                    raise ValueError(f"it has fewer than its {self.count} examples")

    def _batch(self, examples: list[Any], rows: Any) -> Batch:
        def texts(names: tuple[str, ...]) -> dict[str, list[str | None]]:
            return {name: [_text(each.get(name)) for each in examples] for name in names}

        images = [next(iter(each[self.image].bytes_list.value), None) for each in examples]
        described = self.file.rows(rows, [label or None for label in texts(("label",))["label"]])
        return Batch(described, images, texts(self.columns), from_records(texts(self.metadata)))


def _text(feature: Any) -> str | None:
    if feature is None or (kind := feature.WhichOneof("kind")) is None:
        return None
    return ",".join(as_text(value) or "" for value in getattr(feature, kind).value)
