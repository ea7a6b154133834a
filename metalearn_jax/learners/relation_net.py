"""Relation Network (Sung, Yang, Zhang, Xiang, Torr and Hospedales, 2018)."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from metalearn_jax.learners.contract import Learner
from metalearn_jax.learners.metric import MetricModel, metric_learner
from metalearn_jax.learners.model import flatten
from metalearn_jax.networks.backbones import RelationEncoder
from metalearn_jax.networks.convolution import convolve
from metalearn_jax.networks.normalisation import HE_FAN_OUT, ConvNorm, normalise
from metalearn_jax.networks.passes import BatchNorm

# The smallest maps that survive two unpadded, pooled blocks.
_UNPADDED_SIZE = 10


class RelationModule(nn.Module):
    """Scores every pair of a query map and a class map, before the sigmoid: `[queries, ways]`.

    As in the authors' code, the blocks pad small maps (Omniglot) and not large ones (miniImageNet).
    """

    channels: int = 64
    hidden: int = 8

    @nn.compact
    def __call__(self, classes: jax.Array, queries: jax.Array) -> jax.Array:
        size = min(queries.shape[1:3])
        padding = 0 if size >= _UNPADDED_SIZE else 1
        kernel = self.param("kernel", HE_FAN_OUT, (3, 3, 2 * queries.shape[-1], self.channels))

        def convolve_pairs(gain: jax.Array) -> jax.Array:
            # Convolving a concatenation is summing two convolutions: one per map, not per pair.
            for_classes, for_queries = jnp.split(kernel * gain, 2, axis=2)
            pairs = convolve(queries, for_queries, padding)[:, None]
            return jax.lax.collapse(pairs + convolve(classes, for_classes, padding), 0, 2)

        maps = nn.relu(normalise(self, convolve_pairs, self.channels, pool=size >= 2))
        block = ConvNorm(
            self.channels, padding=padding, pool=size >= 4, kernel_init=HE_FAN_OUT, name="block"
        )
        dense = functools.partial(
            nn.Dense, kernel_init=nn.initializers.normal(0.01), bias_init=nn.initializers.ones
        )
        hidden = nn.relu(dense(self.hidden, name="hidden")(flatten(nn.relu(block(maps)))))
        return dense(1, name="score")(hidden).reshape(len(queries), len(classes))


class RelationNet(MetricModel):
    def setup(self) -> None:
        super().setup()
        self.relation = RelationModule()

    def embed(self, images: jax.Array) -> jax.Array:
        maps = self.feature_maps(images)
        return maps if maps.ndim == 4 else flatten(maps)[:, None, None]

    def compare(self, summary: jax.Array, features: jax.Array) -> jax.Array:
        return self.relation(summary, features)


def relation_loss(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """The mean squared error of the relation scores against one-hot labels."""
    return jnp.square(nn.sigmoid(logits) - jax.nn.one_hot(labels, logits.shape[-1])).mean()


def relation_net(
    network: nn.Module | None = None, *, batch_norm: BatchNorm | str = BatchNorm.RUNNING
) -> Learner:
    """Learns the comparison itself, on `RelationEncoder` unless another network is given.

    The paper sums a class's support maps. Here they are averaged, which differs by a constant that
    the next kernel absorbs and makes uneven shots work.
    """
    model = RelationNet(RelationEncoder() if network is None else network)
    return metric_learner(model, batch_norm)._replace(loss=relation_loss)
