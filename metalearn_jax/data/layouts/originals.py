"""CIFAR-100 and CUB-200-2011 as their makers publish them."""

import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from metalearn_jax.data.containers import load_container, reading
from metalearn_jax.data.layouts.arrays import listing_of, rows_by_label
from metalearn_jax.data.layouts.folders import class_folders
from metalearn_jax.data.listing import Box, Listing, Members, Part, file_part, file_stamp
from metalearn_jax.data.tables import read_text
from metalearn_jax.data.unpickling import as_text, unpickle
from metalearn_jax.errors import InputError

CIFAR_FILES = ("train", "test", "meta")


def cifar_part(path: Path) -> Part:
    """The archive, or the folder that it unpacks to. Its train and test divide the images."""
    files = [path / name for name in CIFAR_FILES] if path.is_dir() else [path]

    def read() -> Listing:
        *halves, meta = map(load_container, files) if path.is_dir() else _unpacked(path)
        with reading(files[0]):
            pixels, fine, coarse, names = (
                np.concatenate([half.get(key, np.arange(len(half["data"]))) for half in halves])
                for key in ("data", "fine_labels", "coarse_labels", "filenames")
            )
            images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
            rows = rows_by_label(fine, len(images), str(path), meta["fine_label_names"])
        if "filenames" in halves[0]:  # The order that they have in class folders.
            rows = {
                name: some[np.argsort(names[some], kind="stable")] for name, some in rows.items()
            }
        listing = listing_of(images, rows, str(path))
        if "coarse_labels" in halves[0] and "coarse_label_names" in meta:
            for name, (first, *_) in rows.items():
                superclass = as_text(meta["coarse_label_names"][coarse[first]])
                listing[name] = listing[name]._replace(superclass=superclass)
        return listing

    return file_part(None, files, read)


def _unpacked(path: Path) -> list[Any]:
    found = {}
    with reading(path), tarfile.open(path, "r|*") as archive:
        for member in archive:
            name = member.name.rpartition("/")[2]
            if member.isfile() and name in CIFAR_FILES and (file := archive.extractfile(member)):
                found[name] = unpickle(file)
    if len(found) < len(CIFAR_FILES):
        raise InputError(f"{path} is not the whole CIFAR-100 archive; unpack any other one first.")
    return [found[name] for name in CIFAR_FILES]


def cub_part(root: Path) -> Part:
    """The class folders under `images`, with the boxes of `bounding_boxes.txt`."""
    folders, lists = (
        class_folders(root / "images"),
        [root / "images.txt", root / "bounding_boxes.txt"],
    )
    if not lists[1].is_file():
        return folders

    def read() -> Listing:
        names, numbers = (
            dict(line.split(maxsplit=1) for line in read_text(path).splitlines() if line.strip())
            for path in lists
        )
        boxes = {}
        with reading(lists[1]):
            for key, text in numbers.items():
                left, top, width, height = map(float, text.split())
                path = str(root / "images" / names[key].strip())
                boxes[path] = Box(left, top, left + width, top + height)

        def boxed(members: Members) -> Members:
            return Members(lambda: (p._replace(box=boxes.get(p.name)) for p in members.pictures()))

        return {name: boxed(members) for name, members in folders.read().items()}

    return Part(None, lambda: [folders.stamp(), *map(file_stamp, lists)], read)
