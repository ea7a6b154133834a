"""Differentiable gradient descent."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import lax

from metalearn_jax.networks.passes import Tree

# Far below any gradient that matters, while its square is still a normal float32.
_TINY_GRADIENT = 1e-15


def descend(
    loss: Callable[[Tree, jax.Array], jax.Array],
    params: Tree,
    optimizer: optax.GradientTransformation,
    steps: int,
    *,
    first_order: bool = False,
    rematerialise: bool = False,
) -> Tree:
    """Takes `steps` updates on `loss(params, step)`, and returns the parameters.

    Args:
        loss: the inner objective.
        params: where to start.
        optimizer: any optax optimiser, started afresh.
        steps: the number of updates; without an outer gradient, memory does not depend on it.
        first_order: treat the inner gradients as constants. What the optimiser closes over, such
            as learned rates, still gets its gradient.
        rematerialise: recompute each step in the backward pass instead of storing it.
    """

    def update(carry: tuple[Any, Any], step: jax.Array) -> tuple[tuple[Any, Any], None]:
        params, optimizer_state = carry
        gradients = jax.tree.map(_off_zero, jax.grad(loss)(params, step))
        if first_order:
            gradients = lax.stop_gradient(gradients)
        updates, optimizer_state = optimizer.update(gradients, optimizer_state, params)
        return (optax.apply_updates(params, updates), optimizer_state), None

    body = jax.checkpoint(update, prevent_cse=False) if rematerialise else update
    start = (params, optimizer.init(params))
    (params, _), _ = lax.scan(body, start, jnp.arange(steps), unroll=steps == 1)
    return params


def _off_zero(gradient: jax.Array) -> jax.Array:
    """Adam and its kin take the root of a squared gradient, whose derivative at zero is NaN."""
    nudge = jnp.where(jnp.abs(gradient) < _TINY_GRADIENT, _TINY_GRADIENT - gradient, 0)
    return gradient + lax.stop_gradient(nudge)
