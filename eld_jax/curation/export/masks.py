"""Shrink a mask with its image. Its values are classes or depths, so are never blended."""

import io

import imagecodecs
import numpy as np
from PIL import Image

from eld_jax.curation.export.encoding import encoded
from eld_jax.curation.export.frames import UPRIGHT, Frame, exif_of
from eld_jax.decode.metadata import upright
from eld_jax.decode.pictures import decoding, opened
from eld_jax.decode.signatures import picture_format

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


def shrunk_mask(
    suffix: str, content: bytes, image: Frame, scale: float, is_turned: bool
) -> tuple[str, bytes]:
    """Its suffix and content. A file that is neither a picture nor an array stays as it is."""

    def moved(picture: Image.Image, own: Frame) -> Image.Image:
        picture = picture.resize(own.scaled(scale).size, Image.Resampling.NEAREST)
        is_in_stored_frame = own.turn == UPRIGHT and own.is_wide == image.is_wide
        turn = image.turn if is_in_stored_frame else own.turn
        return upright(picture, turn) if is_turned else picture

    def moved_values(values: np.ndarray, own: Frame) -> np.ndarray:
        """Pillow has no mode for most arrays, so it moves their positions."""
        positions = np.arange(values.shape[0] * values.shape[1], dtype=np.int32)
        picture = moved(Image.fromarray(positions.reshape(values.shape[:2])), own)
        return values.reshape(-1, *values.shape[2:])[np.asarray(picture)]

    stem, stream = suffix.rpartition(".")[0] or suffix, io.BytesIO()
    if suffix.endswith(".npy"):
        with decoding():
            values = np.load(io.BytesIO(content), allow_pickle=False)
        if values.ndim < 2 or (size := values.shape[1::-1]) not in (image.size, image.upright_size):
            return suffix, content
        np.save(stream, moved_values(values, Frame(size)))
        return suffix, stream.getvalue()
    if not picture_format(content):
        return suffix, content
    with opened(content) as stored:
        own = Frame.of(stored)
        if isinstance(stored, Image.Image) and stored.mode in _PNG_MODES:
            exif = exif_of(UPRIGHT if is_turned else own.turn)
            return f"{stem}.png", encoded(moved(stored, own), "PNG", exif=exif)
        values = np.asarray(stored if isinstance(stored, Image.Image) else stored.values)
    values = moved_values(values, own)
    if values.dtype in (np.uint8, np.uint16) and values.shape[2:] <= (4,):
        return f"{stem}.png", bytes(imagecodecs.png_encode(np.ascontiguousarray(values)))
    import tifffile

    tifffile.imwrite(stream, values)
    return f"{stem}.tiff", stream.getvalue()
