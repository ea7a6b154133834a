"""Images grouped by class, and a data set as three such groups."""

import dataclasses
import itertools
from collections.abc import Collection, Iterable
from typing import NamedTuple, Self

import chex
import numpy as np

from metalearn_jax.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
    """Images in which class `c` is the rows from `starts[c]` to `starts[c] + counts[c]`.

    Attributes:
        name: what messages call this set, such as "train".
        images: uint8 `[images, height, width, channels]`, usually memory-mapped.
        classes: the name of each class.
        starts: the first row of each class.
        counts: the number of images of each class.
        superclasses: the superclass of each class, or None where it is unknown.
        digests: a hash of the images of each class, which finds its copies under other names.
        fingerprint: a hash of the pixels and class names.
    """

    name: str
    images: np.ndarray
    classes: tuple[str, ...]
    starts: np.ndarray
    counts: np.ndarray
    superclasses: tuple[str | None, ...]
    digests: tuple[str, ...]
    fingerprint: str

    def __post_init__(self) -> None:
        chex.assert_rank(self.images, 4)
        chex.assert_type(self.images, np.uint8)
        chex.assert_shape([self.starts, self.counts], (len(self.classes),))

    def among(self, classes: Iterable[str], digests: Iterable[str]) -> list[str]:
        """The classes here that have one of those names, in any letter case, or those images."""
        names, known = {name.casefold() for name in classes}, set(digests)
        return [
            name
            for name, digest, count in zip(self.classes, self.digests, self.counts, strict=True)
            if name.casefold() in names or (count and digest in known)
        ]

    def without(self, classes: Collection[str]) -> Self:
        """The same set, less the named classes."""
        kept = [index for index, name in enumerate(self.classes) if name not in classes]
        return dataclasses.replace(
            self,
            classes=tuple(self.classes[index] for index in kept),
            starts=self.starts[kept],
            counts=self.counts[kept],
            superclasses=tuple(self.superclasses[index] for index in kept),
            digests=tuple(self.digests[index] for index in kept),
        )


class Dataset(NamedTuple):
    """Three image sets with no class in common."""

    train: ImageSet
    val: ImageSet
    test: ImageSet


def check_disjoint(splits: Iterable[ImageSet]) -> None:
    """Refuses a class that stands in two splits, under one name or as a copy under another."""
    for earlier, later in itertools.combinations(splits, 2):
        if shared := later.among(earlier.classes, earlier.digests):
            raise InputError(
                f"Class {shared[0]!r} is in both {earlier.name} and {later.name}, by its name or "
                "its images; few-shot splits divide the classes, so keep each class in one split."
            )
