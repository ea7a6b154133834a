"""Sums over everything but the channels, and their transpose.

On CPU such a sum is many times faster as a matrix product than as a reduction. Every broadcast
becomes one in the backward pass, so the two are primitives.
"""

import jax
import jax.numpy as jnp

from metalearn_jax.networks.primitive import define_primitive, make_transposes


def channel_sums(activations: jax.Array) -> jax.Array:
    rows = activations.reshape(-1, activations.shape[-1])
    return _sum_rows_p.bind(rows, rows=len(rows))


def everywhere(values: jax.Array, like: jax.Array) -> jax.Array:
    """Broadcasts one value per channel to the shape of `like`."""
    return _repeat_rows_p.bind(values, rows=like.size // len(values)).reshape(like.shape)


_sum_rows_p = define_primitive(
    "sum_rows",
    lambda matrix, rows: matrix.sum(-2),
    cpu=lambda matrix, rows: jnp.ones(rows, matrix.dtype) @ matrix,
)
_repeat_rows_p = define_primitive(
    "repeat_rows", lambda values, rows: jnp.repeat(values[..., None, :], rows, axis=-2)
)
make_transposes(_sum_rows_p, _repeat_rows_p)
