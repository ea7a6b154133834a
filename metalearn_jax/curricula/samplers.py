"""Samplers that choose a task's classes by how hard they are to tell apart."""

import numpy as np

from metalearn_jax.data.episodes import ClassDraw, Moment, Sampler, random_classes
from metalearn_jax.data.image_set import ImageSet
from metalearn_jax.errors import InputError
from metalearn_jax.hardness import SCORE_RANGE


def easy_classes(images: ImageSet, ways: int) -> ClassDraw:
    """One class from each of `ways` superclasses (Algorithm 1 of Expert Training)."""
    families = _families(images)
    if len(families) < ways:
        raise InputError(
            f"The {images.name} split has {len(families)} superclasses and an easy task needs "
            f"{ways}; use a finer hierarchy or lower ways."
        )
    return lambda rng, _: [
        rng.choice(families[family]) for family in rng.choice(len(families), ways, replace=False)
    ]


def hard_classes(images: ImageSet, ways: int) -> ClassDraw:
    """Classes of one superclass, merged with random others while it is too small (Algorithm 1)."""
    families = _families(images)

    def draw(rng: np.random.Generator, _: Moment) -> np.ndarray:
        candidates: list[int] = []
        for family in rng.permutation(len(families)):
            candidates += families[family]
            if len(candidates) >= ways:
                break
        return rng.choice(candidates, ways, replace=False)

    return draw


def semantic_classes(probability: float) -> Sampler:
    """Draws the kind of task that the emphasis asks for, with that probability at full emphasis."""
    if not 0 <= probability <= 1:
        raise InputError(f"The probability is {probability}; set it from 0 to 1.")

    def sampler(images: ImageSet, ways: int) -> ClassDraw:
        easy, hard = easy_classes(images, ways), hard_classes(images, ways)

        def draw(rng: np.random.Generator, moment: Moment) -> np.ndarray:
            is_hard = rng.random() < 0.5 + (probability - 0.5) * moment.emphasis
            return np.asarray((hard if is_hard else easy)(rng, moment))

        return draw

    return sampler


def mined_classes(share: float) -> Sampler:
    """Starts each round with tasks made of the classes that failed in the round before."""
    if not 0 < share < 1:
        raise InputError(f"The share of hard tasks is {share}; set it between 0 and 1.")

    def sampler(images: ImageSet, ways: int) -> ClassDraw:
        at_random = random_classes(images, ways)

        def draw(rng: np.random.Generator, moment: Moment) -> np.ndarray:
            drawn = np.asarray(at_random(rng, moment))
            if moment.round_progress >= share:
                return drawn
            # Only random tasks feed the pool: mined ones would keep nominating themselves.
            pool = moment.weakest_classes[round(share * len(moment.weakest_classes)) :]
            # A class that failed often is in the pool often. Random classes make up any shortfall.
            return np.array(list(dict.fromkeys([*rng.permutation(pool), *drawn]))[:ways])

        return draw

    return sampler


def replayed_classes(share: float) -> Sampler:
    """Starts each round with the classes of tasks of the round before, drawn by Eq. 8's weights."""
    if not 0 < share <= 0.9:  # A round can have as few as twelve tasks, and some must be random.
        raise InputError(f"The share of replayed tasks is {share}; set it above 0, up to 0.9.")

    def sampler(images: ImageSet, ways: int) -> ClassDraw:
        at_random = random_classes(images, ways)

        def draw(rng: np.random.Generator, moment: Moment) -> np.ndarray:
            count = len(moment.last_hardness)
            # As in mining, a task that was itself a replay is not replayed again.
            pool = np.flatnonzero(np.arange(count) / count >= share)
            if moment.round_progress >= share or not pool.size:
                return np.asarray(at_random(rng, moment))
            logs = moment.emphasis * np.log(np.clip(moment.last_hardness, *SCORE_RANGE)[pool])
            # The largest after Gumbel noise is a draw from the softmax, and cannot overflow.
            return np.array(moment.last_tasks[pool[np.argmax(rng.gumbel(logs))]])

        return draw

    return sampler


def _families(images: ImageSet) -> list[list[int]]:
    families: dict[str, list[int]] = {}
    for index, superclass in enumerate(images.superclasses):
        if superclass is None:
            raise InputError(
                f"Easy and hard tasks need a hierarchy, and class {images.classes[index]!r} of the "
                f"{images.name} split has no superclass; set hierarchy to wordnet or to a "
                "class,superclass table that lists it, or nest the folders as <superclass>/<class>."
            )
        families.setdefault(superclass, []).append(index)
    return list(families.values())
