"""Feature extractors: images `[batch, height, width, channels]` to maps or vectors."""

from collections.abc import Callable

import chex
import flax.linen as nn
import jax

from metalearn_jax.errors import InputError
from metalearn_jax.networks.normalisation import HE_FAN_OUT, ConvNorm, DenseNorm, unit_length
from metalearn_jax.networks.pooling import max_pool


class Conv4(nn.Module):
    """Four blocks of 3x3 convolution, batch norm, ReLU and 2x2 max-pooling; returns maps."""

    channels: int = 64

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        _check_images(self, images, least_size=16)
        for block in range(4):
            images = nn.relu(ConvNorm(self.channels, pool=True, name=f"block{block}")(images))
        return images


class RelationEncoder(nn.Module):
    """Relation Net's four blocks: the first two pool and do not pad, the last two the reverse."""

    channels: int = 64

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        _check_images(self, images, least_size=10)
        for block, pool in enumerate((True, True, False, False)):
            layer = ConvNorm(
                self.channels,
                padding=0 if pool else 1,
                pool=pool,
                kernel_init=HE_FAN_OUT,
                name=f"block{block}",
            )
            images = nn.relu(layer(images))
        return images


class ResidualBlock(nn.Module):
    """Three 3x3 convolutions beside a 1x1 skip, then 2x2 max-pooling.

    The standard block normalises the skip and activates the sum. With `bare_skip`, as in the code
    of MTL and DTN, the third convolution is activated and the sum is left as it is.
    """

    channels: int
    bare_skip: bool
    kernel_init: nn.initializers.Initializer = HE_FAN_OUT

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        hidden = images
        for index in range(3):
            layer = ConvNorm(self.channels, kernel_init=self.kernel_init, name=f"conv{index}")
            hidden = layer(hidden)
            if index < 2 or self.bare_skip:
                hidden = nn.leaky_relu(hidden, 0.1)
        if self.bare_skip:
            skip = nn.Dense(self.channels, False, kernel_init=self.kernel_init, name="skip")
            return max_pool(hidden + skip(images))
        return nn.leaky_relu(max_pool(hidden + DenseNorm(self.channels, name="skip")(images)), 0.1)


class ResNet12(nn.Module):
    """Four residual blocks and a global mean; returns vectors of the last width."""

    widths: tuple[int, ...] = (64, 160, 320, 640)
    bare_skip: bool = False
    kernel_init: nn.initializers.Initializer = HE_FAN_OUT

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        _check_images(self, images, least_size=2 ** len(self.widths))
        for index, width in enumerate(self.widths):
            block = ResidualBlock(width, self.bare_skip, self.kernel_init, name=f"block{index}")
            images = block(images)
        return images.mean((1, 2))


class DeepDTN(nn.Module):
    """The deep network of the DTN authors' code, made for 224 px images; returns 1024 features."""

    dropout: float = 0.5

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        _check_images(self, images, least_size=32)
        drop = nn.Dropout(self.dropout, deterministic=not self.has_rng("dropout"))
        stem = ConvNorm(32, size=5, stride=2, kernel_init=HE_FAN_OUT, name="stem")
        hidden = nn.relu(stem(images))
        for index, width in enumerate((32, 64, 128, 256)):
            hidden = ResidualBlock(width, bare_skip=True, name=f"block{index}")(hidden)
        # The authors' 1x1 convolution commutes with the mean, and is far cheaper after it.
        hidden = nn.Dense(1024, kernel_init=HE_FAN_OUT, name="widen")(drop(hidden).mean((1, 2)))
        return DenseNorm(1024, name="output")(drop(nn.relu(hidden)))


class BasicBlock(nn.Module):
    """Two 3x3 convolutions beside a skip, which is projected where the block strides."""

    channels: int
    stride: int

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        hidden = nn.relu(ConvNorm(self.channels, stride=self.stride, name="conv1")(images))
        if self.stride > 1:
            images = DenseNorm(self.channels, name="skip")(
                images[:, :: self.stride, :: self.stride]
            )
        return nn.relu(images + ConvNorm(self.channels, name="conv2")(hidden))


class ResNet18(nn.Module):
    """The ImageNet network of He et al. (2016) without its classifier; returns 512 features."""

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        chex.assert_rank(images, 4)
        hidden = ConvNorm(64, size=7, stride=2, name="conv1")(images)
        hidden = nn.relu(nn.max_pool(hidden, (3, 3), (2, 2), [(1, 1), (1, 1)]))
        for stage, width in enumerate((64, 128, 256, 512), start=1):
            hidden = BasicBlock(width, min(stage, 2), name=f"layer{stage}_0")(hidden)
            hidden = BasicBlock(width, 1, name=f"layer{stage}_1")(hidden)
        return hidden.mean((1, 2))


class DenseNetwork(nn.Module):
    """Two layers with batch norm, for feature vectors."""

    hidden: int = 256
    width: int = 128

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        hidden = nn.relu(DenseNorm(self.hidden, name="hidden")(inputs.reshape(len(inputs), -1)))
        return DenseNorm(self.width, name="output")(hidden)


class FeatureScale(nn.Module):
    """What is learned on top of a frozen network: a scale for each of its unit-length features."""

    @nn.compact
    def __call__(self, inputs: jax.Array) -> jax.Array:
        features = unit_length(inputs.reshape(len(inputs), -1))
        return features * self.param("scale", nn.initializers.constant(4.0), features.shape[1:])


BACKBONES: dict[str, Callable[[], nn.Module]] = {
    "conv4_32": lambda: Conv4(32),
    "conv4_64": lambda: Conv4(64),
    "relation_encoder": RelationEncoder,
    "resnet12": ResNet12,
    "resnet12_mtl": lambda: ResNet12((64, 128, 256, 512), True, nn.initializers.xavier_uniform()),
    "dtn_deep": DeepDTN,
    "dense": DenseNetwork,
}


def _check_images(network: nn.Module, images: jax.Array, least_size: int) -> None:
    chex.assert_rank(images, 4)
    size = min(images.shape[1:3])
    if size == 1:
        raise InputError(f"{type(network).__name__} takes images; for features use backbone=dense.")
    if size < least_size:
        raise InputError(
            f"{type(network).__name__} pools images of {size} px down to nothing; "
            f"set image_size to {least_size} or more."
        )
