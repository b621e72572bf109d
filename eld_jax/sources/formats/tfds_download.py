"""Fetch a dataset of the TFDS catalogue and prepare it, with no TensorFlow."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from types import SimpleNamespace
from typing import Any

import filelock
import numpy as np
from PIL import Image

from eld_jax.decode.layouts import channels_last
from eld_jax.errors import InputError
from eld_jax.sources.formats.tfds import PREFIX, Request, data_folder

log = logging.getLogger(__name__)


def prepare_if_missing(source: str) -> None:
    """Does nothing unless `source` is a `tfds:NAME` that is not prepared."""
    request = Request.parse(source)
    if not source.startswith(PREFIX) or not (name := request.name) or request.folders():
        return
    import tensorflow_datasets as tfds

    try:
        # `tfds.builder` would ask a remote index about a name that it does not know.
        kind = tfds.core.registered.imported_builder_cls(name["name"])
    except tfds.core.DatasetNotFoundError:
        raise InputError(f"the TFDS catalogue has no dataset {name['name']}") from None
    root = data_folder()
    root.mkdir(parents=True, exist_ok=True)
    log.info("preparing %s in %s", source, root)
    try:
        with (
            filelock.FileLock(root / ".eld-jax.lock"),
            redirect_stdout(sys.stderr),
            _shuffling_plainly(),
        ):
            builder = kind(
                data_dir=root,
                config=name["config"],
                version=name["version"],
                file_format="array_record",
            )
            _yield_pictures(builder)
            _open_archives_plainly(builder)
            builder.download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
    except ImportError as error:
        raise InputError(
            f"preparing {source} needs {error.name or 'another package'}; prepare it where that "
            "is installed, after which it is read without"
        ) from error
    except Exception as error:  # A builder is anyone's code.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"{source} could not be prepared: {cause}") from error


@contextmanager
def _shuffling_plainly() -> Iterator[None]:
    """Past 1,000 MiB, TFDS shuffles through a thousand open files, and opens them by TensorFlow."""
    from resource import RLIMIT_NOFILE, getrlimit

    from tensorflow_datasets.core import shuffle

    gfile = SimpleNamespace(GFile=open, exists=os.path.exists, remove=os.remove)
    errors = SimpleNamespace(ResourceExhaustedError=())
    if getrlimit(RLIMIT_NOFILE)[0] < 2 * shuffle.BUCKETS_NUMBER:
        shuffle._increase_open_files_limit()
    usual, shuffle.tf = shuffle.tf, SimpleNamespace(io=SimpleNamespace(gfile=gfile), errors=errors)
    try:
        yield
    finally:
        shuffle.tf = usual


def _open_archives_plainly(builder: Any) -> None:
    """TFDS opens an archive's path with TensorFlow, and reads an open file without it."""
    from tensorflow_datasets.core.download import extractor, resource

    make_splits = builder._split_generators

    def members(path: Any) -> Iterator[tuple[str, Any]]:
        kind = resource.Resource(path=path).extract_method
        with open(path, "rb") as stream:
            yield from extractor.iter_archive(stream, kind)

    def with_plain_archives(manager: Any) -> Any:
        manager.iter_archive = members
        return make_splits(manager)

    builder._split_generators = with_plain_archives


def _yield_pictures(builder: Any) -> None:
    """TFDS encodes NumPy images with TensorFlow, and Pillow's without it."""
    from tensorflow_datasets import features

    generate = builder._generate_examples
    images = [k for k, kind in builder.info.features.items() if isinstance(kind, features.Image)]

    def with_pictures(*arguments: Any, **keywords: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
        for key, example in generate(*arguments, **keywords):
            arrays = (k for k in images if isinstance(example.get(k), np.ndarray))
            yield key, example | {k: Image.fromarray(channels_last(example[k])) for k in arrays}

    builder._generate_examples = with_pictures
