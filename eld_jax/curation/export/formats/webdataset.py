"""Tar shards in which every sample has the same files, as Hugging Face's `datasets` requires."""

import tarfile
from functools import cache, lru_cache

from PIL import Image

from eld_jax.curation.export.encoding import encoded, for_pillow
from eld_jax.curation.export.formats.base import Format, Layout, Samples, key_of, text_of
from eld_jax.curation.export.formats.columns import is_picture
from eld_jax.curation.export.json_types import JsonTypes
from eld_jax.curation.export.records import Files, Record
from eld_jax.curation.export.work import Receipt

# Readers decode many other kinds of file by their suffixes, and would fail on an empty one.
_MAY_BE_EMPTY = ("txt", "text", "caption", "prompt", "xml", "yaml", "bin")
_BUFFER_BYTES = 2**21
_KEY, _SIZE, _CHECKSUM = slice(0, len(key_of(0))), slice(124, 135), slice(148, 154)
_PADDING = [bytes(-size % tarfile.BLOCKSIZE) for size in range(tarfile.BLOCKSIZE)]


class WebDataset(Format):
    takes_text = True

    def __init__(self, layout: Layout):
        super().__init__(layout)
        suffixes, counts = layout.tally.suffixes, layout.tally.files
        self._is_mixed = len(suffixes) > 1
        # Image decoders go by the content.
        self._suffix = "jpg" if "jpg" in suffixes else "png" if self._is_mixed else min(suffixes)
        some_lack_it = counts.get("json", layout.count) < layout.count
        self._json = JsonTypes(layout.tally.json_types, some_lack_it=some_lack_it)
        self._blanks = {s: blank for s, blank in (("txt", b""), ("json", b"{}")) if s in counts}
        self._renamed = {}
        for suffix in (each for each in layout.other_files() if counts[each] < layout.count):
            if not is_picture(suffix) and suffix.rpartition(".")[2] not in _MAY_BE_EMPTY:
                self._renamed[suffix] = f"{suffix}.bin"
            blank = _empty_picture() if is_picture(suffix) else b""
            self._blanks[self._renamed.get(suffix, suffix)] = blank

    def leaders(self) -> list[int]:
        return self._json.leaders()

    def write(self, shard: int, samples: Samples) -> Receipt:
        name, members = f"{shard:06d}.tar", []
        with (self.layout.folder / name).open("wb", _BUFFER_BYTES) as tar:
            for number, record in samples:
                key = key_of(number).encode()
                for suffix, content in self._files(record).items():
                    size = len(content)
                    padding = _PADDING[size % tarfile.BLOCKSIZE]
                    tar.writelines((_header(key, suffix, size), content, padding))
                members.append(f"{key_of(number)}.{self._suffix}")
            tar.write(bytes(2 * tarfile.BLOCKSIZE))
        return self.receipt(name, members)

    def _files(self, record: Record) -> Files:
        """The image comes first."""
        image, classes = record.image_bytes(), self.layout.classes
        if self._is_mixed:
            image, _ = for_pillow(image, record.suffix, self.layout.options_of(record))
        files = {self._suffix: image, **self._blanks}
        for suffix, content in record.files.items():
            if suffix == "json":
                files[suffix] = self._json.fitted(content)
            elif suffix == "txt" and not content.isascii():
                files[suffix] = (text_of(content) or "").encode()
            elif suffix not in ("cls", "label"):
                files[self._renamed.get(suffix, suffix)] = content
        if classes.has_labels:
            label, number = classes.label_and_number(record)
            own = record.files.get("cls", b"")
            files["cls"] = own if own.strip() == (text := b"%d" % number) else text
            if classes.needs_text:
                files["label"] = (label or "").encode()
        return files

    def finish(self) -> None:
        if self.layout.shards == 1:  # Or the manifest, as common a kind of file, would be loaded.
            self.write_card(["*.tar"])


@cache
def _empty_picture() -> bytes:
    return encoded(Image.new("L", (1, 1)), "PNG")


def _header(key: bytes, suffix: str, size: int) -> bytes:
    """As `tarfile` writes it, which takes longer than copying a small image."""
    template = _template(suffix)
    if template is None or len(key) != _KEY.stop or size >= 8**11:
        return _by_tarfile(f"{key.decode()}.{suffix}", size)
    before, between, after, rest = template
    digits = b"%011o" % size
    return b"%b%b%b%b%06o%b" % (key, before, digits, between, rest + sum(key + digits), after)


@lru_cache
def _template(suffix: str) -> tuple[bytes, bytes, bytes, int] | None:
    """What lies between the fields that vary, and its part of the checksum."""
    block = _by_tarfile(f"{key_of(0)}.{suffix}", 0)
    if len(block) > tarfile.BLOCKSIZE:  # A long name takes a header of its own.
        return None
    rest = int(block[_CHECKSUM], 8) - sum(block[_KEY] + block[_SIZE])
    before, between = block[_KEY.stop : _SIZE.start], block[_SIZE.stop : _CHECKSUM.start]
    return before, between, block[_CHECKSUM.stop :], rest


def _by_tarfile(name: str, size: int) -> bytes:
    header = tarfile.TarInfo(name)
    header.size = size
    return header.tobuf()
