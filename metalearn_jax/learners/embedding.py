"""Embedding each image once, for learners whose test features depend on the state alone."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from metalearn_jax.compilation import in_batches
from metalearn_jax.data.tasks import to_inputs
from metalearn_jax.learners.contract import Learner, LearnerState

EMBEDDED = "embedded"
"""In a state's memory: inputs are features already, of the shape of this empty array's rows."""


def with_fixed_embedding(learner: Learner, like: Learner) -> Learner:
    """Declares that `learner`, which wraps `like`, still only passes its images on to it."""
    fixed = like.fixed_embedding
    return learner._replace(
        fixed_embedding=fixed and fixed._replace(adapt=learner.adapt, predict=learner.predict)
    )


def embedder(learner: Learner) -> Callable[[LearnerState, np.ndarray], np.ndarray] | None:
    """A function from uint8 images to features `[images, 1, 1, size]`, if the learner has one.

    A learner whose `adapt` or `predict` was replaced may treat images otherwise, and has none.
    """
    fixed = learner.fixed_embedding
    if fixed is None or (fixed.adapt, fixed.predict) != (learner.adapt, learner.predict):
        return None

    @in_batches
    def embed(state: LearnerState, pixels: jax.Array) -> jax.Array:
        return fixed.embed(state, to_inputs(pixels)).reshape(len(pixels), 1, 1, -1)

    return embed


def on_features(learner: Learner, state: LearnerState, like: np.ndarray) -> LearnerState:
    """The state with which `adapt` and `predict` take what `embedder` makes of such images."""
    assert learner.fixed_embedding is not None
    inputs = jax.ShapeDtypeStruct((1, *like.shape[1:]), jnp.float32)
    features = jax.eval_shape(learner.fixed_embedding.embed, state, inputs)
    state = learner.fixed_embedding.prepare(state)
    return state._replace(memory=state.memory | {EMBEDDED: np.zeros((0, *features.shape[1:]))})
