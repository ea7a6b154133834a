"""A demonstration data set, drawn from the fonts that ship with matplotlib.

A character is a class, fonts and distortions are its samples, and its script is the superclass.
It needs no download. It is no benchmark: the pixels depend on the fonts and on FreeType.
"""

import collections
import functools
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import matplotlib
import numpy as np
import PIL
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from metalearn_jax.data.cache import cached_json
from metalearn_jax.data.decoding import DRAWING_SIZE
from metalearn_jax.data.listing import SPLITS, Listing, Members, Part, Picture

_SCRIPTS = (
    *("LATIN", "GREEK", "CYRILLIC", "ARMENIAN", "GEORGIAN", "HEBREW"),
    *("ARABIC", "LAO", "TIFINAGH", "NKO"),
)
_SAMPLES_PER_CLASS = 40
_SPLIT_CYCLE = ("train", "val", "train", "test", "train")
_CANVAS = 64
# Two characters look alike if, in any two fonts, their blurred shapes correlate this well,
# as drawn or stretched to a square.
_LOOK_ALIKE = 0.8


def glyph_parts(image_size: int | None) -> list[Part]:
    """The three splits. Each holds every script."""
    versions, size = [matplotlib.__version__, PIL.__version__], image_size or DRAWING_SIZE

    def samples(character: str) -> Iterator[Picture]:
        shapes, rng = _shapes(character), np.random.default_rng(ord(character))
        for sample in range(_SAMPLES_PER_CLASS):
            pixels = _distorted(shapes[sample % len(shapes)], size, rng)
            yield Picture(f"U+{ord(character):04X}:{sample}", pixels)

    def read(split: str) -> Listing:
        return {
            f"{script.lower()}/U+{ord(character):04X}": Members(
                functools.partial(samples, character), script.lower()
            )
            for script, characters in cached_json("glyphs", versions, _distinct_characters).items()
            for place, character in enumerate(characters)
            if _SPLIT_CYCLE[place % len(_SPLIT_CYCLE)] == split
        }

    return [Part(split, lambda: versions, functools.partial(read, split), size) for split in SPLITS]


def _distinct_characters() -> dict[str, str]:
    """The letters of each script, less those that look like an earlier letter of any script.

    Keeping one of each group of look-alikes (Latin A, Greek Alpha, Cyrillic A) stops a shape from
    being both a training and a test class, or two classes of one task.
    """
    kept = dict.fromkeys(_SCRIPTS, "")
    seen: list[np.ndarray] = []
    for character in sorted(filter(_is_plain_letter, _fonts_by_character())):
        if _script(character) not in kept:
            continue
        shapes = _shapes(character)
        stretched = [shape.crop(shape.getbbox()) for shape in shapes]
        signatures = np.stack([_signature(form) for form in [*shapes, *stretched]])
        if all((signatures @ other.T).max() < _LOOK_ALIKE for other in seen):
            kept[_script(character)] += character
            seen.append(signatures)
    return kept


@functools.cache
def _fonts_by_character() -> dict[str, list[ImageFont.FreeTypeFont]]:
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    fonts = collections.defaultdict(list)
    for path in sorted([*folder.glob("DejaVu*.ttf"), *folder.glob("STIXGeneral*.ttf")]):
        font = ImageFont.truetype(path, _CANVAS * 3 // 4, layout_engine=ImageFont.Layout.BASIC)
        for code in FT2Font(str(path)).get_charmap():
            fonts[chr(code)].append(font)
    return fonts


def _shapes(character: str) -> list[Image.Image]:
    return [_drawn(character, font) for font in _fonts_by_character()[character]]


def _script(character: str) -> str:
    return unicodedata.name(character, "?").split()[0]


def _is_plain_letter(character: str) -> bool:
    """False for accented forms and ligatures, which contain other classes."""
    return (
        unicodedata.category(character) in ("Lu", "Ll", "Lo")
        and not unicodedata.decomposition(character)
        and " WITH " not in unicodedata.name(character, "")
    )


def _drawn(character: str, font: ImageFont.FreeTypeFont) -> Image.Image:
    """The character, white on black, scaled to fill a square."""
    page = Image.new("L", (2 * _CANVAS, 2 * _CANVAS))
    ImageDraw.Draw(page).text((_CANVAS, _CANVAS), character, 255, font, anchor="mm")
    return ImageOps.pad(page.crop(page.getbbox()), (_CANVAS, _CANVAS), Image.Resampling.BILINEAR)


def _signature(shape: Image.Image) -> np.ndarray:
    small = shape.resize((16, 16)).filter(ImageFilter.GaussianBlur(0.7))
    pixels = np.asarray(small, np.float32).ravel()
    pixels = pixels - pixels.mean()
    return pixels / max(float(np.linalg.norm(pixels)), 1.0)


def _distorted(shape: Image.Image, image_size: int, rng: np.random.Generator) -> np.ndarray:
    # Moving each corner of the frame on its own rotates, shears, scales and warps at once.
    corners = np.array([(-1, -1), (-1, 1), (1, 1), (1, -1)]) * rng.uniform(1.25, 1.6)
    frame = (corners + rng.uniform(-0.35, 0.35, (4, 2)) + 1) * _CANVAS / 2
    warped = shape.transform(
        shape.size, Image.Transform.QUAD, frame.ravel().tolist(), Image.Resampling.BILINEAR
    )
    return np.asarray(warped.resize((image_size, image_size)).convert("RGB"))
