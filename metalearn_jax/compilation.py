"""How the library compiles and batches work on each kind of device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

# XLA's YNNPACK fusions run these convolutions at about half the speed of its Eigen kernels.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
_ACCELERATOR_CHUNK = 32
# Input values in one forward call: on CPU few enough for the activations to stay in cache.
_CPU_BATCH_VALUES = 2**18
_ACCELERATOR_BATCH_VALUES = 2**23
_LARGEST_BATCH = 256


def tuned_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with the compiler options that suit the default device; for outermost calls."""
    return jax.jit(function, compiler_options=_compiler_options(), **options)


def default_chunk_size(tasks: int) -> int:
    """How many of `tasks` to vmap at once: one on CPU, where that keeps the work in cache."""
    limit = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK
    return max(size for size in range(1, limit + 1) if tasks % size == 0)


def in_batches(
    function: Callable[[np.ndarray], jax.Array], rows: np.ndarray, most: int = _LARGEST_BATCH
) -> np.ndarray:
    """Maps a jitted function over rows in batches of one size, so that it compiles once."""
    values = _CPU_BATCH_VALUES if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_VALUES
    size = min(2 ** max(values // rows[0].size, 2).bit_length() // 2, most, _LARGEST_BATCH)
    starts = range(0, len(rows), size)
    results = [function(rows.take(range(at, at + size), 0, mode="clip")) for at in starts]
    return np.concatenate(results)[: len(rows)]


@functools.cache
def _compiler_options() -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    try:
        jax.jit(lambda: 0).lower().compile(_CPU_OPTIONS)
    except jax.errors.JaxRuntimeError:  # The option is experimental, so a release may drop it.
        return {}
    return _CPU_OPTIONS
