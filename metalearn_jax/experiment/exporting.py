"""A trained learner as StableHLO, which runs without this package."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import export, lax

from metalearn_jax.data.tasks import Examples, to_inputs
from metalearn_jax.errors import require_at_least
from metalearn_jax.experiment.workdir import TrainedModel
from metalearn_jax.networks.pretrained import PRETRAINED


class ExportedModel(NamedTuple):
    """Two `jax.export.Exported` functions with the weights inside.

    Attributes:
        adapt: from support inputs and their int32 labels to a list of arrays.
        predict: from that list and any number of inputs to logits `[inputs, ways]`.
    """

    adapt: export.Exported
    predict: export.Exported


def export_model(
    model: TrainedModel,
    ways: int,
    support_size: int,
    platforms: Sequence[str] = ("cpu", "cuda", "tpu"),
) -> ExportedModel:
    """Exports `adapt` and `predict`.

    Inputs are uint8 images of the model's size, or for a model of features or of a pretrained
    backbone float32 `[inputs, 1, 1, features]`.

    Args:
        model: from `load_model`.
        ways: the number of classes.
        support_size: the number of support images, in any proportion among the classes.
        platforms: where the functions can run.
    """
    require_at_least(2, ways=ways)
    require_at_least(ways, support_size=support_size)
    learner, row = model.inductive_learner(), model.row_shape
    if release := PRETRAINED.get(model.settings.backbone or ""):
        row = (1, 1, release.width)
    dtype = np.uint8 if model.settings.image_size and not release else np.float32

    def fit(inputs: jax.Array, labels: jax.Array) -> Any:
        state = jax.tree.map(jax.numpy.asarray, model.state)
        return learner.adapt(state, Examples(to_inputs(inputs), labels, ways))

    support = (
        jax.ShapeDtypeStruct((support_size, *row), dtype),
        jax.ShapeDtypeStruct((support_size,), np.int32),
    )
    leaves, structure = jax.tree.flatten(jax.eval_shape(fit, *support))

    def predict(leaves: list[jax.Array], inputs: jax.Array) -> jax.Array:
        adapted = jax.tree.unflatten(structure, leaves)
        return lax.map(lambda one: learner.predict(adapted, one[None]).logits[0], to_inputs(inputs))

    queries = jax.ShapeDtypeStruct((*export.symbolic_shape("queries"), *row), dtype)
    adapt = jax.jit(lambda *support: jax.tree.leaves(fit(*support)))
    return ExportedModel(
        export.export(adapt, platforms=platforms)(*support),
        export.export(jax.jit(predict), platforms=platforms)(leaves, queries),
    )
