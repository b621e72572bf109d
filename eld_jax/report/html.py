"""Self-contained HTML pages. Every function escapes the text that it is given."""

import base64
import io
from collections.abc import Iterable, Mapping
from html import escape

import numpy as np
from jaxtyping import UInt8
from matplotlib.figure import Figure
from PIL import Image

_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em }
img { max-width: 100% }
th { text-align: left; font-weight: normal; color: #555; padding-right: 2em }
.gallery { display: flex; gap: 6px }
.gallery figure { flex: 1; margin: 0; text-align: center; font-size: 13px }
.gallery img { width: 100%; image-rendering: pixelated }
"""


def page(title: str, *parts: str) -> str:
    """`parts` are what the other functions here return."""
    head = f'<meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    body = "\n".join([f"<h1>{escape(title)}</h1>", *parts])
    return f'<!doctype html>\n<html lang="en"><head>{head}</head><body>\n{body}\n</body></html>\n'


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def facts(values: Mapping[str, object]) -> str:
    rows = (f"<tr><th>{escape(k)}</th><td>{escape(str(v))}</td></tr>" for k, v in values.items())
    return f"<table>{''.join(rows)}</table>"


def plot(figure: Figure, description: str) -> str:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=130, metadata={"Software": None})
    return _image(stream, description)


def gallery(columns: Iterable[tuple[str, UInt8[np.ndarray, "n h w c"]]]) -> str:
    """A captioned column for each stack of images."""
    figures = []
    for caption, pixels in columns:
        stream = io.BytesIO()
        stack = np.concatenate(pixels)
        Image.fromarray(np.broadcast_to(stack, (*stack.shape[:2], 3))).save(stream, "PNG")
        label = f"<figcaption>{escape(caption)}</figcaption>"
        figures.append(f"<figure>{label}{_image(stream, caption)}</figure>")
    return f'<div class="gallery">{"".join(figures)}</div>'


def _image(png: io.BytesIO, description: str) -> str:
    encoded = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{encoded}">'
