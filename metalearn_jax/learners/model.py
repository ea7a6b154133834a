"""What the models of all learners share: a backbone and an auxiliary classifier on top of it."""

from typing import Any

import flax.linen as nn
import jax

from metalearn_jax.data.tasks import Examples
from metalearn_jax.learners.contract import (
    Adapt,
    FixedEmbedding,
    Learner,
    LearnerState,
    Predict,
    Prediction,
)
from metalearn_jax.learners.embedding import EMBEDDED
from metalearn_jax.networks import passes


class LinearClassifier(nn.Module):
    """Starts at zero, so that no label is favoured before adaptation."""

    @nn.compact
    def __call__(self, features: jax.Array, ways: int) -> jax.Array:
        kernel = self.param("kernel", nn.initializers.zeros, (features.shape[-1], ways))
        return features @ kernel + self.param("bias", nn.initializers.zeros, (ways,))


class Model(nn.Module):
    """A learner's networks. Subclasses add `__call__(support, images) -> (logits, features)`."""

    backbone: nn.Module

    def setup(self) -> None:
        self.auxiliary: nn.Module = LinearClassifier()

    def embed(self, images: jax.Array) -> jax.Array:
        """One feature vector per image."""
        return flatten(self.feature_maps(images))

    def feature_maps(self, images: jax.Array) -> jax.Array:
        return passes.call_backbone(self.backbone, images, training=self.has_rng("dropout"))

    def classify_training_classes(self, batch: Examples) -> tuple[jax.Array, jax.Array]:
        features = flatten(self.embed(batch.images))
        return self.auxiliary(features, batch.ways), features


def flatten(features: jax.Array) -> jax.Array:
    return features.reshape(len(features), -1)


def apply_model(
    model: Model,
    state: LearnerState,
    method: Any,
    *inputs: Any,
    measure: bool,
    key: jax.Array | None = None,
    training: bool = False,
) -> tuple[Any, passes.Tree]:
    """`networks.forward` on a learner's state, with dropout in training only."""

    def skip_embedding(call: Any, args: Any, kwargs: Any, context: Any) -> Any:
        is_embed = isinstance(context.module, Model) and context.method_name == "embed"
        if is_embed and EMBEDDED in state.memory:
            return args[0].reshape(-1, *state.memory[EMBEDDED].shape[1:])
        return call(*args, **kwargs)

    with nn.intercept_methods(skip_embedding):
        return passes.forward(
            model,
            state.params,
            state.statistics,
            *inputs,
            measure=measure,
            dropout_key=key if training else None,
            method=method,
        )


def model_learner(
    model: Model,
    adapt: Adapt,
    predict: Predict,
    mode: passes.BatchNorm,
    adapts_backbone: bool = False,
) -> Learner:
    """Completes `adapt` and `predict` with the `init` and `auxiliary` that a model implies."""

    def init(key: jax.Array, support: Examples, training_classes: int = 0) -> LearnerState:
        def use_every_layer(model: Model) -> None:
            model(support, support.images)
            if training_classes:
                batch = Examples(support.images, support.labels, training_classes)
                model.classify_training_classes(batch)

        support.check()
        return LearnerState(*passes.initialise(model, key, method=use_every_layer), memory={})

    def auxiliary(state: LearnerState, batch: Examples, key: jax.Array) -> Prediction:
        outputs, statistics = apply_model(
            model, state, "classify_training_classes", batch, measure=True, key=key, training=True
        )
        return Prediction(outputs[0], outputs[1], statistics)

    def embed(state: LearnerState, images: jax.Array) -> jax.Array:
        return apply_model(model, state, "embed", images, measure=False)[0]

    is_fixed = not adapts_backbone and not mode.measures_support(training=False)
    return Learner(
        init,
        adapt,
        predict,
        auxiliary=auxiliary,
        needs_pretraining=mode is passes.BatchNorm.FROZEN,
        fixed_embedding=FixedEmbedding(embed, adapt, predict) if is_fixed else None,
    )
