"""Diversity Transfer Network (Chen, Fang, Wang, Luo, Geng, Zhang, Huang, Liu and Wang, 2020)."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from metalearn_jax.data.tasks import Examples
from metalearn_jax.errors import InputError, require_at_least
from metalearn_jax.learners.contract import Learner, LearnerState, Prediction
from metalearn_jax.learners.embedding import with_fixed_embedding
from metalearn_jax.learners.generators import DeltaEncoder, DiversityTransfer
from metalearn_jax.learners.metric import MetricModel, metric_learner
from metalearn_jax.learners.model import apply_model
from metalearn_jax.networks.normalisation import DenseNorm, unit_length
from metalearn_jax.networks.passes import BatchNorm

GENERATORS = ("diversity", "gaussian", "delta_encoder", "none")

_INITIAL_TEMPERATURE = nn.initializers.constant(10.0)


class Projection(nn.Module):
    """Brings features to `width`, unless the backbone already has."""

    width: int

    @nn.compact
    def __call__(self, features: jax.Array) -> jax.Array:
        if features.shape[-1] == self.width:
            return features
        return DenseNorm(self.width, name="linear")(features)


class CosineClassifier(nn.Module):
    """The auxiliary classifier (Eq. 5): unit-length rows, no bias and a learned temperature."""

    @nn.compact
    def __call__(self, features: jax.Array, ways: int) -> jax.Array:
        width = features.shape[-1]
        rows = self.param("rows", nn.initializers.normal(width**-0.5), (ways, width))
        return self.param("temperature", _INITIAL_TEMPERATURE, ()) * features @ unit_length(rows).T


class DTN(MetricModel):
    """The feature extractor, the generator, the meta-classifier and the auxiliary classifier.

    The `references` of a support set reach this module as features, `[pairs, 2, width]`.

    Attributes:
        generator: a module like those in `generators`, or None.
        width: the length of a feature.
        normalise_generated: give generated features unit length before they are averaged.
    """

    generator: nn.Module | None = DiversityTransfer()
    width: int = 1024
    normalise_generated: bool = True

    def setup(self) -> None:
        self.projection = Projection(self.width)
        self.auxiliary = CosineClassifier()
        self.temperature = self.param("temperature", _INITIAL_TEMPERATURE, ())

    def embed(self, images: jax.Array) -> jax.Array:
        return unit_length(self.projection(super().embed(images)))

    def generate(self, features: jax.Array, references: jax.Array | None) -> jax.Array:
        """Eq. 1: `[supports, pairs, width]`."""
        if self.generator is None:
            return features[:, None][:, :0]
        generated = self.generator(features, references)
        return unit_length(generated) if self.normalise_generated else generated

    def summarise(self, features: jax.Array, support: Examples) -> "Proxies":
        """Eqs. 2 and 3. Dividing the sum by H + 1 would not change its direction."""
        generated = self.generate(features, support.references)
        means = support.class_means(features) + support.class_means(generated).sum(1)
        return Proxies(unit_length(means), generated)

    def compare(self, summary: "Proxies", features: jax.Array) -> jax.Array:
        """The logits of Eq. 4."""
        return self.temperature * features @ summary.weights.T


class Proxies(NamedTuple):
    weights: jax.Array  # [ways, width]
    generated: jax.Array  # [supports, pairs, width]


class _DTNOnFrozenFeatures(DTN):
    """For the delta-encoder, whose meta epochs leave the feature extractor as it is."""

    def compare(self, summary: Proxies, features: jax.Array) -> jax.Array:
        return super().compare(*lax.stop_gradient((summary, features)))

    def reconstruction_loss(self, references: jax.Array) -> jax.Array:
        assert isinstance(self.generator, DeltaEncoder)
        return self.generator.reconstruction_loss(lax.stop_gradient(references))


class AdaptedDTN(NamedTuple):
    fitted: Any
    reconstruction_loss: jax.Array | float

    @property
    def generated(self) -> jax.Array:
        """At evaluation, the features made from each support image: `[supports, pairs, width]`."""
        return self.fitted.summary.generated


def dtn(
    network: nn.Module,
    *,
    generator: str = "diversity",
    generated_features: int = 64,
    feature_width: int = 1024,
    generator_dropout: float = 0.3,
    dropout_on_sum: bool = False,
    normalise_generated: bool = True,
    batch_norm: BatchNorm | str | None = None,
) -> Learner:
    """Enlarges each class with features that borrow their variation from training classes.

    Training draws the reference pairs with each episode. Evaluation draws them from a bank of
    training features in the state, which `remember` fills, so it needs no training image.

    Args:
        network: any Linen module from images to features.
        generator: "diversity" (Eq. 1), or one of the ablations: "gaussian" (the same network with
            noise in place of the references), "delta_encoder" or "none".
        generated_features: how many features each support image yields (H).
        feature_width: the length of a feature. The generators' widths are in proportion.
        generator_dropout: 0.3 in the paper, 0.5 in the authors' code.
        dropout_on_sum: place dropout as the authors' code does.
        normalise_generated: give generated features unit length before they are averaged.
        batch_norm: whose statistics normalise a task: "running", or for the delta-encoder "frozen".
    """
    if generator not in GENERATORS:
        raise InputError(f"Unknown generator {generator!r}; choose from {', '.join(GENERATORS)}.")
    if not 0 <= generator_dropout < 1:
        raise InputError(f"generator_dropout is {generator_dropout}; set it from 0 to below 1.")
    require_at_least(0, generated_features=generated_features)
    require_at_least(1, feature_width=feature_width)
    if generated_features == 0:
        generator = "none"
    is_delta = generator == "delta_encoder"
    model: DTN
    if is_delta:
        encoder = DeltaEncoder(hidden=8 * feature_width)
        model = _DTNOnFrozenFeatures(network, encoder, feature_width, normalise_generated)
    else:
        transfer = DiversityTransfer(2 * feature_width, generator_dropout, dropout_on_sum)
        map_bank = jax.jit(transfer.apply)
        module = None if generator == "none" else transfer
        model = DTN(network, module, feature_width, normalise_generated)
    mode = BatchNorm(batch_norm or ("frozen" if is_delta else "running"))
    base = metric_learner(model, mode)
    pairs_shape = (generated_features, 2, feature_width)
    uses_images = generator in ("diversity", "delta_encoder")

    def embed_pairs(
        state: LearnerState, pairs: jax.Array, key: jax.Array | None = None, training: bool = False
    ) -> jax.Array:
        measure = mode.measures_support(training)
        images = lax.collapse(pairs, 0, 2)
        features, _ = apply_model(
            model, state, "embed", images, measure=measure, key=key, training=training
        )
        return features.reshape(-1, 2, feature_width)

    def reference_features(
        state: LearnerState, support: Examples, key: jax.Array, training: bool
    ) -> jax.Array:
        if not uses_images:
            return unit_length(jax.random.normal(key, pairs_shape))
        if support.references is not None:
            return embed_pairs(state, support.references, key, training)
        if "references" not in state.memory:
            raise InputError(
                "DTN has no reference pairs; give the support set some, or fill the state's bank "
                "with the learner's `remember`."
            )
        bank: Any = state.memory.get("shifts", state.memory["references"])
        return jax.random.choice(key, bank, pairs_shape[:1], replace=False)

    def init(key: jax.Array, support: Examples, training_classes: int = 0) -> LearnerState:
        support = dataclasses.replace(support, references=jnp.zeros(pairs_shape))
        return base.init(key, support, training_classes)

    def adapt(
        state: LearnerState, support: Examples, key: jax.Array | None = None, training: bool = False
    ) -> AdaptedDTN:
        keys = jax.random.split(jax.random.key(0) if key is None else key, 3)
        references = reference_features(state, support, keys[0], training)
        support = dataclasses.replace(support, references=references)
        loss = 0.0
        if training and is_delta:
            loss, _ = apply_model(
                model,
                state,
                "reconstruction_loss",
                references,
                measure=False,
                key=keys[1],
                training=True,
            )
        return AdaptedDTN(base.adapt(state, support, keys[2], training), loss)

    def predict(
        adapted: AdaptedDTN, images: jax.Array, key: jax.Array | None = None, training: bool = False
    ) -> Prediction:
        prediction = base.predict(adapted.fitted, images, key, training)
        return prediction._replace(extra_loss=adapted.reconstruction_loss)

    def remember(state: LearnerState, groups: jax.Array) -> LearnerState:
        features = lax.map(lambda pairs: embed_pairs(state, pairs), groups)
        return state._replace(memory={"references": lax.collapse(features, 0, 2)})

    def with_shifts(state: LearnerState) -> LearnerState:
        if "references" not in state.memory:
            return state
        variables = {"params": state.params["generator"]}
        shifts = map_bank(variables, None, state.memory["references"])
        return state._replace(memory=state.memory | {"shifts": np.asarray(shifts)})

    if generator == "diversity" and base.fixed_embedding:
        base = base._replace(fixed_embedding=base.fixed_embedding._replace(prepare=with_shifts))
    learner = base._replace(
        init=init,
        adapt=adapt,
        predict=predict,
        needs_pretraining=base.needs_pretraining or is_delta,
    )
    learner = with_fixed_embedding(learner, base)
    if uses_images:
        return learner._replace(reference_pairs=generated_features, remember=remember)
    return learner
