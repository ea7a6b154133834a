"""Registration of JAX primitives that are defined by ordinary JAX functions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from metalearn_jax.errors import InputError


def define_primitive(
    name: str, plain: Callable[..., Any], cpu: Callable[..., Any] | None = None, results: int = 1
) -> Primitive:
    """Returns a primitive that lowers to `cpu` on CPUs and to `plain` everywhere else.

    Autodiff cannot see inside it, so the caller's derivative rules decide which kernels run.
    """
    primitive = Primitive(name)
    primitive.multiple_results = results > 1

    @functools.lru_cache(4096)
    def result_type(*operands: Any, **settings: Any) -> Any:
        # The derivative rules would omit the sums over devices that this check inserts.
        if any(operand.manual_axis_type.varying for operand in operands):
            raise InputError(
                "These networks cannot follow shard_map's check of varying axes; set "
                "check_vma=False, or pass a mesh to meta_step."
            )
        shapes = [jax.ShapeDtypeStruct(operand.shape, operand.dtype) for operand in operands]
        result = jax.eval_shape(functools.partial(plain, **settings), *shapes)
        return jax.tree.map(lambda each: jax.core.ShapedArray(each.shape, each.dtype), result)

    @functools.cache
    def compiled(**settings: Any) -> Callable[..., jax.Array]:
        return jax.jit(functools.partial(primitive.bind, **settings))

    def run_eagerly(*operands: jax.Array, **settings: Any) -> jax.Array:
        with jax.disable_jit(False):
            return compiled(**settings)(*operands)

    primitive.def_abstract_eval(result_type)
    primitive.def_impl(run_eagerly)
    mlir.register_lowering(primitive, mlir.lower_fun(plain, results > 1))
    if cpu is not None:
        lowering = mlir.lower_fun(cpu, results > 1)
        mlir.register_lowering(primitive, lowering, platform="cpu")
    return primitive


def for_each_task(operation: Callable[..., Any], in_turn: bool = False) -> Callable[..., Any]:
    """Extends an operation on arrays of rank 4 to the leading axes that `vmap` gives them.

    Taking the tasks `in_turn` avoids grouped convolutions, which are slow on CPU.
    """

    def extended(*operands: jax.Array, **settings: Any) -> Any:
        if operands[0].ndim == 4:
            return operation(*operands, **settings)
        of_one = functools.partial(extended, **settings)
        if len(operands[0]) == 1:
            return jax.tree.map(lambda each: each[None], of_one(*(each[0] for each in operands)))
        if in_turn:
            return jax.lax.map(lambda each: of_one(*each), operands)
        return jax.vmap(of_one)(*operands)

    return extended


def batch_axis_first(operands: Sequence[jax.Array], axes: Sequence[int | None]) -> list[jax.Array]:
    """Moves the axis that `vmap` maps to the front, and gives one to operands that lack it."""
    pairs = list(zip(operands, axes, strict=True))
    size = next(operand.shape[axis] for operand, axis in pairs if axis is not None)
    return [batching.bdim_at_front(operand, axis, size) for operand, axis in pairs]


def make_batchable(primitive: Primitive) -> None:
    """Declares that a primitive accepts extra leading axes, the same on all its operands."""

    def batch(operands: Sequence[Any], axes: Sequence[Any], **settings: Any) -> tuple[Any, Any]:
        results = primitive.bind(*batch_axis_first(operands, axes), **settings)
        return results, jax.tree.map(lambda _: 0, results)

    batching.primitive_batchers[primitive] = batch


def make_transposes(
    one: Primitive,
    other: Primitive,
    in_second: Sequence[Callable[..., jax.Array] | None] = (None, None),
) -> None:
    """Declares two primitives linear in their first operand, and each the transpose of the other.

    They share their settings and their other operands, and must accept extra leading axes. If they
    are linear in the second operand too, `in_second` gives each in a form that autodiff can follow.
    """
    _make_linear(one, other, in_second[0])
    _make_linear(other, one, in_second[1])


def _make_linear(
    primitive: Primitive, transposed: Primitive, in_second: Callable[..., jax.Array] | None
) -> None:
    def jvp(primals: Sequence[Any], tangents: Sequence[Any], **settings: Any) -> tuple[Any, Any]:
        tangent = primitive.bind(ad.instantiate_zeros(tangents[0]), *primals[1:], **settings)
        if in_second and not isinstance(tangents[1], ad.Zero):
            moved = in_second(primals[0], tangents[1], *primals[2:])
            tangent = moved if isinstance(tangents[0], ad.Zero) else tangent + moved
        return primitive.bind(*primals, **settings), tangent

    def transpose(cotangent: Any, _: Any, *fixed: Any, **settings: Any) -> list[Any]:
        result = transposed.bind(ad.instantiate_zeros(cotangent), *fixed, **settings)
        return [result, *[None] * len(fixed)]

    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose
    make_batchable(primitive)
