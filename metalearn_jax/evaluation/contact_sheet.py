"""Rows of small images with a title each."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

TILE = 64
_GAP = 4
_CAPTION = 14
_TITLE_WIDTH = 170


class Row(NamedTuple):
    title: str
    images: Sequence[np.ndarray]
    captions: Sequence[str] = ()


def contact_sheet(columns: Sequence[Sequence[Row]]) -> Image.Image:
    """Draws lists of rows side by side."""
    rows = [row for column in columns for row in column]
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 11)
    height = TILE + _GAP + _CAPTION * any(row.captions for row in rows)
    width = _TITLE_WIDTH + (TILE + _GAP) * max((len(row.images) for row in rows), default=0)
    sheet = Image.new(
        "RGB", (width * len(columns), height * max(map(len, columns)) + _GAP), "white"
    )
    pen = ImageDraw.Draw(sheet)
    for across, column in enumerate(columns):
        for down, row in enumerate(column):
            left, top = across * width, down * height + _GAP
            title = row.title.encode(errors="replace").decode()
            pen.text((left + _GAP, top), textwrap.fill(title, 22, max_lines=4), "black", font)
            for place, pixels in enumerate(row.images):
                corner = left + _TITLE_WIDTH + place * (TILE + _GAP)
                sheet.paste(Image.fromarray(pixels).resize((TILE, TILE)), (corner, top))
                if row.captions:
                    pen.text((corner, top + TILE), row.captions[place], "black", font)
    return sheet
