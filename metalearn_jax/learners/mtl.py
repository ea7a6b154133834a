"""Meta-Transfer Learning (Sun, Liu, Chua and Schiele, 2019)."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import lax

from metalearn_jax.data.tasks import Examples
from metalearn_jax.learners.contract import Learner, LearnerState, Prediction
from metalearn_jax.learners.maml import head_only, maml
from metalearn_jax.networks.passes import BatchNorm, Tree


def mtl(
    network: nn.Module,
    inner_optimizer: optax.GradientTransformation = optax.sgd(0.01),
    *,
    inner_steps: int = 20,
    batch_norm: BatchNorm | str = BatchNorm.FROZEN,
    **maml_options: Any,
) -> Learner:
    """Meta-learns a scale and a shift on a frozen backbone, and an initialisation of the head.

    Auxiliary epochs pre-train the backbone, so train this under a schedule that has them. In meta
    epochs each convolution kernel is scaled per pair of input and output channels, and each bias
    is shifted. The shift acts after batch norm, which would cancel one that came before it. The
    inner loop changes the head alone. The other arguments are those of `maml`.
    """
    base = maml(
        network,
        inner_optimizer,
        inner_steps=inner_steps,
        adapts=head_only,
        batch_norm=batch_norm,
        **maml_options,
    )
    fixed = base.fixed_embedding

    def init(key: jax.Array, support: Examples, training_classes: int = 0) -> LearnerState:
        state = base.init(key, support, training_classes)
        identity = {}
        for path, value in flatten_dict(state.params.get("backbone", {})).items():
            if path[-1] == "kernel" and value.ndim == 4:
                identity[path] = jnp.ones_like(value[0, 0])
            elif path[-1] == "bias":
                identity[path] = jnp.zeros_like(value)
        return state._replace(params=state.params | {"scale_shift": unflatten_dict(identity)})

    def adapt(
        state: LearnerState, support: Examples, key: jax.Array | None = None, training: bool = False
    ) -> LearnerState:
        return base.adapt(_transferred(state, frozen="backbone"), support, key, training)

    def auxiliary(state: LearnerState, batch: Examples, key: jax.Array) -> Prediction:
        assert base.auxiliary is not None
        return base.auxiliary(_transferred(state, frozen="scale_shift"), batch, key)

    def embed(state: LearnerState, images: jax.Array) -> jax.Array:
        assert fixed is not None
        return fixed.embed(_transferred(state, frozen="backbone"), images)

    return base._replace(
        init=init,
        adapt=adapt,
        auxiliary=auxiliary,
        needs_pretraining=True,
        fixed_embedding=fixed and fixed._replace(embed=embed, adapt=adapt),
    )


def _transferred(state: LearnerState, frozen: str) -> LearnerState:
    """Applies the scales and shifts to the backbone, with no gradient for the `frozen` one."""
    params: Tree = state.params | {frozen: lax.stop_gradient(state.params[frozen])}
    backbone = flatten_dict(params["backbone"])
    for path, change in flatten_dict(params["scale_shift"]).items():
        backbone[path] = (
            backbone[path] * change if path[-1] == "kernel" else backbone[path] + change
        )
    return state._replace(params=params | {"backbone": unflatten_dict(backbone)})
