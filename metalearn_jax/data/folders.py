"""Data as class folders: `ROOT/{train,val,test}/<class>/<image>`, nested to any depth."""

import itertools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from metalearn_jax.data.cache import cached_image_set
from metalearn_jax.data.decoding import read_image, unreadable, usual_image_size
from metalearn_jax.data.image_set import ImageSet
from metalearn_jax.errors import InputError

Listing = dict[str, list[str]]
"""The image files of each class."""

_FOLDER_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".tif", ".tiff", ".webp"),
)
_SYSTEM_FOLDERS = ("__macosx", "@eadir", "$recycle.bin")
_FILES_IN_FLIGHT = 1024
# Below this many bytes a file, decoding is mostly Python, and threads only fight over the lock.
_THREADED_FILE_SIZE = 16_000


def list_split(root: Path, split: str) -> Listing:
    """Finds a split's classes and images, in an order that does not depend on the file system."""
    folders = [
        path
        for path in sorted(root.iterdir())
        if path.is_dir() and path.name.casefold() in _FOLDER_NAMES[split]
    ]
    if len(folders) != 1:
        found = " and ".join(path.name for path in folders) or f"no {split} folder"
        raise InputError(f"{root} has {found}; give it one {split}/<class>/<image> tree.")
    listing = dict(sorted(_classes_under(folders[0], "", frozenset())))
    if not any(listing.values()):
        raise InputError(
            f"{folders[0]} has no class folder with images; use {split}/<class>/<image>, with "
            "JPEG, PNG, BMP, GIF, PPM, TIFF or WebP files."
        )
    return listing


def default_image_size(listing: Listing) -> int:
    return usual_image_size([files[0] for files in listing.values() if files])


def read_split(split: str, listing: Listing, image_size: int) -> ImageSet:
    """Decodes the listed files, or opens the cache if none has changed since the last time."""
    paths = list(itertools.chain.from_iterable(listing.values()))
    stamps = [_stamp(path) for path in paths]

    def decode() -> Iterator[np.ndarray]:
        threaded = np.mean([size for _, size, _ in stamps]) > _THREADED_FILE_SIZE
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for start in range(0, len(paths), _FILES_IN_FLIGHT):
                some = paths[start : start + _FILES_IN_FLIGHT]
                yield from (pool.map if threaded else map)(
                    read_image, some, [image_size] * len(some)
                )

    counts = {name: len(files) for name, files in listing.items()}
    return cached_image_set(split, counts, image_size, stamps, decode)


def _stamp(path: str) -> tuple[str, int, int]:
    try:
        status = os.stat(path)
    except OSError as error:
        raise unreadable(path, error.strerror) from error
    return path, status.st_size, status.st_mtime_ns


def _classes_under(
    folder: Path, name: str, parents: frozenset[Path]
) -> Iterator[tuple[str, list[str]]]:
    if folder.resolve() in parents:
        raise InputError(f"{folder} links to a folder that contains it; remove the link.")
    with os.scandir(folder) as found:
        entries = [
            entry
            for entry in found
            if not entry.name.startswith(".") and entry.name.casefold() not in _SYSTEM_FOLDERS
        ]
    children = [entry for entry in entries if entry.is_dir()]
    images = sorted(
        entry.path
        for entry in entries
        if entry.name.casefold().endswith(_IMAGE_SUFFIXES) and not entry.is_dir()
    )
    nested = [
        found_class
        for child in children
        for found_class in _classes_under(
            Path(child), f"{name}/{child.name}".lstrip("/"), parents | {folder.resolve()}
        )
    ]
    if images and name and any(files for _, files in nested):
        raise InputError(
            f"{folder} holds both images and folders of images, so it could be a class or a "
            "superclass; keep one kind."
        )
    # A folder with no image stays a class, so that the size check names it.
    if name and (images or not nested):
        yield name, images
    else:
        yield from nested
