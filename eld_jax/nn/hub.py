"""A pretrained network's two files, from a folder or from the Hugging Face hub."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from eld_jax.errors import InputError

CONFIG, WEIGHTS = "config.json", "model.safetensors"
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@contextmanager
def leaving_nothing(name: str) -> Iterator[None]:
    """If this is the model's first download and it fails, the cache is left without it."""
    own = None
    if not Path(name).is_dir() and _HUB_NAME.fullmatch(name):
        from huggingface_hub import constants

        own = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    is_new = own is not None and not own.exists()
    try:
        yield
    except BaseException:
        if own and is_new:
            shutil.rmtree(own, ignore_errors=True)
        raise


def find(name: str, file: str) -> Path:
    """A file that has been fetched before needs no network, and stays as it was."""
    if Path(name).is_dir():
        if not Path(name, file).is_file():
            raise InputError(f"{name} has no {file}; a network is a {CONFIG} and a {WEIGHTS}")
        return Path(name, file)
    if not _HUB_NAME.fullmatch(name):
        raise InputError(f"{name} is neither a folder nor a hub name, which is OWNER/MODEL")
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, file))
    except Exception as error:  # The hub's client raises many types.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"{name} is no folder, and could not be fetched from the Hugging Face hub: {cause}"
        ) from None
