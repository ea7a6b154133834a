"""A convolution whose derivatives of every order stay on fast kernels.

Autodiff of `lax.conv` emits layouts for which XLA has no fast CPU kernel inside a loop.
Here the convolution and its kernel gradient are two bilinear primitives whose
derivatives are again those two, so nothing else is ever emitted. Both carry a leading task axis,
which is how `vmap` over per-task kernels reaches the lowering of each platform.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import chex
import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching

from metalearn_jax.devices import on_own_images
from metalearn_jax.networks import cpu_kernels
from metalearn_jax.networks.primitive import (
    batch_axis_first,
    define_primitive,
    for_each_task,
    make_transposes,
)


def convolve(
    images: jax.Array, kernel: jax.Array, padding: int | None = None, stride: int = 1
) -> jax.Array:
    """Equals `lax.conv_general_dilated` with channels last.

    Args:
        images: `[batch, height, width, in]`.
        kernel: `[size, size, in, out]`.
        padding: zeros added on each side; `size // 2` by default.
        stride: the step along both axes.
    """
    chex.assert_rank([images, kernel], 4)
    size = kernel.shape[0]
    chex.assert_shape(kernel, (size, size, images.shape[-1], None))
    padding = size // 2 if padding is None else padding
    if stride > 1:
        return _strided(images, kernel, padding, stride)
    dtype = jnp.result_type(images, kernel)
    return on_own_images(
        lambda images, kernel: _convolve_p.bind(images[None], kernel[None], padding=padding)[0],
        images.astype(dtype),
        kernel.astype(dtype),
    )


def project(features: jax.Array, matrix: jax.Array) -> jax.Array:
    """Equals `features @ matrix`. As a 1x1 convolution, its gradient transposes no activations."""
    rows = features.reshape(-1, 1, 1, features.shape[-1])
    return convolve(rows, matrix[None, None]).reshape(*features.shape[:-1], -1)


def _strided(images: jax.Array, kernel: jax.Array, padding: int, stride: int) -> jax.Array:
    """Moves each stride x stride block into the channels, which leaves a stride of 1."""

    def blocks_to_channels(array: jax.Array) -> jax.Array:
        array = jnp.pad(
            array, [(0, 0), *[(0, -size % stride) for size in array.shape[1:3]], (0, 0)]
        )
        count, height, width, _ = array.shape
        blocks = array.reshape(count, height // stride, stride, width // stride, -1)
        return lax.collapse(blocks.swapaxes(2, 3), 3, 5)

    images = jnp.pad(images, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
    rows, columns = ((size - len(kernel)) // stride + 1 for size in images.shape[1:3])
    kernel = jnp.moveaxis(blocks_to_channels(jnp.moveaxis(kernel, 3, 0)), 0, 3)
    return convolve(blocks_to_channels(images), kernel, padding=0)[:, :rows, :columns]


def _plain_kernel_gradient(images: jax.Array, cotangent: jax.Array, padding: int) -> jax.Array:
    return lax.conv_general_dilated(
        images,
        cotangent,
        (1, 1),
        [(padding, padding)] * 2,
        dimension_numbers=("CHWN", "IHWO", "HWNC"),
    )


_convolve_p = define_primitive(
    "convolve",
    for_each_task(cpu_kernels.plain_convolve),
    for_each_task(cpu_kernels.convolve, in_turn=True),
)
_kernel_gradient_p = define_primitive(
    "convolve_kernel_gradient",
    for_each_task(_plain_kernel_gradient),
    for_each_task(cpu_kernels.kernel_gradient, in_turn=True),
)
_swap_channels_p = define_primitive(
    "swap_channels", jnp.matrix_transpose, cpu_kernels.swap_channels
)
make_transposes(_swap_channels_p, _swap_channels_p)


def _image_gradient(cotangent: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    if kernel.shape[1] == 1 and not padding:  # A matrix product needs no transposed copy.
        return jnp.einsum("tnhwo,tio->tnhwi", cotangent, kernel[:, 0, 0])
    flipped = jnp.flip(_swap_channels_p.bind(kernel), (1, 2))
    return _convolve_p.bind(cotangent, flipped, padding=kernel.shape[1] - 1 - padding)


def _transpose_convolve(cotangent: Any, images: Any, kernel: Any, *, padding: int) -> list[Any]:
    cotangent = ad.instantiate_zeros(cotangent)
    if ad.is_undefined_primal(images):
        return [_image_gradient(cotangent, kernel, padding), None]
    return [None, _kernel_gradient_p.bind(images, cotangent, padding=padding)]


def _transpose_kernel_gradient(
    kernel: Any, images: Any, cotangent: Any, *, padding: int
) -> list[Any]:
    kernel = ad.instantiate_zeros(kernel)
    if ad.is_undefined_primal(images):
        return [_image_gradient(cotangent, kernel, padding), None]
    return [None, _convolve_p.bind(images, kernel, padding=padding)]


def _batch_over_tasks(
    primitive: Primitive, operands: Sequence[jax.Array], axes: Sequence[Any], *, padding: int
) -> tuple[jax.Array, int]:
    left, right = batch_axis_first(operands, axes)
    result = primitive.bind(lax.collapse(left, 0, 2), lax.collapse(right, 0, 2), padding=padding)
    return result.reshape(*left.shape[:2], *result.shape[1:]), 0


def _batch_convolve(
    operands: Sequence[jax.Array], axes: Sequence[Any], *, padding: int
) -> tuple[jax.Array, int]:
    if axes[1] is not None:
        return _batch_over_tasks(_convolve_p, operands, axes, padding=padding)
    # One kernel for all: a single convolution over a larger batch of images.
    images = jnp.moveaxis(operands[0], axes[0], 1)
    result = _convolve_p.bind(lax.collapse(images, 1, 3), operands[1], padding=padding)
    return result.reshape(*images.shape[:3], *result.shape[2:]), 1


def _make_bilinear(primitive: Primitive, transpose: Callable[..., list[Any]]) -> None:
    ad.defjvp(
        primitive,
        lambda tangent, _, right, **settings: primitive.bind(tangent, right, **settings),
        lambda tangent, left, _, **settings: primitive.bind(left, tangent, **settings),
    )
    ad.primitive_transposes[primitive] = transpose


_make_bilinear(_convolve_p, _transpose_convolve)
_make_bilinear(_kernel_gradient_p, _transpose_kernel_gradient)
batching.primitive_batchers[_convolve_p] = _batch_convolve
batching.primitive_batchers[_kernel_gradient_p] = functools.partial(
    _batch_over_tasks, _kernel_gradient_p
)
