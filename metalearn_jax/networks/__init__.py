"""Flax Linen backbones, and the tuned convolution and pooling under them."""

from metalearn_jax.networks.backbones import (
    BACKBONES,
    Conv4,
    DeepDTN,
    DenseNetwork,
    FeatureScale,
    RelationEncoder,
    ResNet12,
    ResNet18,
)
from metalearn_jax.networks.convolution import convolve
from metalearn_jax.networks.normalisation import ConvNorm
from metalearn_jax.networks.passes import BatchNorm, forward
from metalearn_jax.networks.pooling import max_pool
from metalearn_jax.networks.precision import InBfloat16
from metalearn_jax.networks.pretrained import Pretrained, load_pretrained
from metalearn_jax.networks.vision_transformer import VisionTransformer

__all__ = [
    "BACKBONES",
    "BatchNorm",
    "Conv4",
    "ConvNorm",
    "DeepDTN",
    "DenseNetwork",
    "FeatureScale",
    "InBfloat16",
    "Pretrained",
    "RelationEncoder",
    "ResNet12",
    "ResNet18",
    "VisionTransformer",
    "convolve",
    "forward",
    "load_pretrained",
    "max_pool",
]
