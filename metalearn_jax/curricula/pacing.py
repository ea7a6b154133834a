"""Paces: how much a curriculum prefers hard tasks as training goes on.

A pace maps progress, the share of all tasks already seen, to an emphasis: -1 prefers easy tasks,
0 is indifferent and 1 prefers hard ones.
"""

import bisect
import itertools
import math
from collections.abc import Callable, Sequence

from metalearn_jax.errors import InputError

Pace = Callable[[float], float]

EASY, HARD = -1.0, 1.0


def phases(emphases: Sequence[float], ends: Sequence[float]) -> Pace:
    """Any number of phases, where every phase but the last stops at its entry of `ends`."""
    if len(ends) != len(emphases) - 1 or not all(map(math.isfinite, emphases)):
        raise InputError(
            f"The phases {list(emphases)} and their ends {list(ends)} do not fit; give finite "
            "phases, and one end fewer than there are phases."
        )
    if not all(low <= high for low, high in itertools.pairwise([0, *ends, 1])):
        raise InputError(f"The phases end at {list(ends)}; give rising fractions from 0 to 1.")
    return lambda progress: emphases[bisect.bisect_right(ends, progress)]


def easy_to_hard(first_phase: float = 0.25) -> Pace:
    """Expert Training (Eq. 8). `first_phase` is its lambda: 1/4 for 1 shot, 1/3 for 5."""
    return phases((EASY, HARD), (first_phase,))


def hard_to_easy(first_phase: float = 0.25) -> Pace:
    """The paper's reversed phases."""
    return phases((HARD, EASY), (first_phase,))


def smooth(progress: float) -> float:
    """The pace that moves evenly from easy to hard."""
    return EASY + (HARD - EASY) * progress
