"""The benchmarks that are known by name: where each class belongs, wherever the images lie."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from metalearn_jax.data import published, wordnet
from metalearn_jax.data.decoding import DRAWING_SIZE


class Place(NamedTuple):
    """A class's usual name, its split and its superclass."""

    name: str
    split: str
    superclass: str | None = None


class Benchmark(NamedTuple):
    """A named data set.

    Attributes:
        place: where a class belongs, from its name in any layout; None if it is not in the set.
        sizes: how many classes train, val and test have.
        image_size: the customary size.
        tfds_name: the set of tensorflow-datasets that holds its images, if one does.
        rotations: whether quarter turns of a class are classes.
    """

    place: Callable[[str], Place | None]
    sizes: tuple[int, int, int]
    image_size: int
    tfds_name: str | None
    rotations: bool = False


def _by_word(groups: Mapping[str, str]) -> dict[str, str]:
    return {word: group for group, words in groups.items() for word in words.split()}


_CIFAR_SUPERCLASS = _by_word(published.CIFAR_SUPERCLASSES)
_MINI_SPLIT = _by_word(published.MINI_IMAGENET)
_TIERED_SPLIT = _by_word(published.TIERED_IMAGENET)
_OMNIGLOT_SPLIT = _by_word(published.OMNIGLOT)


def _cifar(held_out: Mapping[str, str]) -> Callable[[str], Place | None]:
    splits = _by_word(held_out)

    def place(name: str) -> Place | None:
        name = name.rpartition("/")[2].casefold().replace(" ", "_")
        superclass = _CIFAR_SUPERCLASS.get(name)
        if superclass is None:
            return None
        return Place(name, splits.get(name) or splits.get(superclass) or "train", superclass)

    return place


def _omniglot(name: str) -> Place | None:
    found = re.search(r"([^/]+)/character(\d+)$", name)
    if not found:
        return None
    alphabet = found[1]
    if alphabet == "Gurmukhi" and int(found[2]) >= published.FIRST_GURMUKHI_TEST_CHARACTER:
        return Place(found[0], "test", alphabet)
    return Place(found[0], _OMNIGLOT_SPLIT.get(alphabet, "train"), alphabet)


def _cub(name: str) -> Place | None:
    """Chen et al. (2019) deal the classes out in turn. A name ends in the kind of bird."""
    found = re.search(r"(\d{3})\.([^/]+)$", name)
    if not found:
        return None
    split = ("test", "train", "val", "train")[int(found[1]) % 4]
    return Place(found[0], split, found[2].rpartition("_")[2].casefold())


def _mini(name: str) -> Place | None:
    found = wordnet.WORDNET_ID.search(name.rpartition("/")[2])
    return Place(found[0], _MINI_SPLIT[found[0]]) if found and found[0] in _MINI_SPLIT else None


def _tiered(name: str) -> Place | None:
    """Its classes are those of ImageNet-1k under exactly one of its superclasses."""
    found = wordnet.WORDNET_ID.search(name.rpartition("/")[2])
    above = list(wordnet.ancestor_ids(found[0]) & _TIERED_SPLIT.keys()) if found else []
    return Place(found[0], _TIERED_SPLIT[above[0]], above[0]) if found and len(above) == 1 else None


BENCHMARKS = {
    "omniglot": Benchmark(_omniglot, (1028, 172, 423), DRAWING_SIZE, "omniglot", rotations=True),
    "cifar_fs": Benchmark(_cifar(published.CIFAR_FS), (64, 16, 20), 32, "cifar100"),
    "fc100": Benchmark(_cifar(published.FC100), (60, 20, 20), 32, "cifar100"),
    "cub": Benchmark(_cub, (100, 50, 50), 84, "caltech_birds2011"),
    # Only its own tables say which 600 images of each ImageNet class it has.
    "mini_imagenet": Benchmark(_mini, (64, 16, 20), 84, None),
    "tiered_imagenet": Benchmark(_tiered, (351, 97, 160), 84, "imagenet2012"),
    "tiered_imagenet_sketch": Benchmark(_tiered, (351, 97, 160), 84, "imagenet_sketch"),
}
