"""Keeping CPU work in a core's cache, and in loops that XLA vectorises."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from metalearn_jax.devices import cores_per_device

# Intermediate values of one slice of a batch, for each core that works on it.
_CACHED_VALUES = 2**19


class Slice(NamedTuple):
    """`whole[index]`, which `unfused` reads in place instead of copying it."""

    whole: jax.Array
    at: jax.Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.whole.shape[1:]


def in_slices(batch: jax.Array, values_per_row: int, least: int = 0) -> jax.Array:
    """`[slices, rows, ...]`, with slices of at `least` so many values that fit a CPU's cache."""
    rows, threads = len(batch), cores_per_device()
    ideal = rows * values_per_row / max(_CACHED_VALUES * threads, least)
    divisors = [count for count in range(1, rows + 1) if rows % count == 0]
    count = min(divisors, key=lambda count: max(count / ideal, ideal / count))
    return batch.reshape(count if jax.default_backend() == "cpu" else 1, -1, *batch.shape[1:])


def map_slices(function: Callable[..., Any], *wholes: jax.Array) -> Any:
    """`lax.map` that hands `function` a `Slice` of each array."""
    return lax.map(
        lambda at: function(*(Slice(whole, at) for whole in wholes)), jnp.arange(len(wholes[0]))
    )


def sum_slices(function: Callable[..., jax.Array], *wholes: jax.Array) -> jax.Array:
    """The sum of what `map_slices` would stack."""

    def term(at: Any) -> jax.Array:
        return function(*(Slice(whole, at) for whole in wholes))

    if len(wholes[0]) == 1:
        return term(0)
    zeros = jnp.zeros_like(jax.eval_shape(term, 0))
    return lax.fori_loop(0, len(wholes[0]), lambda at, total: total + term(at), zeros)


def unfused(operation: Callable[..., Any], *operands: jax.Array | Slice) -> Any:
    """Runs `operation` in a branch that is always taken, though XLA cannot tell.

    That keeps it out of the CPU loops around it, where it would be recomputed or defeat
    vectorisation, at up to ten times the cost.
    """

    def run() -> Any:
        return operation(
            *(
                lax.dynamic_index_in_dim(*each, keepdims=False, allow_negative_indices=False)
                if isinstance(each, Slice)
                else each
                for each in operands
            )
        )

    def never() -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(run))

    return lax.cond(lax.optimization_barrier(jnp.bool_(True)), run, never)
