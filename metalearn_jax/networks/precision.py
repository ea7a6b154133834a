"""bfloat16 arithmetic on float32 parameters."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from metalearn_jax.networks.passes import call_backbone


class InBfloat16(nn.Module):
    """Runs `network` in bfloat16. Its variables keep their names and stay float32.

    So do the inner and outer updates, batch-norm statistics, and all that is computed from the
    features, hardness included.
    """

    network: nn.Module

    def setup(self) -> None:
        nn.share_scope(self, self.network)

    def __call__(self, images: jax.Array, training: bool = False) -> jax.Array:
        return call_backbone(self.network, images.astype(jnp.bfloat16), training).astype(
            images.dtype
        )
