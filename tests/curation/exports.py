"""What the tests of exports share."""

import csv
import tarfile
from typing import get_args

from eld_jax import select_images
from eld_jax.options import ExportFormat

FORMATS = get_args(ExportFormat)


def everything(pools, count, scorer):
    return select_images(pools, count, method="uniform", scorer=scorer, keep_blanks=True)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def manifest(export):
    with open(export / "manifest.csv", newline="") as stream:
        return list(csv.DictReader(stream))


def members(shard):
    with tarfile.open(shard) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive}


def load_dataset(export):
    import datasets

    datasets.disable_progress_bars()
    # It reads HF_HOME when it is first imported, which may be before the tests have set that.
    splits = datasets.load_dataset(str(export), cache_dir=f"{export}-cache")
    assert list(splits) == ["train"]
    return splits["train"]
