"""What a file's name says: which sample it is part of, and whether a tool left it behind."""

import re
from collections.abc import Iterator
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from eld_jax.sources.keys import KeySet, id_keys

# `sd1.5_003.png` has one of these, and `a.mask.png` two.
_PART = r"\.[A-Za-z_][A-Za-z0-9_]*"
_LAST_PARTS = re.compile(rf"(?:{_PART}){{1,4}}$")
_MASKS = "mask|seg|segmentation|segmap|depth|depthmap|alpha|matte|trimap|label|labelmap|normal"
_MASK = re.compile(rf"\.(?:\w+_)?(?:{_MASKS})s?\d*(?:\.\w+)?$", re.IGNORECASE)
_DERIVED = re.compile(
    rf"({_MASKS}|latent|feat|feature|emb|embed|embedding|logit|activation|boxe?|mean|std)s?"
)
_SPLITS = ("train", "training", "val", "valid", "validation", "test", "of")
_LITTER = re.compile(
    r"(?:^|/)(?:\._[^/]*|__MACOSX|__pycache__|@eaDir|\.(?:DS_Store|AppleDouble|hg|svn|dvc|venv|tox"
    r"|nfs\w+|git\w*|[^/]*(?:cache|thumb|trash|checkpoint|snapshot|original|partial|lock)[^/]*))"
    r"(?:/|$)",
    re.IGNORECASE,
)


def is_litter(name: str) -> bool:
    """Thumbnails, resource forks and the copies that editors and other tools keep."""
    is_possible = name.startswith((".", "_", "@")) or "/." in name or "/_" in name or "/@" in name
    return is_possible and _LITTER.search(name) is not None


def stem_of(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and suffix.isidentifier() else name


def root_of(name: str) -> str:
    """What all the files of its sample start with."""
    return _LAST_PARTS.sub("", name)


def root_keys(names: pa.StringArray) -> np.ndarray:
    return id_keys(pc.replace_substring_regex(names, _LAST_PARTS.pattern, "", max_replacements=1))


def is_mask(name: str) -> bool:
    """As in `a.mask.png`. It is one only if there is an image `a`."""
    return _MASK.search(name) is not None


def is_derived(name: str, *, is_only_word: bool = False) -> bool:
    """Whether an array is called masks, latents, features or the like, as in `train_masks_01`."""
    words = re.findall("[a-z]+", stem_of(name.rpartition("/")[2]).lower())
    words = [word for word in words if word not in _SPLITS]
    return bool(words and _DERIVED.fullmatch(words[-1])) and not (is_only_word and words[1:])


class Repeats:
    """An archive that was appended to, or a list, may repeat a name. The second ends in `#2`."""

    def __init__(self) -> None:
        self._seen = KeySet()
        self._uses: dict[int, Iterator[int]] = {}

    def told_apart(self, names: pa.StringArray) -> pa.StringArray:
        keys = id_keys(names)
        distinct, firsts = np.unique(keys, return_index=True)
        is_new = ~self._seen.has(distinct)
        self._seen.add(distinct)
        if is_new.sum() == len(names):
            return names
        listed = names.to_pylist()
        for row in np.delete(np.arange(len(names)), firsts[is_new]).tolist():
            listed[row] += f"#{next(self._uses.setdefault(int(keys[row]), count(2)))}"
        return pa.array(listed, pa.string())
