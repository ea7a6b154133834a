"""Images grouped by class, and a data set as three such groups."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple, Self

import chex
import numpy as np

from metalearn_jax.errors import InputError


@dataclasses.dataclass(frozen=True, eq=False)
class ImageSet:
    """Images in which class `c` is the rows from `starts[c]` to `starts[c] + counts[c]`.

    Attributes:
        name: what messages call this set, such as "train".
        images: uint8 `[images, height, width, channels]`, usually memory-mapped; or feature
            vectors as float32 `[images, 1, 1, features]`.
        classes: the name of each class.
        starts: the first row of each class.
        counts: the number of images of each class.
        superclasses: the superclass of each class, or None where it is unknown.
        digests: a hash of the images of each class, which finds its copies under other names.
        fingerprint: a hash of the pixels and class names.
        from_imagenet: whether the classes are known to be ImageNet's.
    """

    name: str
    images: np.ndarray
    classes: tuple[str, ...]
    starts: np.ndarray
    counts: np.ndarray
    superclasses: tuple[str | None, ...]
    digests: tuple[str, ...]
    fingerprint: str
    from_imagenet: bool = False

    def __post_init__(self) -> None:
        chex.assert_rank(self.images, 4)
        chex.assert_type(self.images, np.float32 if self.holds_features else np.uint8)
        chex.assert_shape([self.starts, self.counts], (len(self.classes),))

    @classmethod
    def from_record(cls, name: str, images: np.ndarray, record: dict[str, Any]) -> Self:
        """The set that a `Tally` describes."""
        counts = np.array(record["counts"], np.int32)
        return cls(
            name=name,
            images=images,
            classes=tuple(record["classes"]),
            starts=np.cumsum(counts, dtype=np.int32) - counts,
            counts=counts,
            superclasses=tuple(record["superclasses"]),
            digests=tuple(record["digests"]),
            fingerprint=record["fingerprint"],
        )

    @property
    def holds_features(self) -> bool:
        return self.images.dtype != np.uint8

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


class DecodedClass(NamedTuple):
    name: str
    superclass: str | None
    images: Iterable[np.ndarray]


class Tally:
    """Counts and hashes images as they stream past."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}
        self._superclasses: list[str | None] = []
        self._digests: list[str] = []
        self._hashes: list[str] = []  # One string a class, not an image: this is all that grows.

    def counted(self, classes: Iterable[DecodedClass]) -> Iterator[np.ndarray]:
        shapes = set()
        for name, superclass, images in classes:
            hashes = []
            for image in images:
                shapes.add(image.shape)
                if len(shapes) > 1:
                    raise InputError(
                        f"The features of class {name!r} have another length than earlier ones; "
                        "make them all with one network."
                    )
                hashes.append(digest(image.tobytes()))
                yield image
            self._counts[name] = len(hashes)
            self._superclasses.append(superclass)
            self._digests.append(digest("".join(sorted(hashes)).encode()))
            self._hashes.append(json.dumps(hashes)[1:-1])
        if not shapes:
            raise InputError("A split has no images; check that each split lists some classes.")

    def record(self) -> dict[str, Any]:
        whole = f"[{json.dumps(self._counts)}, [{', '.join(filter(None, self._hashes))}]]"
        return {
            "classes": list(self._counts),
            "counts": list(self._counts.values()),
            "superclasses": self._superclasses,
            "digests": self._digests,
            "fingerprint": digest(whole.encode()),
        }


def no_images(name: str) -> ImageSet:
    return ImageSet.from_record(name, np.zeros((0, 1, 1, 3), np.uint8), Tally().record())


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


class Dataset(NamedTuple):
    """Three image sets with no class in common. `val` has none if they were merged into `train`."""

    train: ImageSet
    val: ImageSet
    test: ImageSet


def check_disjoint(splits: Iterable[ImageSet]) -> None:
    """Refuses a class that stands in two splits, under one name or as a copy under another."""
    for earlier, later in itertools.combinations(splits, 2):
        if shared := later.among(earlier.classes, earlier.digests):
            raise InputError(
                f"Class {shared[0]!r} is in both {earlier.name} and {later.name}, by its name or "
                "its images; few-shot splits divide the classes, so keep each class in one split, "
                "or set split_seed to pool the splits and divide the classes anew."
            )
