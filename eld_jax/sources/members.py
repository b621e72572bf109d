"""What tar and zip archives share."""

import posixpath

from eld_jax.sources import loose_files
from eld_jax.sources.base import printable
from eld_jax.sources.pixels import UnusableImage

MAX_BYTES = 2**30
TOO_LARGE = UnusableImage("is over the limit of 1 GiB for an image in an archive")


def plain_name(name: str) -> str:
    """Without `./` or a leading `/` or `../`. It is only ever a name: nothing is unpacked."""
    return printable(posixpath.normpath(f"/{name}").lstrip("/"))


def is_image(name: str) -> bool:
    return name.lower().endswith(loose_files.SUFFIXES)
