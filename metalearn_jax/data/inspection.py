"""What a data set holds, and what is wrong with it."""

import collections
import functools
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from metalearn_jax.data.catalogue import GLYPHS, Catalogue, DataOptions
from metalearn_jax.data.decoding import decode, decode_each, original_size
from metalearn_jax.data.image_set import digest
from metalearn_jax.data.listing import Picture, name_key
from metalearn_jax.data.sources import check_image_size, find_superclasses
from metalearn_jax.errors import InputError

SAMPLES_PER_CLASS = 8
_MOST_SAMPLED_CLASSES = 100
_MOST_LISTED = 10


class SplitSummary(NamedTuple):
    """The readable images of each class, its superclass, and a few images of the first classes."""

    counts: dict[str, int]
    superclasses: dict[str, str | None]
    samples: dict[str, list[np.ndarray]]


class Inspection(NamedTuple):
    """The findings of `inspect_data`. `str` gives them as a report.

    Attributes:
        splits: what each split holds.
        image_size: the size that training would use.
        rotations: whether training makes four classes of each.
        sizes: how many images have each original width and height.
        unreadable: a message for each image that cannot be decoded.
        blank: the images that have one colour.
        duplicates: each group of identical images that spans splits.
    """

    splits: dict[str, SplitSummary]
    image_size: int
    rotations: bool
    sizes: collections.Counter[tuple[int, int]]
    unreadable: list[str]
    blank: list[str]
    duplicates: list[list[str]]

    @property
    def shared_classes(self) -> list[str]:
        keys = [name_key(name) for split in self.splits.values() for name in split.counts]
        return [key for key, count in collections.Counter(keys).items() if count > 1]

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        turns = 4 if self.rotations else 1
        for name, split in self.splits.items():
            counts, smallest = (
                split.counts.values(),
                min(split.counts, key=split.counts.__getitem__),
            )
            yield (
                f"{name}: {len(counts):,} classes{' (and their rotations)' * self.rotations}, "
                f"{sum(counts):,} images; {min(counts)} to {max(counts)} a class, median "
                f"{statistics.median_low(counts)}"
            )
            yield (
                f"  largest episode: {turns * len(counts)} ways, shots + queries up to "
                f"{min(counts)} (limited by {smallest!r})"
            )
            families = collections.defaultdict(list)
            for label, superclass in split.superclasses.items():
                families[superclass].append(f"{label} ({split.counts[label]})")
            yield f"  superclasses: {len(families.keys() - {None}) or 'none'}"
            for superclass, members in families.items():
                yield f"    {superclass or 'classes'}: {_some(members, ', ')}"
        sizes = [
            f"{width}x{height} ({count:,})" for (width, height), count in self.sizes.most_common()
        ]
        if set(self.sizes) != {(1, 1)}:
            yield f"sizes: {_some(sizes, ', ')}; used at {self.image_size} px"
        for title, findings in (
            ("unreadable images", self.unreadable),
            ("blank images", self.blank),
            ("duplicates across splits", [" = ".join(group) for group in self.duplicates]),
            ("classes in two splits", self.shared_classes),
        ):
            yield f"{title}: {len(findings)}"
            yield from (f"  {finding}" for finding in findings)


def inspect_data(
    source: str | Path = GLYPHS,
    image_size: int | None = None,
    hierarchy: str | Path | None = None,
    **options: Any,
) -> Inspection:
    """Decodes every image, and goes on past those that fail. Arguments are `load_dataset`'s."""
    check_image_size(image_size)
    catalogue = Catalogue(source, image_size, DataOptions(**options))
    names = catalogue.available_splits()
    found = Inspection(
        {}, catalogue.image_size(names[0]), catalogue.rotations, collections.Counter(), [], [], []
    )
    read = functools.partial(_examined, size=found.image_size, crop=bool(options.get("crop")))
    copies = collections.defaultdict(list)
    for split in names:
        classes = catalogue.listing(split)
        known = find_superclasses(list(classes), hierarchy or catalogue.hierarchy_table)
        superclasses = known or [members.superclass for members in classes.values()]
        summary = SplitSummary(
            dict.fromkeys(classes, 0), dict(zip(classes, superclasses, strict=True)), {}
        )
        for place, (label, members) in enumerate(classes.items()):
            for examined in decode_each(read, members.pictures()):
                if isinstance(examined, InputError):
                    found.unreadable.append(str(examined))
                    continue
                name, size, image = examined
                summary.counts[label] += 1
                found.sizes[size] += 1
                copies[digest(image.tobytes())].append((split, name))
                if _is_blank(image):
                    found.blank.append(name)
                is_wanted = (
                    place < _MOST_SAMPLED_CLASSES and summary.counts[label] <= SAMPLES_PER_CLASS
                )
                if is_wanted and image.dtype == np.uint8:
                    summary.samples.setdefault(label, []).append(image)
        found.splits[split] = summary
    for group in copies.values():
        if len({split for split, _ in group}) > 1:
            found.duplicates.append([f"{name} ({split})" for split, name in group])
    return found


def _examined(
    picture: Picture, size: int, crop: bool
) -> tuple[str, tuple[int, int], np.ndarray] | InputError:
    try:
        return picture.name, original_size(picture)[0], decode(picture, size, crop)
    except InputError as error:
        return error


def _is_blank(image: np.ndarray) -> bool:
    if image.dtype != np.uint8:
        return not image.any()
    return bool((image[0] == image[0, 0]).all() and (image == image[0]).all())


def _some(items: list[str], separator: str) -> str:
    more = [f"and {len(items) - _MOST_LISTED:,} more"] if len(items) > _MOST_LISTED else []
    return separator.join(items[:_MOST_LISTED] + more)
