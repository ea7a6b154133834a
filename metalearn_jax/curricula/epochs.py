"""Schedules: the order of auxiliary and meta-training epochs. They know nothing of the model."""

import enum
import itertools
import re
from collections.abc import Iterator, Sequence

from metalearn_jax.data.episodes import random_stream
from metalearn_jax.errors import InputError, require_at_least


class Epoch(enum.StrEnum):
    AUXILIARY = "A"
    """Ordinary classification over all training classes."""
    META = "M"
    """Few-shot tasks."""


def oat_epochs(
    unit_length: int = 5, meta_epochs: Sequence[int] = (0, 0, 1, 1, 2, 2)
) -> Iterator[Epoch]:
    """Organized Auxiliary task co-Training (Eq. 6 of DTN). The defaults give Eq. 7.

    Args:
        unit_length: the epochs in each unit (T).
        meta_epochs: for each unit, how many of its last epochs are meta-training (gamma).
    """
    if not all(0 <= count <= unit_length for count in meta_epochs):
        raise InputError(f"meta_epochs is {list(meta_epochs)}; keep each from 0 to {unit_length}.")
    for count in meta_epochs:
        yield from two_stage_epochs(unit_length - count, count)


def two_stage_epochs(auxiliary_epochs: int = 24, meta_epochs: int = 6) -> Iterator[Epoch]:
    """Pre-training, then meta-training. The defaults are OAT's epochs, sorted."""
    yield from itertools.repeat(Epoch.AUXILIARY, auxiliary_epochs)
    yield from meta_only_epochs(meta_epochs)


def meta_only_epochs(epochs: int = 10) -> Iterator[Epoch]:
    """Naive meta-training."""
    return itertools.repeat(Epoch.META, epochs)


def at_epochs(epochs: int = 30, seed: int = 0, decay: float = 0.976) -> Iterator[Epoch]:
    """TADAM's annealed auxiliary training, choosing whole epochs as the DTN paper does.

    Epoch `t` is auxiliary with probability `decay ** floor(20 t / epochs)`. The default decay gives
    six meta epochs in thirty on average, as OAT has; TADAM's own is 0.9. If chance gives none, the
    last epoch is one.
    """
    require_at_least(1, epochs=epochs)
    if not 0 <= decay <= 1:
        raise InputError(f"The decay of the AT schedule is {decay}; set it from 0 to 1.")
    draws = random_stream(seed, "at").random(epochs)
    is_meta = [draw >= decay ** (20 * epoch // epochs) for epoch, draw in enumerate(draws)]
    is_meta[-1] |= not any(is_meta)
    return (Epoch.META if meta else Epoch.AUXILIARY for meta in is_meta)


def written_epochs(sequence: str) -> Iterator[Epoch]:
    """The epochs of a sequence in the DTN paper's notation, such as "13A-1M-2A-1M"."""
    for part in sequence.upper().split("-"):
        run = re.fullmatch(r"\s*(\d{0,4})([AM])\s*", part)
        if run is None:
            raise InputError(
                f"Unknown schedule {sequence!r}; choose meta_only, two_stage, at, oat, or a "
                "sequence such as 15A-1M-4A-2M."
            )
        yield from itertools.repeat(Epoch(run[2]), int(run[1] or 1))


def scheduled_epochs(schedule: str) -> Iterator[Epoch]:
    """The epochs of "meta_only", "two_stage", "oat" or a written sequence."""
    named = {"meta_only": meta_only_epochs(), "two_stage": two_stage_epochs(), "oat": oat_epochs()}
    return named.get(schedule) or written_epochs(schedule)
