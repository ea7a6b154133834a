"""How the library compiles and batches work on each kind of device."""

import functools
from collections.abc import Callable
from typing import Any

import jax

# XLA's YNNPACK fusions run these convolutions at about half the speed of its Eigen kernels.
_CPU_OPTIONS: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
_ACCELERATOR_CHUNK = 32


def tuned_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with the compiler options that suit the default device; for outermost calls."""
    return jax.jit(function, compiler_options=_compiler_options(), **options)


def default_chunk_size(tasks: int) -> int:
    """How many of `tasks` to vmap at once: one on CPU, where that keeps the work in cache."""
    limit = 1 if jax.default_backend() == "cpu" else _ACCELERATOR_CHUNK
    return max(size for size in range(1, limit + 1) if tasks % size == 0)


@functools.cache
def _compiler_options() -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    try:
        jax.jit(lambda: 0).lower().compile(_CPU_OPTIONS)
    except jax.errors.JaxRuntimeError:  # The option is experimental, so a release may drop it.
        return {}
    return _CPU_OPTIONS
