"""Task hardness from query features (Co-THAM of Expert Training, Eqs. 1-6).

Each score maps features `[ways, queries, dim]` to one positive scalar, larger for a harder task.
A task is as hard as its most confusable pair of classes. Any function of that form can take
their place in `curricula.co_tham`.
"""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp
from jax import lax

from metalearn_jax.errors import require_at_least

Hardness = Callable[[jax.Array], jax.Array]

SCORE_RANGE = (1e-30, 1e30)
"""Curricula clamp a score to this, so that its logarithm is finite."""

# Keeps reciprocals, roots and their gradients finite in float32 when two classes coincide.
_SMALLEST_SQUARED_DISTANCE = 1e-18


@jax.jit
def pairwise(features: jax.Array) -> jax.Array:
    """One over the least root-mean-square distance between two classes (Eqs. 1 and 2)."""
    gaps, deviations = _class_geometry(features)
    spread = _spread(deviations)
    return _hardest_pair(lax.rsqrt(_clamped(gaps + spread[:, None] + spread)))


@jax.jit
def hausdorff(features: jax.Array) -> jax.Array:
    """One over the least Hausdorff distance between two classes (Eqs. 1, 3 and 4)."""
    features = _checked(features)
    ways, queries, dim = features.shape

    # Differences, since |a|^2 + |b|^2 - 2ab cancels far from the origin; a row at a time, to
    # keep memory linear in the number of queries.
    @jax.checkpoint
    def to_nearest_of_each_class(sample: jax.Array) -> jax.Array:
        return jnp.square(features - sample).sum(-1).min(-1)

    nearest = lax.map(to_nearest_of_each_class, features.reshape(-1, dim))
    directed = nearest.reshape(ways, queries, ways).max(1)
    return _hardest_pair(lax.rsqrt(_clamped(jnp.maximum(directed, directed.T))))


@jax.jit
def hsic(features: jax.Array) -> jax.Array:
    """The largest linear-kernel HSIC between two classes (Eqs. 5 and 6), as published.

    Centring removes both class means, so this measures spread within classes and cannot see how
    far apart they lie. `separation` can.
    """
    _, deviations = _class_geometry(features, least_queries=2)
    grams = jnp.einsum("cqd,crd->cqr", deviations, deviations, precision="highest")
    return _hardest_pair(jnp.einsum("cqr,eqr->ce", grams, grams, precision="highest"))


@jax.jit
def mean_hsic(features: jax.Array) -> jax.Array:
    """`hsic` with each pair averaged over all orderings of its samples, which Eq. 5 matches up."""
    _, deviations = _class_geometry(features, least_queries=2)
    queries = features.shape[1]
    scatter = queries * _spread(deviations)
    return _hardest_pair(jnp.outer(scatter, scatter) / (queries - 1))


@jax.jit
def separation(features: jax.Array) -> jax.Array:
    """The worst pair's summed variance over the squared distance between its means.

    It is the inverse of Fisher's criterion, and ignores the scale and origin of the features.
    """
    gaps, deviations = _class_geometry(features, least_queries=2)
    spread = _spread(deviations)
    return _hardest_pair(_clamped(spread[:, None] + spread) / _clamped(gaps))


SCORES: dict[str, Hardness] = {
    "pairwise": pairwise,
    "hausdorff": hausdorff,
    "hsic": hsic,
    "mean_hsic": mean_hsic,
    "separation": separation,
}


def _checked(features: jax.Array, least_queries: int = 1) -> jax.Array:
    chex.assert_rank(features, 3)
    require_at_least(2, ways=features.shape[0])
    require_at_least(least_queries, queries=features.shape[1])
    return features.astype(jnp.promote_types(features.dtype, jnp.float32))


def _class_geometry(features: jax.Array, least_queries: int = 1) -> tuple[jax.Array, jax.Array]:
    """Squared distances between class means, and each sample's offset from its own class mean."""
    features = _checked(features, least_queries)
    # Measuring from a member of the class keeps the digits that a distant origin would cost.
    anchors = features[:, 0]
    offsets = features - anchors[:, None]
    means = offsets.mean(1)
    between = (anchors[:, None] - anchors) + (means[:, None] - means)
    return jnp.square(between).sum(-1), offsets - means[:, None]


def _spread(deviations: jax.Array) -> jax.Array:
    return jnp.square(deviations).sum(-1).mean(-1)


def _clamped(squared: jax.Array) -> jax.Array:
    return jnp.maximum(squared, _SMALLEST_SQUARED_DISTANCE)


def _hardest_pair(scores: jax.Array) -> jax.Array:
    return jnp.where(jnp.eye(len(scores), dtype=bool), 0, scores).max()
