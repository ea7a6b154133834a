"""Batch norm fused with the linear map before it and the pooling after it.

The layers here take no `train` flag. If the `batch_stats` collection is mutable they normalise by
the batch and store its statistics there; if not, they normalise by what is stored.
"""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from metalearn_jax.networks import first_layer
from metalearn_jax.networks.channels import channel_sums, everywhere
from metalearn_jax.networks.convolution import convolve, project
from metalearn_jax.networks.pooling import max_pool

EPSILON = 1e-5
HE_FAN_OUT = nn.initializers.variance_scaling(2.0, "fan_out", "normal")


class ConvNorm(nn.Module):
    """Convolution, batch norm and optional 2x2 max-pooling, which commutes with a ReLU."""

    channels: int
    size: int = 3
    padding: int | None = None
    stride: int = 1
    pool: bool = False
    kernel_init: nn.initializers.Initializer = nn.initializers.xavier_uniform()

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        shape = (self.size, self.size, images.shape[-1], self.channels)
        kernel = self.param("kernel", self.kernel_init, shape)
        padding = self.size // 2 if self.padding is None else self.padding
        if self.pool and self.stride == 1 and first_layer.suits(images, self.size):
            padded = jnp.pad(images, [(0, 0), (padding, padding), (padding, padding), (0, 0)])
            return normalise(
                self,
                lambda gain: first_layer.convolve_and_pool(
                    padded, _as_narrow(kernel * gain, images)
                ),
                self.channels,
                pool=False,
                moments=lambda gain: first_layer.moments(padded, kernel * gain),
            )
        return normalise(
            self,
            lambda gain: convolve(images, _as_narrow(kernel * gain, images), padding, self.stride),
            self.channels,
            self.pool,
        )


class DenseNorm(nn.Module):
    """A linear layer and batch norm."""

    channels: int

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        kernel = self.param("kernel", HE_FAN_OUT, (features.shape[-1], self.channels))
        outputs = project(features, _as_narrow(kernel, features))
        return normalise(
            self, lambda gain: outputs * _as_narrow(gain, outputs), self.channels, pool=False
        )


def normalise(
    module: nn.Module,
    linear: Callable[[jax.Array], jax.Array],
    channels: int,
    pool: bool,
    moments: Callable[[jax.Array], tuple[jax.Array, jax.Array]] | None = None,
) -> jax.Array:
    """Batch norm of a linear layer, with its variables kept in the compact `module`.

    `linear(gain)` is the layer's output times one gain per channel. Folding the gain into a kernel
    lets pooling come first, so the elementwise work touches a quarter of the data. A layer that
    pools by itself gives the `moments` of what it pooled.
    """
    scale = module.param("scale", nn.initializers.ones, (channels,))
    bias = module.param("bias", nn.initializers.zeros, (channels,))
    mean = module.variable("batch_stats", "mean", jnp.zeros, channels)
    variance = module.variable("batch_stats", "var", jnp.ones, channels)
    shrink = max_pool if pool else jnp.asarray

    if module.is_initializing() or not module.is_mutable_collection("batch_stats"):
        gain = scale * lax.rsqrt(variance.value + EPSILON)
        outputs = shrink(linear(gain))
        return _as_narrow(outputs + everywhere(bias - mean.value * gain, outputs), outputs)

    # Pooling commutes with a positive gain only, so the scale's sign goes in before it.
    sign = jnp.where(scale < 0 if pool or moments else False, -1, jnp.ones_like(scale))
    outputs = linear(sign)
    centre, variance.value = moments(sign) if moments else _moments(outputs, scale.dtype)
    mean.value = sign * centre
    gain = sign * scale * lax.rsqrt(variance.value + EPSILON)
    outputs = shrink(outputs)
    centred = outputs - everywhere(centre, outputs)
    return _as_narrow(centred * everywhere(gain, outputs) + everywhere(bias, outputs), outputs)


def _as_narrow(values: jax.Array, activations: jax.Array) -> jax.Array:
    """Keeps bfloat16 activations so, where a float32 variable would promote them."""
    return values.astype(jnp.bfloat16) if activations.dtype == jnp.bfloat16 else values


def unit_length(features: jax.Array) -> jax.Array:
    return features * lax.rsqrt(jnp.square(features).sum(-1, keepdims=True) + 1e-12)


def _moments(activations: jax.Array, dtype: jnp.dtype) -> tuple[jax.Array, jax.Array]:
    centre = _channel_mean(activations.astype(jnp.result_type(activations, dtype)))
    return centre, _channel_mean(jnp.square(activations - everywhere(centre, activations)))


def _channel_mean(activations: jax.Array) -> jax.Array:
    return channel_sums(activations) / (activations.size // activations.shape[-1])
