"""What every layout is read into: the pictures of each class, not yet decoded."""

import functools
import os
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from metalearn_jax.errors import InputError

SPLITS = ("train", "val", "test")
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "images_background"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing", "images_evaluation"), "test"),
}
_OTHER_SPLIT_NAMES = {"base": "train", "dev": "val", "novel": "test"}


class Box(NamedTuple):
    """Where an object lies, in pixels or in fractions of the sides."""

    left: float
    top: float
    right: float
    bottom: float
    in_fractions: bool = False


class Picture(NamedTuple):
    """One example.

    Attributes:
        name: what messages call it. Without `content` it is the path of an image file.
        content: an encoded image, uint8 pixels or a feature vector.
        box: where its object lies, if the data says.
    """

    name: str
    content: bytes | np.ndarray | None = None
    box: Box | None = None


class Members(NamedTuple):
    """One class. Its pictures are listed on demand, so memory does not grow with the data."""

    pictures: Callable[[], Iterable[Picture]]
    superclass: str | None = None


Listing = dict[str, Members]


class Part(NamedTuple):
    """The classes that the data keeps together.

    Attributes:
        split: the split that the data puts them in, if any.
        stamp: cheaply gives a JSON value that changes whenever the pictures would.
        read: lists the classes; not called while the decode cache is current.
        image_size: the customary size, where the pictures do not imply it.
        from_imagenet: whether the layout is one of an ImageNet subset.
    """

    split: str | None
    stamp: Callable[[], object]
    read: Callable[[], Listing]
    image_size: int | None = None
    from_imagenet: bool = False


def file_part(split: str | None, files: Iterable[Path], read: Callable[[], Listing]) -> Part:
    """A part that is held in `files`, and is read at most once."""
    stamps = [file_stamp(path) for path in files]
    return Part(split, lambda: stamps, functools.cache(read))


def file_stamp(path: str | Path) -> tuple[str, int, int, int]:
    try:
        status = os.stat(path)
    except OSError as error:
        raise unreadable(path, error.strerror) from error
    # The change time catches a replacement that keeps the size and the modification time.
    return str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns


def split_named(name: str) -> str | None:
    return _SPLIT_NAMES.get(name.casefold())


def split_mentioned(name: str) -> str | None:
    """The split of a name such as "meta_train" or "novel"."""
    splits = map(split_named, re.split(r"[^a-z]+", name.casefold()))
    return next(filter(None, splits), _OTHER_SPLIT_NAMES.get(name.casefold()))


def parent_class(name: str) -> str | None:
    return name.rpartition("/")[0] or None


def composed(name: str) -> str:
    """One spelling of accents, which macOS and other systems store differently."""
    return unicodedata.normalize("NFC", name)


def name_key(text: str) -> str:
    """What two spellings of a name have in common, whatever their case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def unreadable(path: str | Path, reason: object) -> InputError:
    return InputError(f"Cannot read {str(path)!r} ({reason}); replace or remove it.")
