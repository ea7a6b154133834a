"""Class folders, nested to any depth, with or without train, val and test above them."""

import functools
import hashlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

from metalearn_jax.data.containers import load_container
from metalearn_jax.data.listing import (
    Listing,
    Members,
    Part,
    Picture,
    composed,
    file_stamp,
    parent_class,
    split_mentioned,
    split_named,
)
from metalearn_jax.errors import InputError

# HEIC cannot be read. It is listed so that a phone's photos are refused by name, not skipped.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".ppm", ".pgm", ".pbm"),
    *(".tif", ".tiff", ".webp", ".avif", ".heic", ".heif"),
)
_SYSTEM_NAMES = ("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found")


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What a person put in `folder`, in an order that does not depend on the file system."""
    with os.scandir(folder) as found:
        visible = [
            entry
            for entry in found
            if not entry.name.startswith(".") and entry.name.casefold() not in _SYSTEM_NAMES
        ]
    return sorted(visible, key=lambda entry: composed(entry.name))


def subfolders(folder: Path) -> list[Path]:
    return [Path(entry) for entry in entries(folder) if entry.is_dir()]


def image_files(root: Path, parents: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Every image file at any depth."""
    parents = _entered(root, parents)
    for entry in entries(root):
        if entry.is_dir():
            yield from image_files(Path(entry), parents)
        elif _is_image(entry):
            yield entry.path


def tree_stamp(root: Path) -> str:
    stamp = hashlib.sha256()
    for path in image_files(root):
        try:
            stamp.update(repr(file_stamp(path)).encode())
        except InputError:  # Decoding will name it.
            stamp.update(os.fsencode(path))
    return stamp.hexdigest()


def split_folders(root: Path) -> list[Part]:
    """`root/{train,val,test}/<class>/<image>`. CIFAR's class of trains is not such a folder."""
    inner = [folder for folder in subfolders(root) if subfolders(folder)]
    named = {folder: split_named(folder.name) for folder in subfolders(root)}
    found = {folder: split for folder, split in named.items() if split}
    # Superclasses may mention a split too, but hardly two different ones.
    hinted = {folder: split for folder in inner if (split := split_mentioned(folder.name))}
    if len({*hinted.values()}) > 1:
        found |= {folder: split for folder, split in hinted.items() if split not in found.values()}
    if not found.keys() & inner:
        return []
    if unused := [folder.name for folder in inner if folder not in found]:
        logging.warning("Leaving out %s, which is no split of %s.", ", ".join(unused), root)
    return [class_folders(folder, split) for folder, split in found.items()]


def class_folders(root: Path, split: str | None = None) -> Part:
    classes = functools.cache(lambda: dict(sorted(_classes_under(root, "", frozenset()))))

    def read() -> Listing:
        if not any(next(image_files(folder), None) for folder in classes().values()):
            raise InputError(
                f"{root} has no class folder with images; use <class>/<image>, with JPEG, PNG, "
                "BMP, GIF, PPM, TIFF, WebP or AVIF files, or add a table of file,label."
            )
        return {name: _members(folder, parent_class(name)) for name, folder in classes().items()}

    return Part(split, functools.cache(lambda: [list(classes()), tree_stamp(root)]), read)


def specified_folders(specification: Path, split: str | None, data_dir: Path | None) -> Part:
    """EasyFSL's JSON. Its `class_roots` start at whichever folder its programs were run in."""

    @functools.cache
    def classes() -> dict[str, Path]:
        content = load_container(specification)
        if not (isinstance(content, dict) and {"class_names", "class_roots"} <= content.keys()):
            raise InputError(f"{specification} has no class_names and class_roots; remove it.")
        bases = [data_dir] if data_dir else specification.parents
        found = {}
        for name, root in zip(content["class_names"], content["class_roots"], strict=False):
            tails = [Path(*Path(root).parts[start:]) for start in range(len(Path(root).parts))]
            folders = (base / tail for tail in tails for base in bases)
            found[composed(str(name))] = next(filter(Path.is_dir, folders), Path(root))
            if not found[composed(str(name))].is_dir():
                raise InputError(f"{specification} lists {root}, which is missing; set data_dir.")
        return dict(sorted(found.items()))

    return Part(
        split,
        functools.cache(lambda: {name: tree_stamp(folder) for name, folder in classes().items()}),
        lambda: {name: _members(folder, None) for name, folder in classes().items()},
    )


def _members(folder: Path, superclass: str | None) -> Members:
    return Members(lambda: map(Picture, image_files(folder)), superclass)


def _is_image(entry: os.DirEntry[str]) -> bool:
    return entry.name.casefold().endswith(IMAGE_SUFFIXES) and not entry.is_dir()


def _entered(folder: Path, parents: frozenset[Path]) -> frozenset[Path]:
    if folder.resolve() in parents:
        raise InputError(f"{folder} links to a folder that contains it; remove the link.")
    return parents | {folder.resolve()}


def _classes_under(folder: Path, name: str, parents: frozenset[Path]) -> Iterator[tuple[str, Path]]:
    parents, found = _entered(folder, parents), entries(folder)
    has_images = any(map(_is_image, found))
    nested = [
        inner
        for child in found
        if child.is_dir()
        for inner in _classes_under(
            Path(child), composed(f"{name}/{child.name}".lstrip("/")), parents
        )
    ]
    if has_images and name and any(next(image_files(inner), None) for _, inner in nested):
        raise InputError(
            f"{folder} holds both images and folders of images, so it could be a class or a "
            "superclass; keep one kind."
        )
    # A folder with no image stays a class, so that the size check names it.
    if name and (has_images or not nested):
        yield name, folder
    else:
        yield from nested
