"""Images grouped by class, and a data set as three such groups."""

import dataclasses
from collections.abc import Collection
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
        fingerprint: a hash of the pixels and class names.
    """

    name: str
    images: np.ndarray
    classes: tuple[str, ...]
    starts: np.ndarray
    counts: np.ndarray
    superclasses: tuple[str | None, ...]
    fingerprint: str

    def __post_init__(self) -> None:
        chex.assert_rank(self.images, 4)
        chex.assert_type(self.images, np.uint8)
        chex.assert_shape([self.starts, self.counts], (len(self.classes),))

    def without(self, classes: Collection[str]) -> Self:
        """The same set, less the named classes."""
        kept = [index for index, name in enumerate(self.classes) if name not in classes]
        return dataclasses.replace(
            self,
            classes=tuple(self.classes[index] for index in kept),
            starts=self.starts[kept],
            counts=self.counts[kept],
            superclasses=tuple(self.superclasses[index] for index in kept),
        )


class Dataset(NamedTuple):
    """Three image sets with no class in common."""

    train: ImageSet
    val: ImageSet
    test: ImageSet


def check_disjoint(classes_by_split: dict[str, Collection[str]]) -> None:
    """Refuses a class that stands in two splits, in any letter case."""
    first_split: dict[str, str] = {}
    for split, classes in classes_by_split.items():
        for name in classes:
            other = first_split.setdefault(name.casefold(), split)
            if other != split:
                raise InputError(
                    f"Class {name!r} is in both {other} and {split}; few-shot splits divide the "
                    "classes, so keep each class in one split."
                )
