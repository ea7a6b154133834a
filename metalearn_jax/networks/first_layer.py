"""Convolving an image by a 3x3 kernel and pooling the result, as one operation.

The unpooled output of a first layer is the largest array of a network, and moving it through memory
costs more than computing it. On the CPU it exists only for a few images at a time. Batch norm needs
its mean and variance, but those follow from the mean and covariance of the pixels.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from metalearn_jax.devices import on_own_images
from metalearn_jax.networks import pooling
from metalearn_jax.networks.convolution import convolve
from metalearn_jax.networks.cpu_kernels import FEW_CHANNELS, row_product
from metalearn_jax.networks.primitive import (
    define_primitive,
    for_each_task,
    make_batchable,
    make_transposes,
)
from metalearn_jax.networks.slicing import Slice, in_slices, map_slices, sum_slices, unfused

_CORNERS = [(row, column) for row in (0, 1) for column in (0, 1)]


def suits(images: jax.Array, size: int) -> bool:
    # Pooling would drop an odd last row, which still counts in the statistics.
    is_even = images.shape[1] % 2 == images.shape[2] % 2 == 0
    return is_even and size == 3 and images.shape[-1] <= FEW_CHANNELS


def convolve_and_pool(images: jax.Array, kernel: jax.Array) -> jax.Array:
    """Equals `max_pool(convolve(images, kernel, padding=0))`."""

    def run(images: jax.Array, kernel: jax.Array) -> jax.Array:
        pooled, winner = _best_p.bind(*lax.stop_gradient((kernel, images)))
        return _with_derivative(pooled, kernel, images, winner)

    dtype = jnp.result_type(images, kernel)
    return on_own_images(run, images.astype(dtype), kernel.astype(dtype))


def moments(images: jax.Array, kernel: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The mean and variance of each channel of `convolve(images, kernel, padding=0)`."""

    def pixel_moments(some: Slice) -> tuple[jax.Array, jax.Array]:
        patches = _patches(some)
        mean = product(jnp.full(len(patches), 1 / len(patches), patches.dtype), patches)
        centred = patches - mean
        return mean, product(centred.T, centred) / len(patches)

    product = functools.partial(jnp.tensordot, axes=1, precision="highest")
    images = images.astype(jnp.result_type(images, kernel))
    means, covariances = on_own_images(
        lambda own, _: map_slices(pixel_moments, _in_slices(own, kernel.shape[-1])), images, ()
    )
    weights = _at_each_corner(kernel)
    within = (weights * product(covariances.mean(0), weights)).sum(0).mean(0)
    between = product(means, weights)
    return between.mean((0, 1)), jnp.maximum(within, 0) + between.var((0, 1))


@jax.custom_jvp
def _with_derivative(pooled: jax.Array, *_: jax.Array) -> jax.Array:
    return pooled


@functools.partial(_with_derivative.defjvp, symbolic_zeros=True)
def _pooled_jvp(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    _, kernel, images, winner = primals
    terms = []
    if not isinstance(tangents[1], SymbolicZero):
        terms.append(_read_p.bind(tangents[1], images, winner))
    if not isinstance(tangents[2], SymbolicZero):
        terms.append(_plain_read(kernel, tangents[2], winner))
    return _with_derivative(*primals), sum(terms[1:], terms[0])


def _plain_best(kernel: jax.Array, images: jax.Array) -> tuple[jax.Array, jax.Array]:
    return pooling.best_corners(convolve(images, kernel, padding=0))


def _plain_read(kernel: jax.Array, images: jax.Array, winner: jax.Array) -> jax.Array:
    return pooling.read_corners(convolve(images, kernel, padding=0), winner)


def _plain_gradient(cotangent: jax.Array, images: jax.Array, winner: jax.Array) -> jax.Array:
    kernel = jnp.zeros((3, 3, images.shape[-1], cotangent.shape[-1]), cotangent.dtype)
    return jax.vjp(lambda each: _plain_read(each, images, winner), kernel)[1](cotangent)[0]


def _cpu_best(kernel: jax.Array, images: jax.Array) -> tuple[jax.Array, ...]:
    weights, slices = _at_each_corner(kernel), _in_slices(images, kernel.shape[-1])
    found = map_slices(lambda some: unfused(pooling.best_corners, _windows(some, weights)), slices)
    rows, columns = (side // 2 - 1 for side in images.shape[1:3])
    return tuple(each.reshape(len(images), rows, columns, -1) for each in found)


def _cpu_read(kernel: jax.Array, images: jax.Array, winner: jax.Array) -> jax.Array:
    weights, slices = _at_each_corner(kernel), _in_slices(images, kernel.shape[-1])
    return map_slices(
        lambda some, winner: unfused(pooling.read_corners, _windows(some, weights), winner),
        slices,
        winner.reshape(len(slices), -1, 1, 1, kernel.shape[-1]),
    ).reshape(winner.shape)


def _cpu_gradient(cotangent: jax.Array, images: jax.Array, winner: jax.Array) -> jax.Array:
    def of_slice(some: Slice, *others: Slice) -> jax.Array:
        return row_product(_patches(some), unfused(pooling.write_corners, *others))

    channels = cotangent.shape[-1]
    slices = _in_slices(images, channels)
    others = [each.reshape(len(slices), -1, 1, 1, channels) for each in (cotangent, winner)]
    laid = sum_slices(of_slice, slices, *others).reshape(4, 4, -1, 4, channels)
    return jnp.stack([laid[y : y + 3, x : x + 3, :, 2 * y + x] for y, x in _CORNERS]).sum(0)


def _in_slices(images: jax.Array, channels: int) -> jax.Array:
    return in_slices(images, 3 * images.shape[1] * images.shape[2] * channels)


def _patches(images: Slice) -> jax.Array:
    """A row for each pooling window, with the 4x4 pixels that it depends on."""
    _, height, _, channels = images.shape
    places = np.arange(np.prod(images.shape), dtype=np.int32).reshape(images.shape)
    starts = np.stack([places[:, y : y + height - 2 : 2, :-2:2, 0] for y in range(4)], -1)

    def runs(flat: jax.Array) -> jax.Array:
        layout = lax.GatherDimensionNumbers((1,), (), (0,))
        return lax.gather(
            flat, starts.reshape(-1, 1), layout, (4 * channels,), mode="promise_in_bounds"
        )

    flat = lax.collapse(images.whole, 1)[images.at]
    return unfused(runs, flat).reshape(-1, 16 * channels)


def _at_each_corner(kernel: jax.Array) -> jax.Array:
    """`[pixels, 4, channels]`: the kernel laid on a patch for each output of its window."""
    laid = [jnp.pad(kernel, [(y, 1 - y), (x, 1 - x), (0, 0), (0, 0)]) for y, x in _CORNERS]
    return lax.collapse(jnp.stack(laid, 3), 0, 3)


def _windows(images: Slice, weights: jax.Array) -> jax.Array:
    """The unpooled outputs, with each window as an image of 2x2."""
    return (_patches(images) @ lax.collapse(weights, 1, 3)).reshape(-1, 2, 2, weights.shape[-1])


_best_p = define_primitive(
    "convolve_and_pool", for_each_task(_plain_best), for_each_task(_cpu_best, True), results=2
)
_read_p = define_primitive(
    "convolve_at_corners", for_each_task(_plain_read), for_each_task(_cpu_read, True)
)
_gradient_p = define_primitive(
    "kernel_gradient_at_corners",
    for_each_task(_plain_gradient),
    for_each_task(_cpu_gradient, True),
)
make_batchable(_best_p)
make_transposes(
    _read_p, _gradient_p, in_second=(for_each_task(_plain_read), for_each_task(_plain_gradient))
)
