"""A curriculum decides which tasks are drawn and how much each weighs."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from metalearn_jax import hardness as scores
from metalearn_jax.curricula.pacing import Pace, easy_to_hard
from metalearn_jax.curricula.samplers import mined_classes, replayed_classes, semantic_classes
from metalearn_jax.data.episodes import Sampler, random_classes


class Weighting(NamedTuple):
    """How Co-THAM weighs the tasks of a batch.

    Attributes:
        hardness: query features `[ways, queries, dim]` to a positive scalar.
        on_logits: score the logits instead of the features before them.
        through_weights: let the gradient pass through the weights. The network can then lower its
            loss by making the tasks it fails at weigh less.
        weighs: if false, the tasks weigh the same and are scored only for the sampler.
    """

    hardness: scores.Hardness
    on_logits: bool = False
    through_weights: bool = False
    weighs: bool = True


class Curriculum(NamedTuple):
    """The defaults are ordinary meta-training: random tasks of equal weight."""

    sampler: Sampler = random_classes
    weighting: Weighting | None = None
    pace: Pace = easy_to_hard()


def co_tham(
    hardness: scores.Hardness = scores.hsic,
    pace: Pace = easy_to_hard(),
    *,
    on_logits: bool = False,
    through_weights: bool = False,
) -> Curriculum:
    """Random tasks, each weighted by its hardness to the power of the emphasis (Eqs. 7 and 8)."""
    return Curriculum(weighting=Weighting(hardness, on_logits, through_weights), pace=pace)


def replay(
    hardness: scores.Hardness = scores.separation,
    pace: Pace = easy_to_hard(),
    share: float = 0.5,
    *,
    on_logits: bool = False,
) -> Curriculum:
    """Samples by hardness where Co-THAM weighs by it.

    A `share` of the tasks repeat the classes of a recent random task, with fresh images. That task
    is chosen in proportion to its hardness to the power of the emphasis.
    """
    return Curriculum(replayed_classes(share), Weighting(hardness, on_logits, weighs=False), pace)


def se_tham(pace: Pace = easy_to_hard(), probability: float = 1.0) -> Curriculum:
    """Easy or hard tasks drawn from the hierarchy. A `probability` of 0.8 is probabilistic ET."""
    return Curriculum(sampler=semantic_classes(probability), pace=pace)


def hard_tasks(share: float = 1 / 6) -> Curriculum:
    """MTL's hard-task meta-batch: by default two mined batches follow every ten random ones.

    Each random task nominates its least accurate class. A mined task takes distinct classes from
    those nominations, with fresh images.
    """
    return Curriculum(sampler=mined_classes(share))


def log_weights(hardness: jax.Array, emphasis: ArrayLike) -> jax.Array:
    """The logarithm of Eq. 8, finite for a hardness of zero or infinity."""
    return jnp.log(jnp.clip(hardness, *scores.SCORE_RANGE)) * emphasis


def task_weights(hardness: jax.Array, emphasis: ArrayLike) -> jax.Array:
    """The weights of Eq. 7 for the scores `[tasks]` of one batch. They sum to 1."""
    chex.assert_rank(hardness, 1)
    return jax.nn.softmax(log_weights(hardness, emphasis))
