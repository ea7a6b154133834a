"""Decoding a split once, into a memory-mapped uint8 file."""

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np

from metalearn_jax.data.image_set import ImageSet
from metalearn_jax.files import replacing, write_json

# Part of every key: raise it when the same source would decode to other pixels.
_CACHE_VERSION = 2


def cache_directory() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("METALEARN_CACHE") or base / "metalearn_jax")


def cached_json(source: object, compute: Callable[[], dict[str, str]]) -> dict[str, str]:
    """What `compute` returns for `source`, computed only the first time."""
    path = _cache_path(source).with_suffix(".json")
    if not path.exists():
        write_json(path, compute())
    return json.loads(path.read_bytes())


def cached_image_set(
    name: str,
    counts: Mapping[str, int],
    image_size: int,
    source: object,
    decode: Callable[[], Iterable[np.ndarray]],
) -> ImageSet:
    """Opens the cached images of `source`, and decodes them first if there are none.

    Args:
        name: the split.
        counts: the size of each class. A name such as "alphabet/letter" gives a superclass.
        image_size: the side of the square RGB images.
        source: any JSON value that changes whenever the images would.
        decode: yields every image, class by class.
    """
    pixels = _cache_path([name, counts, image_size, source]).with_suffix(".npy")
    record = pixels.with_suffix(".json")
    sizes = np.array(list(counts.values()), np.int32)
    starts = np.cumsum(sizes, dtype=np.int32) - sizes
    if not (pixels.exists() and record.exists()):
        shape = (int(sizes.sum()), image_size, image_size, 3)
        hashes = []
        with replacing(pixels) as scratch, scratch.open("wb") as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for image in decode():
                content = image.tobytes()
                file.write(content)
                hashes.append(_digest(content))
        digests = [
            _digest("".join(sorted(hashes[start : start + size])).encode())
            for start, size in zip(starts, sizes, strict=True)
        ]
        fingerprint = _digest(json.dumps([counts, hashes]).encode())
        write_json(record, {"fingerprint": fingerprint, "digests": digests})
    stored = json.loads(record.read_bytes())
    return ImageSet(
        name=name,
        images=np.load(pixels, mmap_mode="r"),
        classes=tuple(counts),
        starts=starts,
        counts=sizes,
        superclasses=tuple(label.rpartition("/")[0] or None for label in counts),
        digests=tuple(stored["digests"]),
        fingerprint=stored["fingerprint"],
    )


def _cache_path(source: object) -> Path:
    return cache_directory() / _digest(json.dumps([_CACHE_VERSION, source]).encode())


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
