"""Labelling new inputs from a few labelled ones."""

from collections.abc import Callable
from typing import Any

import chex
import jax
import numpy as np

from metalearn_jax.compilation import in_batches, tuned_jit
from metalearn_jax.data.tasks import Examples, to_inputs
from metalearn_jax.errors import DivergedError
from metalearn_jax.learners.contract import Learner, LearnerState
from metalearn_jax.learners.embedding import embedder, on_features

# Pairs of a query and a class in one call. Relation Net makes a map of each.
_MOST_PAIRS = 4096


def labeller(
    learner: Learner, state: LearnerState, support: np.ndarray, labels: np.ndarray
) -> Callable[[np.ndarray], np.ndarray]:
    """Adapts once, and returns a function from inputs to probabilities `[inputs, classes]`.

    Queries go through in padded batches, so use no transductive learner.

    Args:
        learner: any learner.
        state: its state.
        support: uint8 images or float features, as in `ImageSet.images`.
        labels: the class of each, counted from 0; in any order and with any number per class.
    """
    chex.assert_rank([support, labels], [4, 1])
    ways = int(labels.max()) + 1
    embed = embedder(learner)
    features: Callable[[np.ndarray], np.ndarray] = np.asarray
    adapting = state
    if embed is not None:  # Then the support set, too, is embedded in batches.
        adapting = on_features(learner, state, support)

        def features(inputs: np.ndarray) -> np.ndarray:
            return embed(state, inputs)

    @tuned_jit
    def adapt(state: LearnerState, inputs: jax.Array, labels: jax.Array) -> Any:
        return learner.adapt(state, Examples(to_inputs(inputs), labels, ways))

    def predict(adapted: Any, inputs: jax.Array) -> jax.Array:
        return jax.nn.softmax(learner.predict(adapted, to_inputs(inputs)).logits)

    adapted = adapt(adapting, features(support), labels)
    predict_all = in_batches(predict, most=max(_MOST_PAIRS // ways, 1))

    def probabilities(inputs: np.ndarray) -> np.ndarray:
        found = predict_all(adapted, features(inputs))
        if not np.isfinite(found).all():
            raise DivergedError("Adapting to this support set diverged; lower test_inner_steps.")
        return found

    return probabilities
