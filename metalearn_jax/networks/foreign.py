"""Giving a user's module the library's pooling.

`flax.linen.max_pool` is a function, so no method interceptor sees it, and on CPU its gradient costs
many times the whole rest of a step. It is replaced in the module's trace instead.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from jax.extend import core

from metalearn_jax.networks.pooling import max_pool

_HALVING = {
    "window_dimensions": (1, 2, 2, 1),
    "window_strides": (1, 2, 2, 1),
    "padding": ((0, 0),) * 4,
    "base_dilation": (1,) * 4,
    "window_dilation": (1,) * 4,
}


class _CallMaxPool(core.Primitive):
    """Never enters a trace: evaluating its equation traces `max_pool` in its place."""

    def bind(self, *images: Any, **_: Any) -> jax.Array:
        return max_pool(*images)


def is_foreign(module: nn.Module) -> bool:
    """Whether it is, or holds, a module from outside this package."""
    inner = (value for name, value in vars(module).items() if name != "parent")
    return not type(module).__module__.startswith("metalearn_jax.") or any(
        is_foreign(value) for value in inner if isinstance(value, nn.Module)
    )


def with_tuned_pooling(function: Callable[[], Any]) -> Any:
    """Calls `function`, with `max_pool` for each 2x2 max-pooling at its top level."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    equations = [
        each.replace(primitive=_CallMaxPool("max_pool"))
        if each.primitive.name == "reduce_window_max" and each.params == _HALVING
        else each
        for each in traced.jaxpr.eqns
    ]
    results = jax.core.eval_jaxpr(traced.jaxpr.replace(eqns=equations), traced.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)
