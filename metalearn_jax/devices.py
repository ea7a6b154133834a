"""Many devices and many hosts. Each device holds the whole state and a share of the tasks."""

import contextlib
import contextvars
import os
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from metalearn_jax.errors import InputError

AXIS = "tasks"
_DETERMINISTIC = "--xla_gpu_exclude_nondeterministic_ops=true --xla_gpu_autotune_level=0"
_IMAGE_MESH = contextvars.ContextVar[Mesh | None]("image_mesh", default=None)


def default_mesh() -> Mesh | None:
    """All the devices of all the processes along one axis; None if there is only one."""
    return Mesh(np.array(jax.devices()), (AXIS,)) if jax.device_count() > 1 else None


def local_mesh() -> Mesh | None:
    """Likewise, for the devices of this process."""
    return Mesh(np.array(jax.local_devices()), (AXIS,)) if jax.local_device_count() > 1 else None


def core_count() -> int:
    """Of the cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores_per_device() -> int:
    return max(core_count() // jax.local_device_count(), 1)


def use_every_core(tasks_per_batch: int | None = None) -> None:
    """Makes a CPU device of each core, which is faster than sharing each operation among them.

    Call it before JAX computes anything. It makes no more devices than a batch keeps busy, and does
    nothing if their number is set already.
    """
    is_forced = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not is_forced:
        tasks = max(tasks_per_batch or core_count(), 1)
        turns = -(-tasks // core_count())
        jax.config.update("jax_num_cpu_devices", -(-tasks // turns))


def use_deterministic_kernels() -> None:
    """Makes GPU results repeatable, at some cost in speed. Call it before JAX computes anything."""
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {_DETERMINISTIC}"


def replicate(tree: Any) -> Any:
    """Puts arrays that every process has on every device. One CPU device maps them in place."""
    mesh = default_mesh()
    if mesh is None:
        return jax.device_put(tree)

    def place(leaf: Any) -> jax.Array:
        array, everywhere = np.asarray(leaf), NamedSharding(mesh, PartitionSpec())
        return jax.make_array_from_callback(array.shape, everywhere, array.__getitem__)

    return jax.tree.map(place, tree)


def replicated_io() -> dict[str, Any]:
    """The options of `jit` under which every process passes and gets whole arrays."""
    mesh = default_mesh()
    everywhere = mesh and NamedSharding(mesh, PartitionSpec())
    return {"in_shardings": everywhere, "out_shardings": everywhere} if mesh else {}


def to_host(tree: Any) -> Any:
    """A copy, which outlives the call that consumes the original."""
    return jax.tree.map(np.array, tree)


def over_devices(function: Callable[[Any, Any], Any], mesh: Mesh | None) -> Callable[..., Any]:
    """Runs `function(shared, items)` on each device's share of the items, and joins the results.

    It returns a pair: what the function made the same everywhere, and one result for each item.
    jaxlib 0.11.2 crashes if an empty array enters a `shard_map`. Empty arguments, such as no
    reference pairs, pass as stand-ins; `function` must not close over an empty constant.
    """
    if mesh is None:
        return function
    layout = (PartitionSpec(), PartitionSpec(mesh.axis_names))

    def stand_in(whole: Any) -> Any:
        shape = [size or mesh.size for size in np.shape(whole)]
        return whole if np.size(whole) else jnp.zeros_like(whole, shape=shape)

    def emptied(whole: Any, own: Any) -> Any:
        return own if np.size(whole) else own[tuple(map(slice, whole.shape))]

    def spread(*operands: Any) -> Any:
        # Unchecked, because the check would also sum the inner loop's gradients across devices.
        return jax.shard_map(
            lambda *own: function(*jax.tree.map(emptied, operands, own)),
            mesh=mesh,
            in_specs=layout,
            out_specs=layout,
            check_vma=False,
        )(*jax.tree.map(stand_in, operands))

    return spread


@contextlib.contextmanager
def sharing_images(mesh: Mesh | None) -> Iterator[None]:
    """Tells `on_own_images` that each batch traced here is spread over `mesh`."""
    token = _IMAGE_MESH.set(mesh)
    try:
        yield
    finally:
        _IMAGE_MESH.reset(token)


def on_own_images(function: Callable[[jax.Array, Any], Any], images: jax.Array, shared: Any) -> Any:
    """`function(images, shared)`, whose results have the images, or groups of them, on axis 0.

    XLA cannot share out a loop over slices of a batch, so each device is given a loop of its own.
    """
    mesh = _IMAGE_MESH.get()
    if mesh is None or len(images) % mesh.size or jax.sharding.get_abstract_mesh().manual_axes:
        return function(images, shared)
    spread = over_devices(lambda shared, own: ((), function(own, shared)), mesh)
    return spread(shared, images)[1]


def is_leader() -> bool:
    """Whether this is the process that writes files and prints."""
    return jax.process_index() == 0


def from_leader(function: Callable[[], Any]) -> Any:
    """Calls `function` in the first process alone, and gives all of them its result or its error.

    So only the first process needs the work directory. Results are dictionaries and arrays.
    """
    if jax.process_count() == 1:
        return function()
    message = b""
    if is_leader():
        try:
            message = serialization.msgpack_serialize({"result": function()})
        except (InputError, OSError) as error:
            message = serialization.msgpack_serialize({"error": str(error)})
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(message))))
    shared = multihost_utils.broadcast_one_to_all(np.frombuffer(message.ljust(size), np.uint8))
    content = serialization.msgpack_restore(np.asarray(shared, np.uint8).tobytes())
    if "error" in content:
        raise InputError(content["error"])
    return content["result"]


def require_agreement(description: str) -> None:
    """Stops every process unless they all describe their work alike."""
    if largest_of_all(float(from_leader(lambda: description) != description)):
        raise InputError("The processes differ in their flags or their data; give all the same.")


def largest_of_all(value: float) -> float:
    """The maximum over the processes, so that they all take the same decision."""
    if jax.process_count() == 1:
        return value
    return float(multihost_utils.process_allgather(np.float32(value)).max())
