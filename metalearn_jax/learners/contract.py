"""The learner contract: pure functions written for one task."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import optax

from metalearn_jax.data.tasks import Examples, Task
from metalearn_jax.networks.passes import Tree


class LearnerState(NamedTuple):
    """All that a learner knows. Each field is a nested dictionary of arrays.

    Attributes:
        params: what the outer optimiser trains.
        statistics: running batch-norm statistics.
        memory: what `Learner.remember` keeps of the training set.
    """

    params: Tree
    statistics: Tree
    memory: Tree


class Prediction(NamedTuple):
    """What a learner makes of some images.

    Attributes:
        logits: `[images, ways]`.
        features: `[images, dim]`, the input of the classifier; hardness is scored on these.
        statistics: the batch-norm statistics used, shaped like `LearnerState.statistics`. Training
            averages them into the state.
        extra_loss: added to the task's loss in training.
    """

    logits: jax.Array
    features: jax.Array
    statistics: Tree
    extra_loss: jax.Array | float = 0.0


class Init(Protocol):
    def __call__(
        self, key: jax.Array, support: Examples, training_classes: int = 0
    ) -> LearnerState:
        """A new state, with an auxiliary classifier if `training_classes` is not zero."""


class Adapt(Protocol):
    def __call__(
        self,
        state: LearnerState,
        support: Examples,
        key: jax.Array | None = None,
        training: bool = False,
    ) -> Any:
        """Fits one task, and returns any pytree that `predict` can use."""


class Predict(Protocol):
    def __call__(
        self, adapted: Any, images: jax.Array, key: jax.Array | None = None, training: bool = False
    ) -> Prediction:
        """Classifies images. It never sees their labels."""


def cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


class FixedEmbedding(NamedTuple):
    """The test features of images, and the `adapt` and `predict` that use nothing else of them.

    `prepare` may put into a state's memory whatever else all episodes would compute alike.
    """

    embed: Callable[[LearnerState, jax.Array], jax.Array]
    adapt: Adapt
    predict: Predict
    prepare: Callable[[LearnerState], LearnerState] = lambda state: state


class Learner(NamedTuple):
    """A few-shot method. Training, evaluation and labelling all go through `adapt` and `predict`.

    Attributes:
        init: makes the state.
        adapt: fits a support set.
        predict: classifies images after that.
        loss: the scalar loss of query logits and labels.
        auxiliary: classifies a batch among all training classes, given a dropout key. Schedules
            with auxiliary epochs need it.
        reference_pairs: how many pairs of training images each training support set carries.
        remember: stores in the state what evaluation needs of the training set, given groups of
            such pairs, `[groups, reference_pairs, 2, height, width, channels]`.
        needs_pretraining: whether meta epochs freeze something that only auxiliary epochs train.
        fixed_embedding: set where testing can embed each image once.
    """

    init: Init
    adapt: Adapt
    predict: Predict
    loss: Callable[[jax.Array, jax.Array], jax.Array] = cross_entropy
    auxiliary: Callable[[LearnerState, Examples, jax.Array], Prediction] | None = None
    reference_pairs: int = 0
    remember: Callable[[LearnerState, jax.Array], LearnerState] | None = None
    needs_pretraining: bool = False
    fixed_embedding: FixedEmbedding | None = None


def solve(
    learner: Learner,
    state: LearnerState,
    task: Task,
    key: jax.Array | None = None,
    training: bool = False,
) -> Prediction:
    """Adapts on a task's support set and predicts its queries."""
    task.support.check()
    task.query.check()
    adapt_key, predict_key = (None, None) if key is None else jax.random.split(key)
    adapted = learner.adapt(state, task.support, adapt_key, training)
    return learner.predict(adapted, task.query.images, predict_key, training)
