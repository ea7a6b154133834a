"""Opening a data set by name, by path or from arrays."""

import dataclasses
import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from metalearn_jax.data import partitions, wordnet
from metalearn_jax.data.cache import Encoder, cached_image_set
from metalearn_jax.data.catalogue import GLYPHS, Catalogue, DataOptions
from metalearn_jax.data.decoding import decode, decode_each, usual_image_size
from metalearn_jax.data.image_set import (
    Dataset,
    DecodedClass,
    ImageSet,
    Tally,
    check_disjoint,
    no_images,
)
from metalearn_jax.data.layouts.arrays import checked_inputs, listing_of, rows_by_label
from metalearn_jax.data.listing import SPLITS, Listing, split_named
from metalearn_jax.data.tables import value_by_class
from metalearn_jax.errors import InputError

WORDNET = "wordnet"
_LARGEST_IMAGE_SIZE = 1024
_TURNED = "#rot"


def load_dataset(
    source: str | Path = GLYPHS,
    image_size: int | None = None,
    hierarchy: str | Path | None = None,
    *,
    encoder: Encoder | None = None,
    **options: Any,
) -> Dataset:
    """Opens the train, val and test classes of a data set.

    Args:
        source: a folder or file in any known layout, "tfds:NAME", the name of a benchmark, or
            "glyphs" for the built-in demonstration.
        image_size: the side of the square images. By default their own size up to 84 px, and
            28 px for glyphs and other 1-bit drawings.
        hierarchy: a class,superclass table or "wordnet". By default the folder's
            `superclasses.csv`, or else what the data itself says.
        encoder: a frozen network whose features replace the images, from `load_pretrained`.
        **options: any field of `DataOptions`.
    """
    data = Dataset(*load_splits(source, SPLITS, image_size, hierarchy, encoder=encoder, **options))
    if hierarchy and not any(any(images.superclasses) for images in data):
        raise InputError(
            f"{hierarchy} lists none of the classes; write rows of class,superclass with names "
            f"such as {data.train.classes[0]!r}."
        )
    return data


def load_splits(
    source: str | Path,
    splits: Sequence[str],
    image_size: int | None = None,
    hierarchy: str | Path | None = None,
    *,
    encoder: Encoder | None = None,
    **options: Any,
) -> list[ImageSet]:
    """Like `load_dataset`, for some of "train", "val" and "test", or for "all" the classes.

    Where the data has its own splits, the others need not exist.
    """
    check_image_size(image_size)
    catalogue = Catalogue(source, image_size, DataOptions(**options))
    size, crop = catalogue.image_size(splits[0]), bool(options.get("crop"))

    def load(split: str) -> ImageSet:
        if split == "val" and options.get("merge_validation"):
            return no_images(split)
        images = cached_image_set(
            "test" if split == "all" else split,
            [split, catalogue.slot, size],
            catalogue.stamp(split),
            lambda: _decoded(split, catalogue.listing(split), size, crop, catalogue.rotations),
            encoder,
        )
        known = find_superclasses(images.classes, hierarchy or catalogue.hierarchy_table)
        has_ids = any(map(wordnet.WORDNET_ID.search, images.classes))
        return dataclasses.replace(
            images,
            superclasses=tuple(known or images.superclasses),
            from_imagenet=catalogue.from_imagenet or has_ids,
        )

    sets = list(map(load, splits))
    check_disjoint(sets)
    return sets


def from_arrays(
    inputs: Any,
    labels: Any,
    *,
    splits: Mapping[str, Sequence[Any]] | None = None,
    split_seed: int = 0,
    superclasses: Mapping[Any, str] | None = None,
    image_size: int | None = None,
) -> Dataset:
    """A data set in memory.

    Args:
        inputs: images `[examples, height, width, channels]`, as uint8 or as floats from 0 to 1,
            or feature vectors `[examples, features]`.
        labels: a name or a number for each example.
        splits: the labels of "train", "val" and "test". By default `split_seed` divides them.
        split_seed: see `splits`.
        superclasses: the superclass of each label.
        image_size: as in `load_dataset`.
    """
    check_image_size(image_size)
    inputs = checked_inputs(inputs, "inputs")
    classes = listing_of(inputs, rows_by_label(labels, len(inputs), "inputs"), "inputs")
    for label, superclass in (superclasses or {}).items():
        if str(label) in classes:
            classes[str(label)] = classes[str(label)]._replace(superclass=superclass)
    size = image_size or usual_image_size(next(iter(each.pictures())) for each in classes.values())
    partition = (
        _partition(classes, splits) if splits else partitions.by_seed([*classes], split_seed)
    )

    def image_set(split: str) -> ImageSet:
        names = {name for name in partition if partition[name] == split}
        tally, chosen = Tally(), {name: each for name, each in classes.items() if name in names}
        images = np.stack(list(tally.counted(_decoded(split, chosen, size))))
        return ImageSet.from_record(split, images, tally.record())

    data = Dataset(*map(image_set, SPLITS))
    check_disjoint(data)
    return data


def _partition(classes: Listing, splits: Mapping[str, Sequence[Any]]) -> partitions.Partition:
    partition: partitions.Partition = {}
    for key, labels in splits.items():
        if not (split := split_named(key)):
            raise InputError(f"splits has the key {key!r}; use {', '.join(SPLITS)}.")
        for name in map(str, labels):
            if name not in classes:
                raise InputError(f"splits lists {name!r}, which is not among the labels.")
            if partition.setdefault(name, split) != split:
                raise InputError(f"{name!r} is in both {partition[name]} and {split}; keep one.")
    return partitions.with_validation(dict(sorted(partition.items())))


def find_superclasses(classes: Sequence[str], hierarchy: str | Path | None) -> list[str | None]:
    """The superclass of each class by a table or by WordNet; nothing without a hierarchy."""
    upright = [name.partition(_TURNED)[0] for name in classes]
    if hierarchy == WORDNET:
        return wordnet.wordnet_superclasses(upright)
    return value_by_class(Path(hierarchy).expanduser(), upright, "superclass") if hierarchy else []


def check_image_size(image_size: int | None) -> None:
    if image_size is not None and not 1 <= image_size <= _LARGEST_IMAGE_SIZE:
        raise InputError(f"image_size is {image_size}; set it from 1 to {_LARGEST_IMAGE_SIZE}.")


def _decoded(
    split: str, classes: Listing, size: int, crop: bool = False, rotations: bool = False
) -> Iterator[DecodedClass]:
    read = functools.partial(decode, image_size=size, crop=crop)
    shown = {"unit": "class", "delay": 2, "leave": False, "disable": not sys.stderr.isatty()}
    for name, members in tqdm(classes.items(), f"reading {split}", **shown):
        images = decode_each(read, members.pictures())
        if not rotations:
            yield DecodedClass(name, members.superclass, images)
            continue
        upright = list(images)
        for turns in range(4):
            turned = (np.rot90(image, turns) for image in upright)
            suffix = f"{_TURNED}{90 * turns}" if turns else ""
            yield DecodedClass(name + suffix, members.superclass, turned)
