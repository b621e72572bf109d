"""The three kinds of file in which TFDS keeps serialised examples."""

import struct
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from eld_jax.sources.formats.parquet import open_parquet

_RECORDS_PER_READ = 256
_CRC_MASK = 0xA282EAD8


def _tfrecord(path: Path) -> Iterator[bytes]:
    """A record is its length, a checksum, its data and a checksum."""
    size = path.stat().st_size
    with path.open("rb") as stream:
        while len(header := stream.read(12)) == 12:
            (length,) = struct.unpack("<Q", _checked(header))
            if stream.tell() + length + 4 > size:
                return
            yield _checked(stream.read(length + 4))


def _checked(block: bytes) -> bytes:
    import google_crc32c

    crc = google_crc32c.value(data := block[:-4])
    if ((crc >> 15 | crc << 17) + _CRC_MASK) % 2**32 != int.from_bytes(block[-4:], "little"):
        raise ValueError("a record is damaged")
    return data


def _array_record(path: Path) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    with closing(ArrayRecordReader(str(path))) as reader:
        count = reader.num_records()
        for start in range(0, count, _RECORDS_PER_READ):
            yield from reader.read(start, min(start + _RECORDS_PER_READ, count))


def _parquet(path: Path) -> Iterator[bytes]:
    with path.open("rb") as stream:
        for rows in open_parquet(stream).iter_batches(_RECORDS_PER_READ, columns=["data"]):
            yield from rows["data"].to_pylist()


READERS: dict[str, Callable[[Path], Iterator[bytes]]] = {
    "tfrecord": _tfrecord,
    "array_record": _array_record,
    "parquet": _parquet,
}
