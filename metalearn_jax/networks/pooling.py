"""2x2 max-pooling with cheap derivatives of every order.

The gradient of `lax.reduce_window` costs many times its forward pass on CPU. Here the forward pass
notes which corner of each window won. Reading that corner and writing to it are two linear
primitives, each the transpose of the other.
"""

from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import lax

from metalearn_jax.networks.primitive import define_primitive, make_transposes


def max_pool(images: jax.Array) -> jax.Array:
    """Equals `flax.linen.max_pool` with 2x2 windows, stride 2 and no padding.

    Of tied values, the first in reading order takes the whole gradient.

    Args:
        images: `[batch, height, width, channels]`; an odd last row or column is dropped.
    """
    chex.assert_rank(images, 4)
    best, winner = best_corners(lax.stop_gradient(images))
    return _with_derivative(best, images, winner)


def best_corners(images: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The maximum of each window, and which corner has it, from 0 to 3."""
    first, second, third, fourth = _corners(_windows(images))
    top, bottom = jnp.maximum(first, second), jnp.maximum(third, fourth)
    winner = jnp.where(
        top >= bottom, jnp.where(first >= second, 0.0, 1.0), jnp.where(third >= fourth, 2.0, 3.0)
    ).astype(jnp.float32)
    shape = (len(images), -1, *top.shape[1:])
    return jnp.maximum(top, bottom).reshape(shape), winner.reshape(shape)


def read_corners(images: jax.Array, winner: jax.Array) -> jax.Array:
    return _read_p.bind(_windows(images), lax.collapse(winner, 0, 2)).reshape(winner.shape)


def write_corners(values: jax.Array, winner: jax.Array) -> jax.Array:
    """The transpose of `read_corners`, as windows."""
    return _write_p.bind(lax.collapse(values, 0, 2), lax.collapse(winner, 0, 2))


@jax.custom_jvp
def _with_derivative(best: jax.Array, *_: jax.Array) -> jax.Array:
    return best


@_with_derivative.defjvp
def _best_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    return _with_derivative(*primals), read_corners(tangents[1], primals[2])


def _windows(images: jax.Array) -> jax.Array:
    batch, height, width, channels = images.shape
    rows, columns = height // 2, width // 2
    return images[:, : 2 * rows, : 2 * columns].reshape(batch * rows, 2, columns, 2, channels)


def _corners(windows: jax.Array) -> list[jax.Array]:
    return [windows[..., row, :, column, :] for row in (0, 1) for column in (0, 1)]


def _read(windows: jax.Array, winner: jax.Array) -> jax.Array:
    first, second, third, fourth = _corners(windows)
    return jnp.where(
        winner < 2, jnp.where(winner == 0, first, second), jnp.where(winner == 2, third, fourth)
    )


def _write(values: jax.Array, winner: jax.Array) -> jax.Array:
    # Float arithmetic, because XLA's CPU code for a broadcast select is not always vectorised.
    corner = jnp.arange(4, dtype=winner.dtype).reshape(*[1] * (values.ndim - 2), 2, 1, 2, 1)
    has_won = jnp.maximum(1 - jnp.abs(winner[..., None, :, None, :] - corner), 0)
    return has_won.astype(values.dtype) * values[..., None, :, None, :]


_read_p = define_primitive("read_window_corner", _read)
_write_p = define_primitive("write_window_corner", _write)
make_transposes(_read_p, _write_p)
