"""Parquet shards, with the features that make Hugging Face's `datasets` decode their images."""

import json
import os
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from eld_jax.curation.export.encoding import for_pillow
from eld_jax.curation.export.formats import columns
from eld_jax.curation.export.formats.base import Format, Layout, Samples, key_of
from eld_jax.curation.export.formats.columns import CLASS, DESCRIPTIONS, FILE, IMAGE, LABEL
from eld_jax.curation.export.work import Receipt

_PICTURE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
_VALUES = {pa.string(): "string", pa.int64(): "int64", pa.binary(): "binary"}
# A reader holds a whole row group.
_GROUP_BYTES, _GROUP_ROWS = 2**22, 1000


class Parquet(Format):
    def __init__(self, layout: Layout):
        super().__init__(layout)
        self._others = columns.other_columns(layout)
        kinds = {IMAGE: _PICTURE, **DESCRIPTIONS, FILE: pa.string()}
        for name, suffix in self._others.items():
            kinds[name] = _PICTURE if columns.is_picture(suffix) else pa.binary()
        features: dict[str, Any] = {
            name: {"_type": "Image"}
            if kind == _PICTURE
            else {"_type": "Value", "dtype": _VALUES[kind]}
            for name, kind in kinds.items()
        }
        if names := layout.classes.names:
            features[CLASS] = {"_type": "ClassLabel", "names": names}
        self._schema = pa.schema(
            kinds, {"huggingface": json.dumps({"info": {"features": features}})}
        )

    def write(self, shard: int, samples: Samples) -> Receipt:
        name, small = f"train-{shard:05d}-of-{self.layout.shards:05d}.parquet", [LABEL, CLASS]
        with (
            pa.OSFile(os.fsencode(self.layout.folder / name), "wb") as stream,
            pq.ParquetWriter(
                stream,
                self._schema,
                # The images are compressed already.
                compression=dict.fromkeys((*DESCRIPTIONS, FILE), "zstd"),
                use_dictionary=small,
                write_statistics=small,
            ) as writer,
        ):
            for rows in self._groups(name, samples):
                writer.write_batch(pa.RecordBatch.from_pylist(rows, self._schema))
        return self.receipt(name, range(len(self.layout.numbers(shard))))

    def _groups(self, name: str, samples: Samples) -> Iterator[list[dict[str, Any]]]:
        rows: list[dict[str, Any]] = []
        size = 0
        for offset, (number, record) in enumerate(samples):
            pixels, key = self.layout.options_of(record), key_of(number)
            image, suffix = for_pillow(record.image_bytes(), record.suffix, pixels)
            row = columns.described(record, self.layout)
            row[IMAGE], row[FILE] = (image, f"{key}.{suffix}"), f"{name}:{offset}"
            for column, suffix in self._others.items():
                if (content := record.files.get(suffix)) is not None:
                    is_picture = columns.is_picture(suffix)
                    row[column] = (content, f"{key}.{suffix}") if is_picture else content
            rows.append(row)
            size += len(image) + sum(map(len, record.files.values()))
            if size >= _GROUP_BYTES or len(rows) == _GROUP_ROWS:
                yield rows
                rows, size = [], 0
        if rows:
            yield rows
