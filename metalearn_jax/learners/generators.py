"""Feature generators for DTN.

Each maps support features `[supports, dim]` and reference pairs `[pairs, 2, dim]` to generated
features `[supports, pairs, dim]`.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

_LEAK = 0.2


class DiversityTransfer(nn.Module):
    """Eq. 1 of DTN: `phi2(phi1(support) + phi1(first) - phi1(second))`.

    Attributes:
        latent: the width of `phi1`.
        dropout: the rate in both maps: 0.3 in the paper, 0.5 in the authors' code.
        dropout_on_sum: drop once from the sum, as that code does, not from each `phi1`.
    """

    latent: int = 2048
    dropout: float = 0.3
    dropout_on_sum: bool = False

    @nn.compact
    def __call__(self, features: jax.Array | None, references: jax.Array) -> jax.Array:
        """Without features it returns each pair's shift, `[pairs, dim]`.

        At evaluation those may stand in for the pairs, so that a bank is mapped only once.
        """
        training, width = self.has_rng("dropout"), references.shape[-1]
        drop = nn.Dropout(self.dropout, deterministic=not training)
        phi1 = nn.Dense(self.latent, name="phi1")
        phi2 = nn.Dense(width, use_bias=False, name="phi2")
        bias = self.param("bias", nn.initializers.zeros, (width,))

        if features is None:
            firsts, seconds = nn.leaky_relu(phi1(references), _LEAK).swapaxes(0, 1)
            return phi2(firsts - seconds)
        if references.ndim == 2:
            seeds = phi2(nn.leaky_relu(phi1(features), _LEAK))
            return nn.leaky_relu(seeds[:, None] + references + bias, _LEAK)

        count = len(features)
        latents = nn.leaky_relu(
            phi1(jnp.concatenate([features, *references.swapaxes(0, 1)])), _LEAK
        )
        if not self.dropout_on_sum:
            latents = drop(latents)
        seeds, firsts, seconds = jnp.split(latents, [count, count + len(references)])
        if self.dropout_on_sum and training:
            outputs = phi2(drop(seeds[:, None] + (firsts - seconds)))
        else:
            # A linear layer distributes over the sum: supports + pairs rows, not their product.
            mapped = phi2(jnp.concatenate([seeds, firsts - seconds]))
            outputs = mapped[:count, None] + mapped[count:]
        return drop(nn.leaky_relu(outputs + bias, _LEAK))


class DeltaEncoder(nn.Module):
    """The delta-encoder (Schwartz et al., 2018), which learns by reconstruction alone.

    It codes how the first feature of a pair differs from the second, and decodes that code against
    another feature.
    """

    hidden: int = 8192
    code: int = 16
    dropout: float = 0.5

    @nn.compact
    def transfer(self, anchors: jax.Array, references: jax.Array) -> jax.Array:
        """Decodes each pair's code against `anchors`, which broadcast with `[pairs, dim]`."""
        drop = nn.Dropout(self.dropout, deterministic=not self.has_rng("dropout"))
        encoded = nn.Dense(self.hidden, name="encoder")(lax.collapse(references, 1, 3))
        codes = nn.Dense(self.code, name="code")(drop(nn.leaky_relu(encoded, _LEAK)))
        decoded = nn.Dense(self.hidden, name="decode_anchor")(anchors)
        decoded += nn.Dense(self.hidden, use_bias=False, name="decode_code")(codes)
        return nn.Dense(anchors.shape[-1], name="output")(drop(nn.leaky_relu(decoded, _LEAK)))

    def __call__(self, features: jax.Array, references: jax.Array) -> jax.Array:
        return lax.stop_gradient(self.transfer(features[:, None], references))

    def reconstruction_loss(self, references: jax.Array) -> jax.Array:
        """The L1 error of rebuilding each first feature, weighted towards the largest errors."""
        errors = self.transfer(references[:, 1], references) - references[:, 0]
        squares = jnp.square(errors)
        weights = squares * lax.rsqrt(jnp.square(squares).sum(-1, keepdims=True) + 1e-20)
        return (weights * jnp.abs(errors)).sum(-1).mean()
