"""Episodes: which images make up a task. An episode is a function of its seed and index."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np

from metalearn_jax.data.image_set import ImageSet
from metalearn_jax.errors import InputError, require_at_least


@dataclasses.dataclass(frozen=True)
class TaskShape:
    """Classes per task, and support and query images per class."""

    ways: int = 5
    shots: int = 1
    queries: int = 15

    def __post_init__(self) -> None:
        require_at_least(2, ways=self.ways)
        require_at_least(1, shots=self.shots, queries=self.queries)

    def check(self, images: ImageSet) -> None:
        """Raises an `InputError` unless every class of `images` can stand in such a task."""
        if len(images.classes) < self.ways:
            raise InputError(
                f"The {images.name} split has {len(images.classes)} classes and a task needs "
                f"{self.ways}; add classes or lower ways."
            )
        smallest = int(images.counts.argmin())
        if images.counts[smallest] < self.shots + self.queries:
            raise InputError(
                f"Class {images.classes[smallest]!r} of the {images.name} split has "
                f"{images.counts[smallest]} images and a task needs {self.shots + self.queries} "
                f"({self.shots} shots + {self.queries} queries); add images, remove the class, or "
                "lower shots or queries."
            )


class Moment(NamedTuple):
    """Where training stands when a task is drawn.

    Attributes:
        emphasis: the curriculum's wish, from -1 for easy tasks to 1 for hard ones.
        round_progress: how far through the present round of updates this task is, from 0 to 1.
        weakest_classes: the least accurate class of each task of the previous round, in order.
        last_tasks: the classes of each of those tasks.
        last_hardness: the hardness of each, if the curriculum has a `Weighting` to score it.
    """

    emphasis: float = 0.0
    round_progress: float = 0.0
    weakest_classes: Sequence[int] = ()
    last_tasks: Sequence[Sequence[int]] = ()
    last_hardness: Sequence[float] = ()


ClassDraw = Callable[[np.random.Generator, Moment], Sequence[int] | np.ndarray]
Sampler = Callable[[ImageSet, int], ClassDraw]
"""Takes the images and the number of ways; returns a function that draws a task's classes."""


class Episode(NamedTuple):
    """Rows of an `ImageSet`. A batch has one more leading axis on every field."""

    number: np.ndarray  # []
    classes: np.ndarray  # [ways]; position is label
    support: np.ndarray  # [ways, shots]
    query: np.ndarray  # [ways, queries]
    references: np.ndarray  # [pairs, 2]


def random_classes(images: ImageSet, ways: int) -> ClassDraw:
    """The sampler under which every set of classes is equally likely."""
    return lambda rng, _: rng.choice(len(images.classes), ways, replace=False)


def random_stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """A generator that depends on its arguments alone."""
    require_at_least(0, seed=seed)
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), index])


def random_key(seed: int, purpose: str) -> jax.Array:
    """The JAX counterpart of `random_stream`."""
    return jax.random.key(random_stream(seed, purpose).integers(2**31))


class Episodes:
    """The endless, repeatable sequence of episodes of one split."""

    def __init__(
        self,
        images: ImageSet,
        shape: TaskShape,
        seed: int = 0,
        sampler: Sampler = random_classes,
        reference_pairs: int = 0,
    ) -> None:
        shape.check(images)
        self.images, self.shape, self.seed = images, shape, seed
        self._draw_classes = sampler(images, shape.ways)
        self._reference_pairs = reference_pairs

    def draw(self, index: int, moment: Moment = Moment()) -> Episode:
        images, shape = self.images, self.shape
        rng = random_stream(self.seed, images.name, index)
        # Shuffled here, so that no sampler can tie a label to a class.
        classes = rng.permutation(np.asarray(self._draw_classes(rng, moment), np.int32))
        valid = {label for label in classes.flat if 0 <= label < len(images.classes)}
        if classes.shape != (shape.ways,) or len(valid) != shape.ways:
            raise InputError(
                f"The sampler drew {classes.tolist()}; it must return {shape.ways} distinct class "
                f"numbers below {len(images.classes)}."
            )
        size = shape.shots + shape.queries
        offsets = [rng.choice(count, size, replace=False) for count in images.counts[classes]]
        rows = images.starts[classes, None] + np.array(offsets, np.int32)
        references = reference_pairs(images, self._reference_pairs, rng)
        support, query = np.split(rows, [shape.shots], axis=1)
        return Episode(np.array(index, np.int32), classes, support, query, references)

    def batch(self, indices: Sequence[int], moments: Sequence[Moment] | None = None) -> Episode:
        episodes = map(self.draw, indices, moments or [Moment()] * len(indices))
        return jax.tree.map(lambda *fields: np.stack(fields), *episodes)


def reference_pairs(images: ImageSet, pairs: int, rng: np.random.Generator) -> np.ndarray:
    """Rows `[pairs, 2]`: classes drawn with replacement, and two different images of each."""
    classes = rng.integers(len(images.classes), size=pairs)
    counts = images.counts[classes]
    first = rng.integers(counts)
    second = (first + rng.integers(1, counts)) % counts
    return (images.starts[classes, None] + np.stack([first, second], 1)).astype(np.int32)
