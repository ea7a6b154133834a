"""How a convolution and its kernel gradient are computed on the CPU, for one task.

Inside a loop, XLA's CPU back end is fast only for NHWC/HWIO/NHWC convolutions, and those are slow
on the three channels of an image. The first layer therefore runs as a matrix product.
"""

import jax
import jax.numpy as jnp
from jax import lax

from metalearn_jax.networks import winograd
from metalearn_jax.networks.slicing import unfused

FEW_CHANNELS = 4
# Output columns per row of that product. Wider strips waste multiplications on the zeros of the
# banded kernel, and narrower ones copy each pixel more often.
_STRIP = 2
# From this size on, a transpose that XLA fuses into its neighbours misses the cache.
_LARGE_KERNEL = 2**17


def plain_convolve(images: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    return lax.conv_general_dilated(
        images, kernel, (1, 1), [(padding, padding)] * 2, dimension_numbers=("NHWC", "HWIO", "NHWC")
    )


def convolve(images: jax.Array, kernel: jax.Array, padding: int) -> jax.Array:
    size, _, _, channels = kernel.shape
    height, width = (side + 2 * padding - size + 1 for side in images.shape[1:3])
    if size == 1 and not padding:
        product = lax.collapse(images, 0, 3) @ kernel[0, 0]
        return product.reshape(len(images), height, width, channels)
    if winograd.pays((len(images), height, width, channels), images.shape[-1], size):
        return winograd.convolve(images, kernel, padding)
    if not _uses_strips(images, width):
        return plain_convolve(images, kernel, padding)
    shifts = [(shift, _STRIP - 1 - shift) for shift in range(_STRIP)]
    banded = jnp.concatenate([jnp.pad(kernel, [(0, 0), at, (0, 0), (0, 0)]) for at in shifts], -1)
    outputs = _strips(images, size, padding) @ lax.collapse(banded, 0, 3)
    return outputs.reshape(len(images), height, width, channels)


def kernel_gradient(images: jax.Array, cotangent: jax.Array, padding: int) -> jax.Array:
    _, height, width, channels = cotangent.shape
    size = images.shape[1] + 2 * padding - height + 1
    if size == 1 and not padding:
        return row_product(lax.collapse(images, 0, 3), cotangent)[None, None]
    if winograd.pays(cotangent.shape, images.shape[-1], size):
        return winograd.kernel_gradient(images, cotangent, padding)

    def by_convolution(images: jax.Array, cotangent: jax.Array) -> jax.Array:
        # The barrier stops XLA from folding the transposes back into the convolution's layout.
        operands = images.transpose(3, 1, 2, 0), cotangent.transpose(1, 2, 0, 3)
        left, right = lax.optimization_barrier(operands)
        return plain_convolve(left, right, padding)

    if not _uses_strips(images, width):
        return unfused(by_convolution, images, cotangent).transpose(1, 2, 0, 3)
    banded = row_product(_strips(images, size, padding), cotangent)
    banded = banded.reshape(size, size + _STRIP - 1, -1, _STRIP, channels)
    return jnp.stack([banded[:, at : at + size, :, at] for at in range(_STRIP)]).sum(0)


def row_product(left: jax.Array, right: jax.Array) -> jax.Array:
    """`left.T @ right`, with `right` reshaped to as many rows, and nothing transposed in memory."""
    over_rows = (((0,), (0,)), ((), ()))
    return unfused(lambda a, b: lax.dot_general(a, b.reshape(len(a), -1), over_rows), left, right)


def swap_channels(kernel: jax.Array) -> jax.Array:
    return unfused(jnp.matrix_transpose, kernel) if kernel.size >= _LARGE_KERNEL else kernel.mT


def _uses_strips(images: jax.Array, output_width: int) -> bool:
    return images.shape[-1] <= FEW_CHANNELS and output_width % _STRIP == 0


def _strips(images: jax.Array, size: int, padding: int) -> jax.Array:
    """One row for each strip of outputs, holding the pixels that the strip sees."""
    sides = (padding, padding, 0)
    padded = lax.pad(images, jnp.zeros((), images.dtype), [(0, 0, 0), sides, sides, (0, 0, 0)])
    _, height, width, _ = padded.shape
    rows, strips, span = height - size + 1, (width - size + 1) // _STRIP, size + _STRIP - 1
    pieces = [
        padded[:, row : row + rows, column::_STRIP][:, :, :strips]
        for row in range(size)
        for column in range(span)
    ]
    return lax.collapse(jnp.concatenate(pieces, -1), 0, 3)
