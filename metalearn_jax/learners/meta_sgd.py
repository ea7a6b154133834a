"""Meta-SGD (Li, Zhou, Chen and Li, 2017)."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from metalearn_jax.data.tasks import Examples
from metalearn_jax.learners.contract import Learner, LearnerState
from metalearn_jax.learners.embedding import with_fixed_embedding
from metalearn_jax.learners.maml import Selector, adapted_parameters, everything, head_only, maml


def meta_sgd(
    network: nn.Module,
    initial_rate: float = 0.2,
    *,
    inner_steps: int = 1,
    adapts: Selector = everything,
    **maml_options: Any,
) -> Learner:
    """MAML with a learned, unconstrained rate for every parameter that adapts.

    The rates are `params["rates"]`. They learn in first-order mode too. The other arguments are
    those of `maml`.
    """
    with_optimizer = functools.partial(
        maml, network, inner_steps=inner_steps, adapts=adapts, **maml_options
    )
    base = with_optimizer()

    def init(key: jax.Array, support: Examples, training_classes: int = 0) -> LearnerState:
        state = base.init(key, support, training_classes)
        rates = {
            path: jnp.full_like(value, initial_rate)
            for path, value in adapted_parameters(state.params, adapts).items()
        }
        return state._replace(params=state.params | {"rates": unflatten_dict(rates, sep="/")})

    def adapt(
        state: LearnerState, support: Examples, key: jax.Array | None = None, training: bool = False
    ) -> LearnerState:
        rates = flatten_dict(state.params["rates"], sep="/")
        rates |= {path: rates[path][..., : support.ways] for path in filter(head_only, rates)}
        optimizer = optax.stateless(
            lambda gradients, _: jax.tree.map(lambda slope, rate: -rate * slope, gradients, rates)
        )
        return with_optimizer(inner_optimizer=optimizer).adapt(state, support, key, training)

    return with_fixed_embedding(base._replace(init=init, adapt=adapt), base)
