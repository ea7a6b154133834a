"""Flax Linen backbones, and the tuned convolution and pooling under them."""

from metalearn_jax.networks.backbones import BACKBONES, Conv4, DeepDTN, RelationEncoder, ResNet12
from metalearn_jax.networks.convolution import convolve
from metalearn_jax.networks.normalisation import ConvNorm
from metalearn_jax.networks.passes import BatchNorm, forward
from metalearn_jax.networks.pooling import max_pool

__all__ = [
    "BACKBONES",
    "BatchNorm",
    "Conv4",
    "ConvNorm",
    "DeepDTN",
    "RelationEncoder",
    "ResNet12",
    "convolve",
    "forward",
    "max_pool",
]
