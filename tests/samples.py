"""Small networks, tasks and data sets for the tests."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from PIL import Image

from metalearn_jax import data, learners
from metalearn_jax.networks import ConvNorm

KEY = jax.random.key(0)

LEARNERS = {
    "maml": lambda net, **options: learners.maml(net, inner_steps=2, **options),
    "meta_sgd": learners.meta_sgd,
    "mtl": lambda net, **options: learners.mtl(net, inner_steps=5, **options),
    "protonet": learners.protonet,
    "relation_net": learners.relation_net,
    "dtn": lambda net, **options: learners.dtn(
        net, generated_features=4, feature_width=32, **options
    ),
}


class Pixels(nn.Module):
    def __call__(self, images):
        return images


class Tiny(nn.Module):
    channels: int = 4
    blocks: int = 1

    @nn.compact
    def __call__(self, images):
        for block in range(self.blocks):
            images = nn.relu(ConvNorm(self.channels, pool=True, name=f"block{block}")(images))
        return images


def random_task(seed=0, ways=3, shots=2, queries=4, size=6, pairs=0):
    rng = np.random.default_rng(seed)

    def images(*leading):
        return jnp.asarray(rng.normal(size=(*leading, size, size, 3)))

    references = images(pairs, 2) if pairs else None
    return data.Task(
        data.Examples(images(ways * shots), jnp.arange(ways).repeat(shots), ways, references),
        data.Examples(images(ways * queries), jnp.arange(ways).repeat(queries), ways),
    )


def stack(trees):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def random_tasks(count, **options):
    return stack([random_task(seed, **options) for seed in range(count)])


def random_state(learner, task, training_classes=0):
    """A state away from its initial zeros and ones, in the precision of the task."""
    rng = np.random.default_rng(1)
    state = jax.jit(learner.init, static_argnums=2)(KEY, task.support, training_classes)
    state = jax.tree.map(lambda leaf: np.asarray(leaf, task.support.images.dtype), state)
    params = jax.tree.map(
        lambda leaf: leaf + rng.normal(0, 0.1, leaf.shape).astype(leaf.dtype), state.params
    )
    return jax.tree.map(jnp.asarray, state._replace(params=params))


def assert_gradient_matches_differences(function, params, gradient, directions=3):
    """Central differences along random directions; call it in float64."""
    flat, unravel = ravel_pytree(params)
    function, rng, step = jax.jit(function), np.random.default_rng(2), 1e-7
    for _ in range(directions):
        direction = rng.normal(size=flat.shape)
        ahead, behind = (function(unravel(flat + sign * step * direction)) for sign in (1, -1))
        expected = (ahead - behind) / (2 * step)
        assert abs(expected) > 1e-6
        np.testing.assert_allclose(ravel_pytree(gradient)[0] @ direction, expected, rtol=1e-4)


def image_set(counts, superclasses=None, name="train", size=4):
    counts = np.array(counts, np.int32)
    pixels = np.random.default_rng(0).integers(256, size=(counts.sum(), size, size, 3))
    return data.ImageSet(
        name=name,
        images=pixels.astype(np.uint8),
        classes=tuple(f"{name}{index}" for index in range(len(counts))),
        starts=np.cumsum(counts, dtype=np.int32) - counts,
        counts=counts,
        superclasses=tuple(superclasses or [None] * len(counts)),
        digests=tuple(f"{name}{index}" for index in range(len(counts))),
        fingerprint=name,
    )


def write_folders(root, classes=4, images=5, size=16, nested=False, contrast=200):
    """Each class is a fixed pattern under noise."""
    rng = np.random.default_rng(0)
    for split in ("train", "val", "test"):
        for index in range(classes):
            folder = root / split / (f"group{index % 2}" if nested else "") / f"{split}_{index}"
            folder.mkdir(parents=True)
            pattern = rng.integers(contrast, size=(size, size, 3))
            for number in range(images):
                pixels = (pattern + rng.integers(56, size=pattern.shape)).astype(np.uint8)
                Image.fromarray(pixels).save(folder / f"{number}.png")
    return root
