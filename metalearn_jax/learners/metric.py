"""Learners that summarise the support set and compare each query with the summary."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from metalearn_jax.data.tasks import Examples, check_images
from metalearn_jax.learners.contract import Learner, LearnerState, Prediction
from metalearn_jax.learners.model import Model, apply_model, flatten, model_learner
from metalearn_jax.networks.passes import BatchNorm


class MetricModel(Model):
    """Subclasses define `compare`, and `summarise` unless class means will do."""

    def summarise(self, features: jax.Array, support: Examples) -> Any:
        """Whatever `compare` needs of the support set."""
        return support.class_means(features)

    def compare(self, summary: Any, features: jax.Array) -> jax.Array:
        """Logits `[queries, ways]`."""
        raise NotImplementedError

    def __call__(self, support: Examples, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The logits and features of `images`, embedded in one batch with the support set."""
        together = self.embed(jnp.concatenate([support.images, images]))
        support_features, features = jnp.split(together, [len(support.images)])
        return self.compare(self.summarise(support_features, support), features), features

    def fit(self, support: Examples) -> Any:
        features = self.embed(support.images)
        summary = self.summarise(features, support)
        self.compare(summary, features)  # Gives any batch norm in `compare` support statistics.
        return summary

    def classify(self, summary: Any, images: jax.Array) -> tuple[jax.Array, jax.Array]:
        features = self.embed(images)
        return self.compare(summary, features), features


class _Fitted(NamedTuple):
    state: LearnerState
    summary: Any


def metric_learner(model: MetricModel, batch_norm: BatchNorm | str = BatchNorm.RUNNING) -> Learner:
    """The learner of a `MetricModel`, under any batch-norm mode and any schedule."""
    mode = BatchNorm(batch_norm)

    def shares_a_batch(training: bool) -> bool:
        # Running statistics serve supports and queries alike at test, so training measures both
        # in one pass. `adapt` then hands the support set on as it is.
        return training and mode is BatchNorm.RUNNING

    def adapt(
        state: LearnerState, support: Examples, key: jax.Array | None = None, training: bool = False
    ) -> _Fitted:
        support.check()
        if shares_a_batch(training):
            return _Fitted(state, support)
        measure = mode.measures_support(training)
        summary, statistics = apply_model(
            model, state, "fit", support, measure=measure, key=key, training=training
        )
        return _Fitted(state._replace(statistics=statistics), summary)

    def predict(
        adapted: _Fitted, images: jax.Array, key: jax.Array | None = None, training: bool = False
    ) -> Prediction:
        check_images(images)
        (logits, features), statistics = apply_model(
            model,
            adapted.state,
            "__call__" if shares_a_batch(training) else "classify",
            adapted.summary,
            images,
            measure=mode.measures_queries(training),
            key=key,
            training=training,
        )
        return Prediction(logits, flatten(features), statistics)

    return model_learner(model, adapt, predict, mode)
