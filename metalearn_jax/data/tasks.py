"""Tasks: the pixels of an episode, gathered and augmented under jit."""

import dataclasses
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from metalearn_jax.data.episodes import Episode
from metalearn_jax.errors import InputError

AUGMENTATIONS = ("none", "shift", "flip", "shift_flip")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Examples:
    """Labelled images, in any order and with any number per class.

    Attributes:
        images: floats `[examples, height, width, channels]`, as `to_inputs` makes them.
        labels: integers `[examples]`, below `ways`.
        ways: the number of classes; static under jit.
        references: for a learner that asks for them, pairs of images of one training class each,
            `[pairs, 2, height, width, channels]`.
    """

    images: jax.Array
    labels: jax.Array
    ways: int = dataclasses.field(metadata={"static": True})
    references: jax.Array | None = None

    def check(self) -> None:
        check_images(self.images)
        chex.assert_rank(self.labels, 1)
        chex.assert_type([self.images, self.labels], [float, int])
        chex.assert_equal_shape_prefix([self.images, self.labels], 1)

    def class_means(self, values: jax.Array) -> jax.Array:
        """Averages one value per example into one per class: `[examples, ...]` to `[ways, ...]`."""
        members = jax.nn.one_hot(self.labels, self.ways, dtype=values.dtype, axis=0)
        shares = members / jnp.maximum(members.sum(1, keepdims=True), 1)
        return jnp.tensordot(shares, values, 1, precision="highest")


class Task(NamedTuple):
    """A support set to adapt on, and queries with equally many of each class."""

    support: Examples
    query: Examples


def check_images(images: jax.Array) -> None:
    chex.assert_rank(images, 4)
    if images.shape[0] == 0:
        raise InputError("The batch has no images; give at least one.")


def to_inputs(pixels: ArrayLike) -> jax.Array:
    """Maps uint8 pixels to the floats from -2 to 2 that every network here takes.

    Feature vectors, which are floats `[..., 1, 1, features]`, stay as they are.
    """
    if jnp.issubdtype(jnp.result_type(pixels), jnp.floating) and jnp.shape(pixels)[-3:-1] == (1, 1):
        return jnp.asarray(pixels)
    chex.assert_type(pixels, jnp.uint8)
    return jnp.asarray(pixels, jnp.float32) / 63.75 - 2


def load_images(
    pixels: ArrayLike, rows: Any, augmentation: str = "none", key: jax.Array | None = None
) -> jax.Array:
    """Network inputs for `rows` of `pixels`.

    "shift" moves each image by up to an eighth of its side and repeats the edge; "flip" mirrors
    half of them. Without a key nothing is augmented.
    """
    if augmentation not in AUGMENTATIONS:
        raise InputError(f"Unknown augmentation {augmentation!r}; choose from {AUGMENTATIONS}.")
    images = jnp.asarray(pixels)[rows.ravel()]
    count, height, width, _ = images.shape
    if key is not None and augmentation != "none":
        draws = jax.random.uniform(key, (3, count))
        if "shift" in augmentation:
            reach = min(height, width) // 8
            padded = jnp.pad(images, [(0, 0), (reach, reach), (reach, reach), (0, 0)], "edge")
            corners = (draws * (2 * reach + 1)).astype(jnp.int32).at[2].set(0)
            images = jax.vmap(jax.lax.dynamic_slice, (0, 1, None))(
                padded, corners, images.shape[1:]
            )
        if "flip" in augmentation:
            images = jnp.where(draws[2, :, None, None, None] < 0.5, images[:, :, ::-1], images)
    return to_inputs(images).reshape(*rows.shape, *images.shape[1:])


def load_task(
    pixels: ArrayLike, episode: Episode, augmentation: str = "none", key: jax.Array | None = None
) -> Task:
    """The task of one episode. Its augmentation depends on `key` and the episode's number alone."""
    chex.assert_rank([episode.support, episode.query], 2)
    ways = len(episode.classes)
    parts = [episode.support.ravel(), episode.query.ravel(), episode.references.ravel()]
    key = None if key is None else jax.random.fold_in(key, episode.number)
    # Empty constants must stay out of `devices.over_devices`.
    rows = jnp.concatenate([part for part in parts if part.size])
    images = load_images(pixels, rows, augmentation, key)
    support, query, references = jnp.split(images, [parts[0].size, parts[0].size + parts[1].size])
    pairs = references.reshape(-1, 2, *images.shape[1:]) if len(references) else None
    return Task(
        Examples(support, jnp.arange(ways).repeat(len(support) // ways), ways, pairs),
        Examples(query, jnp.arange(ways).repeat(len(query) // ways), ways),
    )
