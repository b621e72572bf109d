"""A pretrained network's two files, from a folder or from the Hugging Face hub."""

import re
import shutil
from pathlib import Path

from eld_jax.errors import InputError

CONFIG, WEIGHTS = "config.json", "model.safetensors"


def find(name: str, file: str) -> Path:
    """A file that has been fetched before needs no network, and stays as it was."""
    if Path(name).is_dir():
        if not Path(name, file).is_file():
            raise InputError(f"{name} has no {file}; a network is a {CONFIG} and a {WEIGHTS}")
        return Path(name, file)
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise InputError(f"{name} is neither a folder nor a hub name, which is OWNER/MODEL")
    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    own = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    try:
        cached = try_to_load_from_cache(name, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, file))
    except BaseException as error:  # The hub's client raises many types.
        if all(each.name == CONFIG for each in own.glob("snapshots/*/*")):
            shutil.rmtree(own, ignore_errors=True)
        if not isinstance(error, Exception):
            raise
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"{name} is no folder, and could not be fetched from the Hugging Face hub: {cause}"
        ) from None
