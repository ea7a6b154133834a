"""Giving a user's module the library's pooling and sums over channels.

On CPU the gradients of `flax.linen.max_pool`, of batch norm and of a bias cost many times the whole
rest of a step. No method interceptor sees them, so they are replaced in the module's trace.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.extend import core

from metalearn_jax.networks.channels import channel_sums, everywhere
from metalearn_jax.networks.pooling import max_pool

_ARITHMETIC = {"add": jnp.add, "sub": jnp.subtract, "mul": jnp.multiply}
_HALVING = {
    "window_dimensions": (1, 2, 2, 1),
    "window_strides": (1, 2, 2, 1),
    "padding": ((0, 0),) * 4,
    "base_dilation": (1,) * 4,
    "window_dilation": (1,) * 4,
}


class _Call(core.Primitive):
    """Never enters a trace: evaluating its equation traces `function` in its place."""

    def __init__(self, function: Callable[..., jax.Array]) -> None:
        super().__init__("call")
        self.function = function

    def bind(self, *operands: Any, **_: Any) -> jax.Array:
        return self.function(*operands)


def is_foreign(module: nn.Module) -> bool:
    """Whether it is, or holds, a module from outside this package."""
    inner = (value for name, value in vars(module).items() if name != "parent")
    return not type(module).__module__.startswith("metalearn_jax.") or any(
        is_foreign(value) for value in inner if isinstance(value, nn.Module)
    )


def with_tuned_operations(function: Callable[[], Any]) -> Any:
    """Calls `function`, with the tuned form of each operation at its top level that has one."""
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    equations = [
        each.replace(primitive=_Call(tuned)) if (tuned := _tuned(each)) else each
        for each in traced.jaxpr.eqns
    ]
    results = jax.core.eval_jaxpr(traced.jaxpr.replace(eqns=equations), traced.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _tuned(equation: Any) -> Callable[..., jax.Array] | None:
    name, operands = equation.primitive.name, [each.aval for each in equation.invars]
    if name == "reduce_window_max" and equation.params == _HALVING:
        return max_pool
    if not operands or not all(map(_is_feature_maps, operands)):
        return None
    if name == "reduce_sum" and tuple(equation.params["axes"]) == (0, 1, 2):
        return channel_sums
    if name in _ARITHMETIC and operands[1].shape == (1, 1, 1, operands[0].shape[-1]):
        dtype = equation.outvars[0].aval.dtype
        if all(each.dtype == dtype for each in operands):
            return lambda maps, values: _ARITHMETIC[name](maps, everywhere(values.ravel(), maps))
    return None


def _is_feature_maps(operand: Any) -> bool:
    is_full = getattr(operand, "ndim", 0) == 4 and operand.size > 0
    return is_full and jnp.issubdtype(operand.dtype, jnp.floating)
