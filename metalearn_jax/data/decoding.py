"""Pictures to square RGB arrays."""

import contextlib
import io
import itertools
import os
import statistics
import struct
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image, ImageOps

from metalearn_jax.data.listing import Box, Picture, unreadable
from metalearn_jax.errors import InputError

_Item = TypeVar("_Item")

MOST_PIXELS = 175_000_000
DRAWING_SIZE = 28
# Naming the formats keeps Pillow from handing a disguised PostScript file to Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_LARGEST_DEFAULT_SIZE = 84
_PICTURES_IN_FLIGHT = 256
# Below this many bytes a file, decoding is mostly Python, and threads only fight over the lock.
_THREADED_FILE_SIZE = 16_000


def read_image(path: str | Path, image_size: int) -> np.ndarray:
    """The upright, centred square of an image file as uint8 `[image_size, image_size, 3]`."""
    return decode(Picture(str(path)), image_size)


def decode(picture: Picture, image_size: int, crop: bool = False) -> np.ndarray:
    """Like `read_image`. A feature vector becomes float32 `[1, 1, features]`."""
    content = picture.content
    if crop and picture.box is None:
        raise InputError(f"{picture.name} has no bounding box; leave crop out.")
    if isinstance(content, np.ndarray):
        if content.ndim == 1:
            return _features(picture.name, content)
        if content.shape == (image_size, image_size, 3) and not crop:
            return content
    with _opened(picture) as image:
        if crop and picture.box:
            image = _cropped(image, picture.box)
        else:
            image.draft(None, (2 * image_size, 2 * image_size))  # Large JPEGs decode at a fraction.
        image.load()
        # Pillow turns the pixels first, and may then fail to rewrite a damaged tag.
        with contextlib.suppress(LookupError, TypeError, ValueError, SyntaxError, struct.error):
            ImageOps.exif_transpose(image, in_place=True)
        square = _as_rgb(image)
        if square.size != (image_size, image_size):
            square = ImageOps.fit(square, (image_size, image_size), Image.Resampling.LANCZOS)
        return np.asarray(square)


def decode_each(
    function: Callable[[Picture], _Item], pictures: Iterable[Picture]
) -> Iterator[_Item]:
    """`map`, on threads where the pictures are large enough to gain by it."""
    for some in batches(pictures, _PICTURES_IN_FLIGHT):
        if _stored_size(some[0]) > _THREADED_FILE_SIZE:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                yield from pool.map(function, some)
        else:
            yield from map(function, some)


def batches(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    rest = iter(items)
    return iter(lambda: list(itertools.islice(rest, size)), [])


def usual_image_size(pictures: Iterable[Picture]) -> int:
    """The images' own size up to 84 px, or Omniglot's customary 28 px for 1-bit drawings."""
    sizes = []
    for picture in pictures:
        with contextlib.suppress(InputError):  # Decoding will name it.
            size, mode = original_size(picture)
            sizes.append(min(*size, DRAWING_SIZE if mode == "1" else _LARGEST_DEFAULT_SIZE))
    return statistics.median_high(sizes or [_LARGEST_DEFAULT_SIZE])


def original_size(picture: Picture) -> tuple[tuple[int, int], str]:
    """The width and height, and Pillow's name for the kind of pixel, from the header alone."""
    if isinstance(picture.content, np.ndarray) and picture.content.ndim == 1:
        return (1, 1), "features"
    with _opened(picture) as image:
        return image.size, image.mode


def _features(name: str, vector: np.ndarray) -> np.ndarray:
    features = np.asarray(vector, np.float32)
    if not np.isfinite(features).all():
        raise unreadable(name, "a feature is NaN or infinite")
    return features[None, None]


def _stored_size(picture: Picture) -> int:
    if picture.content is None:
        return os.path.getsize(picture.name) if os.path.exists(picture.name) else 0
    return len(picture.content) if isinstance(picture.content, bytes) else 0


def _cropped(image: Image.Image, box: Box) -> Image.Image:
    sides = np.array(image.size * 2)
    corners = np.array(box[:4]) * (sides if box.in_fractions else 1)
    left, top, right, bottom = np.clip(corners.round(), 0, sides).tolist()
    if right <= left or bottom <= top:
        raise ValueError("its bounding box is empty")
    return image.crop((left, top, right, bottom))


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
def _opened(picture: Picture) -> Iterator[Image.Image]:
    name, content, _ = picture
    if isinstance(content, np.ndarray):
        yield Image.fromarray(content[..., 0] if content.shape[-1] == 1 else content)
        return
    try:
        with Image.open(
            name if content is None else io.BytesIO(content), formats=_FORMATS
        ) as image:
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise unreadable(name, f"more than {MOST_PIXELS:,} pixels") from error
    except Image.UnidentifiedImageError as error:
        is_heic = name.casefold().endswith((".heic", ".heif"))
        raise unreadable(name, "HEIC; export it as JPEG" if is_heic else "not an image") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise unreadable(name, error) from error
