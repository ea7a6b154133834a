"""How the library compiles and batches work on each kind of device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from metalearn_jax import devices

_CPU_OPTIONS: dict[str, Any] = {
    # XLA's YNNPACK fusions run a kernel's gradient at about half the speed of its Eigen kernels.
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_cpu_prefer_vector_width": 512,
}
# When each core is a device, none is free to take a part of another's work.
_ONE_THREAD = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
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
    function: Callable[[Any, jax.Array], Any], most: int = _LARGEST_BATCH
) -> Callable[[Any, np.ndarray], np.ndarray]:
    """Compiles `function(shared, rows)` once, for any number of rows, on this process's devices."""
    mesh = devices.local_mesh()
    spread = devices.over_devices(lambda shared, rows: ((), function(shared, rows)), mesh)
    jitted = tuned_jit(spread)

    def run(shared: Any, rows: np.ndarray) -> np.ndarray:
        values = _CPU_BATCH_VALUES if jax.default_backend() == "cpu" else _ACCELERATOR_BATCH_VALUES
        share = min(2 ** max(values // rows[0].size, 2).bit_length() // 2, most, _LARGEST_BATCH)
        size = share * jax.local_device_count()
        shared = jax.device_put(shared, mesh and NamedSharding(mesh, PartitionSpec()))
        batches = (
            rows.take(range(at, at + size), 0, mode="clip") for at in range(0, len(rows), size)
        )
        return np.concatenate([jitted(shared, batch)[1] for batch in batches])[: len(rows)]

    return run


@functools.cache
def _compiler_options() -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    options = _CPU_OPTIONS | (_ONE_THREAD if devices.cores_per_device() == 1 else {})
    try:
        jax.jit(lambda: 0).lower().compile(options)
    except jax.errors.JaxRuntimeError:  # A release may drop such an option.
        return {}
    return options
