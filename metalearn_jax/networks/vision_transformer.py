"""The vision transformer of DINOv2 (Oquab et al., 2023)."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from metalearn_jax.errors import InputError

_CUBIC = -0.75  # PyTorch's constant, which the weights were trained with. JAX's is -0.5.


def _layer_norm(name: str) -> nn.Module:
    return nn.LayerNorm(1e-6, use_fast_variance=False, name=name)


class TransformerBlock(nn.Module):
    heads: int

    @nn.compact
    def __call__(self, tokens: jax.Array, outputs: int) -> jax.Array:
        """Updates the first `outputs` tokens, and drops the rest."""
        count, _, width = tokens.shape

        def by_head(name: str, inputs: jax.Array) -> jax.Array:
            projected = nn.Dense(width, name=name)(inputs)
            return projected.reshape(count, -1, self.heads, width // self.heads).swapaxes(1, 2)

        def layer_scale(name: str) -> jax.Array:
            return self.param(name, nn.initializers.ones, (width,))

        normed = _layer_norm("norm1")(tokens)
        queries = by_head("query", normed[:, :outputs]) * (width // self.heads) ** -0.5
        attention = nn.softmax(queries @ by_head("key", normed).swapaxes(2, 3))
        mixed = (attention @ by_head("value", normed)).swapaxes(1, 2).reshape(count, -1, width)
        tokens = tokens[:, :outputs] + layer_scale("scale1") * nn.Dense(width, name="mix")(mixed)
        hidden = nn.Dense(4 * width, name="fc1")(_layer_norm("norm2")(tokens))
        hidden *= (1 + jax.lax.erf(hidden * 0.5**0.5)) / 2
        return tokens + layer_scale("scale2") * nn.Dense(width, name="fc2")(hidden)


class VisionTransformer(nn.Module):
    """Returns the normalised class token. The defaults are those of DINOv2-small."""

    width: int = 384
    depth: int = 12
    heads: int = 6
    patch: int = 14
    grid: int = 37

    @nn.compact
    def __call__(self, images: jax.Array) -> jax.Array:
        chex.assert_rank(images, 4)
        count, height, width, _ = images.shape
        rows, columns, patch = height // self.patch, width // self.patch, self.patch
        if not rows or height % patch or width % patch:
            raise InputError(f"DINOv2 reads {patch} px patches; set image_size to a multiple.")
        patches = images.reshape(count, rows, patch, columns, -1).swapaxes(2, 3)
        tokens = nn.Dense(self.width, name="patches")(patches.reshape(count, rows * columns, -1))

        initial = nn.initializers.normal(0.02)
        positions = self.param("positions", initial, (1 + self.grid**2, self.width))
        resized = jnp.einsum(
            "ri,cj,ijd->rcd",
            _bicubic(self.grid, rows),
            _bicubic(self.grid, columns),
            positions[1:].reshape(self.grid, self.grid, -1),
        )
        first = self.param("class_token", initial, (self.width,)) + positions[0]
        tokens += resized.reshape(1, -1, self.width)
        tokens = jnp.concatenate([jnp.broadcast_to(first, (count, 1, self.width)), tokens], 1)
        for index in range(self.depth):
            # Only the class token is read, so the last block computes no other.
            outputs = 1 if index == self.depth - 1 else tokens.shape[1]
            tokens = TransformerBlock(self.heads, name=f"block{index}")(tokens, outputs)
        return _layer_norm("norm")(tokens[:, 0])


def _bicubic(old: int, new: int) -> np.ndarray:
    """The matrix `[new, old]` of cubic interpolation between pixel centres, repeating the edge."""
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    gap = np.abs(taps - centres[:, None])
    near = ((_CUBIC + 2) * gap - _CUBIC - 3) * gap**2 + 1
    far = _CUBIC * (((gap - 5) * gap + 8) * gap - 4)
    chosen = np.eye(old)[taps.clip(0, old - 1).astype(int)]
    return np.einsum("nt,nto->no", np.where(gap <= 1, near, far), chosen).astype(np.float32)
