"""Image files to square RGB arrays."""

import contextlib
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from metalearn_jax.errors import InputError

_LARGEST_DEFAULT_SIZE = 84
_DRAWING_SIZE = 28


def read_image(path: str | Path, image_size: int) -> np.ndarray:
    """The upright, centred square of an image file as uint8 `[image_size, image_size, 3]`."""
    with _opened(path) as image:
        image.draft(None, (2 * image_size, 2 * image_size))  # Large JPEGs decode at a fraction.
        ImageOps.exif_transpose(image, in_place=True)
        square = _as_rgb(image)
        if square.size != (image_size, image_size):
            square = ImageOps.fit(square, (image_size, image_size), Image.Resampling.LANCZOS)
        return np.asarray(square)


def usual_image_size(paths: Sequence[str]) -> int:
    """The images' own size up to 84 px, or Omniglot's customary 28 px for 1-bit drawings."""
    sizes = []
    for path in paths:
        with _opened(path) as image:
            limit = _DRAWING_SIZE if image.mode == "1" else _LARGEST_DEFAULT_SIZE
            sizes.append(min(*image.size, limit))
    return statistics.median_high(sizes)


def unreadable(path: str | Path, reason: object) -> InputError:
    return InputError(f"Cannot read {str(path)!r} ({reason}); replace or remove it.")


def _as_rgb(image: Image.Image) -> Image.Image:
    # Pillow's own conversion would clip 16-bit pixels at 255.
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no fixed range, so save it with 8 or 16 bits")
    if image.has_transparency_data:  # Dropping alpha would blank a black-on-clear drawing.
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


@contextlib.contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    try:
        # Naming the formats keeps Pillow from handing a disguised PostScript file to Ghostscript.
        with Image.open(
            path, formats=("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
        ) as image:
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        reason = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise unreadable(path, reason) from error
