"""An alignment as a labelled picture. Drawn with Pillow, since a matplotlib figure costs more than a validation."""

import io
from functools import cache, lru_cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from tensorboard.compat.proto.summary_pb2 import Summary

CELL, MARGIN, GAP = 16, 110, 4  # pixels
INK = np.array([8, 48, 107])
PALETTE = np.linspace(255, INK, 256).round().astype(np.uint8).tobytes()  # a pixel is its amount of ink


def attention_picture(alignment: np.ndarray, source: list[str], target: list[str]) -> Image.Image:
    """From [target, source] weights: source pieces along the top, target down the left."""
    ink = (255 * np.nan_to_num(alignment).clip(0, 1)).round().astype(np.uint8)
    cells = Image.fromarray(ink.repeat(CELL, 0).repeat(CELL, 1))
    picture = Image.new("L", (MARGIN + cells.width, MARGIN + cells.height))
    picture.paste(cells, (MARGIN, MARGIN))
    for place, piece in enumerate(source):
        picture.paste(_label(piece, GAP, "lm").rotate(90, expand=True), (MARGIN + place * CELL, 0))
    for place, piece in enumerate(target):
        picture.paste(_label(piece, MARGIN - GAP, "rm"), (0, MARGIN + place * CELL))
    picture.putpalette(PALETTE)
    return picture


def as_summary(tag: str, picture: Image.Image) -> Summary:
    """`SummaryWriter.add_image` would drop the palette, and take ten times as long."""
    picture.save(png := io.BytesIO(), "PNG")
    image = Summary.Image(height=picture.height, width=picture.width, encoded_image_string=png.getvalue())
    return Summary(value=[Summary.Value(tag=tag, image=image)])


@lru_cache(maxsize=1024)  # each validation pictures the same sentences
def _label(piece: str, x: int, anchor: str) -> Image.Image:
    label = Image.new("L", (MARGIN, CELL))
    ImageDraw.Draw(label).text((x, CELL / 2), piece[:30], 255, _font(), anchor)
    return label


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Pillow's own font has little beyond ASCII."""
    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / "DejaVuSans.ttf", 12)
