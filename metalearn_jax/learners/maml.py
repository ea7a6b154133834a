"""Model-Agnostic Meta-Learning (Finn, Abbeel and Levine, 2017)."""

from collections.abc import Callable

import flax.linen as nn
import jax
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from metalearn_jax.data.tasks import Examples, check_images
from metalearn_jax.errors import InputError, require_at_least
from metalearn_jax.learners.contract import Learner, LearnerState, Prediction
from metalearn_jax.learners.inner_loop import descend
from metalearn_jax.learners.model import LinearClassifier, Model, apply_model, model_learner
from metalearn_jax.networks.passes import BatchNorm, Tree

Selector = Callable[[str], bool]
"""Says whether the parameter at a path such as "backbone/block0/kernel" or "head/bias" adapts."""


def everything(path: str) -> bool:
    """Adapts the whole backbone and the head."""
    return True


def head_only(path: str) -> bool:
    """Makes MAML into ANIL (Raghu et al., 2020)."""
    return path.startswith("head/")


def kernels_and_head(path: str) -> bool:
    """Leaves batch norm alone, as the MAML authors' code does."""
    return head_only(path) or path.endswith("/kernel")


class Classifier(Model):
    """A backbone under a linear head."""

    def setup(self) -> None:
        super().setup()
        self.head = LinearClassifier()

    def __call__(self, support: Examples, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        return self.classify(images, support.ways)

    def classify(self, images: jax.Array, ways: int) -> tuple[jax.Array, jax.Array]:
        features = self.embed(images)
        return self.head(features, ways), features


def maml(
    network: nn.Module,
    inner_optimizer: optax.GradientTransformation = optax.sgd(0.05),
    *,
    inner_steps: int = 5,
    test_inner_steps: int | None = None,
    adapts: Selector = everything,
    first_order: bool = False,
    rematerialise: bool = False,
    batch_norm: BatchNorm | str = BatchNorm.SUPPORT,
) -> Learner:
    """Learns an initialisation from which a few gradient steps fit a new task.

    Args:
        network: any Linen module from images to features; a linear head is put on top.
        inner_optimizer: takes the inner steps, on the mean support loss. The default is the
            paper's rate of 0.01 on its loss, which is summed over five ways.
        inner_steps: the steps in training.
        test_inner_steps: the steps at evaluation; by default as many as in training.
        adapts: which parameters the inner loop changes.
        first_order: drop the second derivatives from the meta-gradient.
        rematerialise: trade time for training memory that hardly grows with the steps.
        batch_norm: whose statistics normalise a task.
    """
    model, mode = Classifier(network), BatchNorm(batch_norm)
    test_steps = inner_steps if test_inner_steps is None else test_inner_steps
    require_at_least(0, inner_steps=inner_steps, test_inner_steps=test_steps)

    def adapt(
        state: LearnerState, support: Examples, key: jax.Array | None = None, training: bool = False
    ) -> LearnerState:
        support.check()
        if support.ways > _ways(state):
            raise InputError(
                f"This learner's head has {_ways(state)} classes and the task has {support.ways}; "
                "train with as many ways, or use protonet, relation_net or dtn, which take any."
            )
        head = jax.tree.map(lambda leaf: leaf[..., : support.ways], state.params["head"])
        state = state._replace(params=state.params | {"head": head})
        fixed = flatten_dict(state.params, sep="/")
        start = adapted_parameters(state.params, adapts)

        def with_params(fast: Tree) -> LearnerState:
            return state._replace(params=unflatten_dict(fixed | fast, sep="/"))

        def embed(fast: Tree, step: jax.Array | int) -> tuple[jax.Array, Tree]:
            return apply_model(
                model,
                with_params(fast),
                "embed",
                support.images,
                measure=mode.measures_support(training),
                key=None if key is None else jax.random.fold_in(key, step),
                training=training,
            )

        # If only the head adapts, one pass through the backbone serves every step.
        constant = embed(start, 0) if all(map(head_only, start)) else None

        def loss(fast: Tree, step: jax.Array) -> jax.Array:
            features, _ = constant or embed(fast, step)
            head = {"params": with_params(fast).params["head"]}
            logits = LinearClassifier().apply(head, features, support.ways)
            losses = optax.softmax_cross_entropy_with_integer_labels(logits, support.labels)
            return support.class_means(losses).mean()  # Uneven shots favour no class.

        steps = inner_steps if training else test_steps
        fast = descend(
            loss,
            start,
            inner_optimizer,
            steps,
            first_order=first_order,
            rematerialise=rematerialise,
        )
        _, statistics = constant or embed(fast, steps)
        return with_params(fast)._replace(statistics=statistics)

    def predict(
        adapted: LearnerState,
        images: jax.Array,
        key: jax.Array | None = None,
        training: bool = False,
    ) -> Prediction:
        check_images(images)
        (logits, features), statistics = apply_model(
            model,
            adapted,
            "classify",
            images,
            _ways(adapted),
            measure=mode.measures_queries(training),
            key=key,
            training=training,
        )
        return Prediction(logits, features, statistics)

    return model_learner(model, adapt, predict, mode, adapts_backbone=adapts is not head_only)


def adapted_parameters(params: Tree, adapts: Selector) -> Tree:
    """The parameters of the backbone and the head that `adapts` selects, by path."""
    selected = {
        path: value
        for path, value in flatten_dict(params, sep="/").items()
        if path.startswith(("backbone/", "head/")) and adapts(path)
    }
    if not selected:
        raise InputError("No parameter adapts; select paths such as 'head/kernel'.")
    return selected


def _ways(state: LearnerState) -> int:
    return len(state.params["head"]["bias"])
