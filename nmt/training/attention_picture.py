"""An alignment as a labelled picture. Drawn with Pillow, since a matplotlib figure costs more than a validation."""

from functools import cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

CELL, MARGIN, GAP = 16, 110, 4  # pixels
INK = np.array([8, 48, 107])


def attention_picture(alignment: np.ndarray, source: list[str], target: list[str]) -> np.ndarray:
    """[height, width, 3] bytes from [target, source] weights: source pieces along the top, target down the left."""
    colours = 255 + np.nan_to_num(alignment)[..., None] * (INK - 255)
    cells = Image.fromarray(colours.round().astype(np.uint8).repeat(CELL, 0).repeat(CELL, 1))
    picture = Image.new("RGB", (MARGIN + cells.width, MARGIN + cells.height), "white")
    picture.paste(cells, (MARGIN, MARGIN))
    picture.paste(_labels(source, GAP, "lm").rotate(90, expand=True), (MARGIN, 0))
    picture.paste(_labels(target, MARGIN - GAP, "rm"), (0, MARGIN))
    return np.asarray(picture)


def _labels(pieces: list[str], x: int, anchor: str) -> Image.Image:
    strip = Image.new("RGB", (MARGIN, CELL * len(pieces)), "white")
    draw = ImageDraw.Draw(strip)
    for row, piece in enumerate(pieces):
        draw.text((x, (row + 0.5) * CELL), piece[:30], "black", _font(), anchor)
    return strip


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Pillow's own font has little beyond ASCII."""
    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", 12)
