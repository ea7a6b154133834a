"""3x3 convolutions on the CPU with a quarter of the multiplications (Lavin and Gray, 2016).

A 4x4 tile of outputs depends on 6x6 inputs. In the right basis the convolution of such a tile is
one product over channels at each of 36 points, where the direct form has 144.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from metalearn_jax.networks.slicing import Slice, in_slices, map_slices, sum_slices, unfused

_TILE, _SPAN = 4, 6
# With these points float32 rounding is close to that of the direct form.
_POINTS = np.array([0, 2 / 3, -2 / 3, 3 / 2, -3 / 2])
# Below these the transforms cost more than they save.
_FEWEST_CHANNELS = 24
_FEWEST_TILES = 48
_LEAST_FILL = 0.55


def _evaluation(terms: int) -> np.ndarray:
    """From a polynomial's coefficients to its values at the points and at infinity."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


_INPUT = np.linalg.inv(_evaluation(_SPAN)).T
_KERNEL = np.kron(_evaluation(3), _evaluation(3))
_OUTPUT = _evaluation(_TILE).T


def pays(output_shape: Sequence[int], in_channels: int, size: int) -> bool:
    count, height, width, channels = output_shape
    tiles = _tiles(height) * _tiles(width)
    return (
        size == 3
        and min(in_channels, channels) >= _FEWEST_CHANNELS
        and count * tiles >= _FEWEST_TILES
        and height * width >= _LEAST_FILL * tiles * _TILE**2
    )


def _in_float32(operation: Callable[..., jax.Array]) -> Callable[..., jax.Array]:
    """The transforms would magnify the rounding of narrower floats."""

    @functools.wraps(operation)
    def widened(left: jax.Array, right: jax.Array, padding: int) -> jax.Array:
        wide = jnp.promote_types(left.dtype, jnp.float32)
        return operation(left.astype(wide), right.astype(wide), padding).astype(left.dtype)

    return widened


@_in_float32
def convolve(images: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    height, width = (side + 2 * padding - 2 for side in images.shape[1:3])
    points = jnp.tensordot(_KERNEL.astype(kernel.dtype), lax.collapse(kernel, 0, 2), 1)

    def from_points(products: jax.Array) -> jax.Array:
        products = products.reshape(_SPAN, _SPAN, -1, _tiles(width), kernel.shape[-1])
        columns = unfused(lambda each: _mix(_OUTPUT, each.swapaxes(0, 1), 3), products)
        rows = unfused(lambda each: _mix(_OUTPUT, each, 1), columns)
        whole = rows.reshape(-1, _TILE * _tiles(height), _TILE * _tiles(width), kernel.shape[-1])
        return whole[:, :height, :width]

    slices = _in_slices(images, kernel.shape[-1])
    outputs = map_slices(
        lambda some: from_points(_to_points(some, _INPUT, padding) @ points), slices
    )
    return lax.collapse(outputs, 0, 2)


@_in_float32
def kernel_gradient(images: jax.Array, cotangent: jax.Array, padding: int) -> jax.Array:
    def of_slice(images: Slice, cotangent: Slice) -> jax.Array:
        left, right = _to_points(images, _INPUT, padding), _to_points(cotangent, _OUTPUT.T, 0)
        return lax.dot_general(left, right, (((1,), (1,)), ((0,), (0,))))

    slices = _in_slices(images, cotangent.shape[-1])
    points = sum_slices(of_slice, slices, cotangent.reshape(len(slices), -1, *cotangent.shape[1:]))
    return jnp.tensordot(_KERNEL.T.astype(points.dtype), points, 1).reshape(3, 3, *points.shape[1:])


def _to_points(images: Slice, basis: np.ndarray, padding: int) -> jax.Array:
    """`[36, tiles, channels]`. The tiles lie four apart, and are as wide as `basis`."""
    span = basis.shape[1]
    sides = images.shape[1:3]
    ends = [_TILE * _tiles(side + 2 * padding - span + _TILE) for side in sides]
    pads = [
        (padding, end + span - _TILE - side - padding, 0)
        for end, side in zip(ends, sides, strict=True)
    ]
    widths = [(0, 0, 0), *pads, (0, 0, 0)]
    padded = unfused(lambda each: lax.pad(each, np.zeros((), each.dtype), widths), images)

    def along(array: jax.Array, axis: int, end: int, to: int) -> jax.Array:
        parts = [lax.slice_in_dim(array, at, at + end - 3, _TILE, axis) for at in range(span)]
        return _mix(basis, parts, to)

    rows = unfused(lambda each: along(each, 1, ends[0], 0), padded)
    points = unfused(lambda each: along(each, 3, ends[1], 1), rows)
    return points.reshape(_SPAN**2, -1, images.shape[-1])


def _mix(matrix: np.ndarray, parts: Sequence[jax.Array] | jax.Array, axis: int) -> jax.Array:
    """Multiplies `matrix` into the parts, along a new axis. XLA makes one vector loop of this."""
    others = [other for other in range(parts[0].ndim + 1) if other != axis]
    terms = [
        jnp.expand_dims(part, axis) * np.expand_dims(column, others).astype(part.dtype)
        for part, column in zip(parts, matrix.T, strict=True)
    ]
    return sum(terms[1:], terms[0])


def _tiles(side: int) -> int:
    return -(-side // _TILE)


def _in_slices(images: jax.Array, channels: int) -> jax.Array:
    _, height, width, inputs = images.shape
    values = _SPAN**2 * _tiles(height) * _tiles(width) * (inputs + channels)
    # Each slice reads the whole transformed kernel, so it should be no smaller than that.
    return in_slices(images, values, least=2 * _SPAN**2 * inputs * channels)
