"""Self-contained HTML pages. Every function escapes the text that it is given."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Literal

import numpy as np
from jaxtyping import UInt8
from matplotlib.figure import Figure
from PIL import Image

# A page starts with this, which is how one may be told from a user's own file.
OPENING = '<!doctype html>\n<html lang="en"><head><meta name="generator" content="eld-jax">'

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1100px; margin: 2em auto; padding: 0 1em;
  color: #1c1c1c; background: #fff; overflow-wrap: anywhere }
h2 { margin-top: 1.8em }
h3 { margin: 1.6em 0 0; padding-top: 1em; border-top: 1px solid #ddd }
img { max-width: 100% }
th { text-align: left; font-weight: normal; color: #555 }
th, td { padding: 2px 1.2em 2px 0; vertical-align: top }
ul { margin: 0.3em 0; padding-left: 1.2em }
.verdict { margin: 0.7em 0; padding: 0.6em 0.9em; border-left: 5px solid #8a8a8a }
.unsure { background: #f5f5f5 }
.good { border-color: #2b7a3d; background: #eef7f0 }
.bad { border-color: #b3402a; background: #fcf1ee }
.facts th { white-space: nowrap }
.scroll { overflow-x: auto; margin: 1em 0 }
.scroll table { border-collapse: collapse; font-variant-numeric: tabular-nums; white-space: nowrap }
.scroll tr { border-bottom: 1px solid #e6e6e6 }
.scroll td:not(.number) { max-width: 28em; overflow: hidden; text-overflow: ellipsis }
.number { text-align: right }
.row { display: grid; grid-template-columns: repeat(auto-fit, minmax(260px, 1fr)); gap: 8px }
.wide { margin-top: 1.5em }
.wide img { width: 760px }
.gallery { display: grid; grid-template-columns: repeat(12, 1fr); gap: 6px; margin-top: 10px }
.gallery figure { margin: 0; min-width: 0; text-align: center; font-size: 12px; color: #555 }
.gallery img { width: 100%; image-rendering: pixelated; outline: 1px solid #ddd }
@media (max-width: 760px) {
  .gallery { grid-template-columns: repeat(6, 1fr) }
  h1 { font-size: 22px }
}
"""


def page(title: str, *parts: str) -> str:
    """`parts` are what the other functions here return."""
    head = (
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style>"
    )
    body = "\n".join([f"<h1>{escape(title)}</h1>", *parts])
    return f"{OPENING}{head}</head><body>\n{body}\n</body></html>\n"


def heading(text: str, level: int = 2) -> str:
    return f"<h{level}>{escape(text)}</h{level}>"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def items(texts: Iterable[str]) -> str:
    listed = "".join(f"<li>{escape(text)}</li>" for text in texts)
    return f"<ul>{listed}</ul>" if listed else ""


def verdict(headline: str, reasons: Iterable[str], kind: Literal["good", "bad", "unsure"]) -> str:
    return f'<div class="verdict {kind}"><strong>{escape(headline)}</strong>{items(reasons)}</div>'


def facts(values: Mapping[str, object]) -> str:
    rows = (f"<tr><th>{escape(k)}</th><td>{escape(str(v))}</td></tr>" for k, v in values.items())
    return f'<table class="facts">{"".join(rows)}</table>'


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], left: Sequence[int]) -> str:
    """It scrolls sideways on a narrow screen."""

    def line(cells: Sequence[str], tag: str) -> str:
        kinds = ("" if index in left else ' class="number"' for index in range(len(cells)))
        inner = (f"<{tag}{k}>{escape(cell)}</{tag}>" for k, cell in zip(kinds, cells, strict=True))
        return f"<tr>{''.join(inner)}</tr>"

    lines = [line(headers, "th"), *(line(row, "td") for row in rows)]
    return f'<div class="scroll"><table>{"".join(lines)}</table></div>'


def plot(figure: Figure, description: str) -> str:
    stream = io.BytesIO()
    figure.savefig(stream, format="png", dpi=130, metadata={"Software": None})
    return _image(stream, description)


def side_by_side(parts: Iterable[str]) -> str:
    """As far as the screen allows."""
    return f'<div class="row">{"".join(parts)}</div>'


def alone(part: str) -> str:
    return f'<div class="wide">{part}</div>'


def gallery(
    columns: Iterable[tuple[str, UInt8[np.ndarray, "n h w c"]]], titles: Sequence[str] = ()
) -> str:
    """A captioned column for each stack of images. A title shows when the pointer is on one."""
    figures = []
    for index, (caption, pixels) in enumerate(columns):
        stream = io.BytesIO()
        stack = np.concatenate(pixels)
        Image.fromarray(np.broadcast_to(stack, (*stack.shape[:2], 3))).save(stream, "PNG")
        label = f"<figcaption>{escape(caption)}</figcaption>"
        title = f' title="{escape(titles[index])}"' if titles else ""
        figures.append(f"<figure{title}>{_image(stream, caption)}{label}</figure>")
    return f'<div class="gallery">{"".join(figures)}</div>'


def _image(png: io.BytesIO, description: str) -> str:
    encoded = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/png;base64,{encoded}">'
