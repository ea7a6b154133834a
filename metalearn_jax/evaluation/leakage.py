"""Checks that a learner labels each query from the support set and that query alone.

Each check returns the largest change of a logit, relative to the largest logit. Rounding alone
gives about 1e-6. Audit a trained state: a new head may give equal logits whatever it is shown.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from flax import serialization

from metalearn_jax.data.tasks import Task
from metalearn_jax.learners.contract import Learner, LearnerState


class Leakage(NamedTuple):
    """How far a query's logits move under changes that should not matter.

    Attributes:
        other_queries: when the other queries are replaced. Transductive batch norm shows here.
        query_order: when the queries are shuffled. Reading labels off the order shows here.
        earlier_episodes: when another episode is evaluated first. Hidden state shows here.
        state_changed: whether evaluating altered the learner's state.
    """

    other_queries: float
    query_order: float
    earlier_episodes: float
    state_changed: bool

    def found(self, tolerance: float = 1e-3) -> list[str]:
        """The names of the checks that failed."""
        return [name for name, change in self._asdict().items() if not change <= tolerance]


def audit(learner: Learner, state: LearnerState, task: Task, seed: int = 0) -> Leakage:
    """Runs every check on one task. Nothing is jitted, as that would hide Python side effects."""
    task.support.check()
    rng = np.random.default_rng(seed)
    images = np.asarray(task.query.images)
    before = serialization.to_bytes(state)

    def adapted() -> Callable[[np.ndarray], np.ndarray]:
        fitted = learner.adapt(state, task.support)
        return lambda queries: np.array(learner.predict(fitted, jax.device_put(queries)).logits)

    with jax.default_matmul_precision("highest"):
        logits_of = adapted()
        baseline = logits_of(images)

        noise = rng.normal(1, 2, images.shape).astype(images.dtype)
        is_odd = np.arange(len(images)) % 2 == 1
        among_noise = np.empty_like(baseline)
        for kept in (is_odd, ~is_odd):
            among_noise[kept] = logits_of(np.where(kept[:, None, None, None], images, noise))[kept]

        order = rng.permutation(len(images))
        shuffled = logits_of(images[order])[np.argsort(order)]
        repeated = adapted()(images)

    def change(logits: np.ndarray) -> float:
        return float(np.abs(logits - baseline).max() / max(np.abs(baseline).max(), 1e-12))

    unchanged = serialization.to_bytes(state) == before
    return Leakage(change(among_noise), change(shuffled), change(repeated), not unchanged)


def assert_no_leakage(
    learner: Learner, state: LearnerState, task: Task, tolerance: float = 1e-3
) -> None:
    """Raises an `AssertionError` that names each check of `audit` that fails."""
    leakage = audit(learner, state, task)
    if failed := leakage.found(tolerance):
        raise AssertionError(f"The learner leaks through {', '.join(failed)}: {leakage}")
