"""2x2 max-pooling with cheap derivatives of every order.

The gradient of `lax.reduce_window` costs many times its forward pass on CPU. Here the forward pass
notes which corner of each window won. Reading that corner and writing to it are two linear
primitives, each the transpose of the other.
"""

import functools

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
    batch, height, width, channels = images.shape
    rows, columns = height // 2, width // 2
    windows = images[:, : 2 * rows, : 2 * columns].reshape(batch * rows, 2, columns, 2, channels)
    return _window_max(windows).reshape(batch, rows, columns, channels)


@jax.custom_jvp
def _window_max(windows: jax.Array) -> jax.Array:
    """The maximum of each window: `[rows, 2, columns, 2, channels]` without the axes of size 2."""
    return functools.reduce(jnp.maximum, _corners(windows))


@_window_max.defjvp
def _window_max_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    first, second, third, fourth = _corners(lax.stop_gradient(primals[0]))
    winner = jnp.where(
        jnp.maximum(first, second) >= jnp.maximum(third, fourth),
        jnp.where(first >= second, 0.0, 1.0),
        jnp.where(third >= fourth, 2.0, 3.0),
    ).astype(jnp.float32)
    return _window_max(primals[0]), _read_p.bind(tangents[0], winner)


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
