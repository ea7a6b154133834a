"""Prototypical Networks (Snell, Swersky and Zemel, 2017)."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from metalearn_jax.learners.contract import Learner
from metalearn_jax.learners.metric import MetricModel, metric_learner
from metalearn_jax.networks.passes import BatchNorm


class ProtoNet(MetricModel):
    def compare(self, summary: jax.Array, features: jax.Array) -> jax.Array:
        return -jnp.square(features[:, None] - summary).sum(-1)


def protonet(network: nn.Module, *, batch_norm: BatchNorm | str = BatchNorm.RUNNING) -> Learner:
    """Classifies by squared Euclidean distance to the mean support feature of each class."""
    return metric_learner(ProtoNet(network), batch_norm)
