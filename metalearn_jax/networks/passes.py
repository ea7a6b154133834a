"""Forward passes in which the caller, not the module, decides on batch statistics and dropout.

That holds for Flax's own layers inside a user's module too, so none can leak by accident.
"""

import enum
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax

from metalearn_jax.networks.convolution import convolve, project
from metalearn_jax.networks.foreign import is_foreign, with_tuned_operations

Tree = dict[str, Any]

_PROMOTING = (nn.Conv, nn.Dense, nn.BatchNorm, nn.LayerNorm, nn.GroupNorm)
_CHANNELS_LAST = lax.ConvDimensionNumbers((0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2))


class BatchNorm(enum.StrEnum):
    """Whose statistics normalise a task. At test only `TRANSDUCTIVE` lets queries interact."""

    SUPPORT = "support"
    """The support set's, for supports and queries, in training and at test."""
    RUNNING = "running"
    """The batch's in training, and their running average at test."""
    FROZEN = "frozen"
    """The running average throughout; only auxiliary epochs update it."""
    TRANSDUCTIVE = "transductive"
    """The support set's for supports and the query set's for queries."""

    def measures_support(self, training: bool) -> bool:
        return self is not BatchNorm.FROZEN and (training or self is not BatchNorm.RUNNING)

    def measures_queries(self, training: bool) -> bool:
        return self is BatchNorm.TRANSDUCTIVE or (training and self is BatchNorm.RUNNING)


def forward(
    module: nn.Module,
    params: Tree,
    statistics: Tree,
    *inputs: Any,
    measure: bool,
    dropout_key: jax.Array | None = None,
    method: Callable[..., Any] | str | None = None,
) -> tuple[Any, Tree]:
    """Applies `module`, and returns its output and the batch-norm statistics that it used.

    Args:
        module: any Linen module.
        params: its `params` collection.
        statistics: its `batch_stats` collection.
        *inputs: what the method takes.
        measure: normalise by this batch's statistics instead of the given ones.
        dropout_key: turns dropout on.
        method: as in `module.apply`.
    """

    def apply() -> Any:
        return module.apply(
            {"params": params, "batch_stats": statistics},
            *inputs,
            rngs={} if dropout_key is None else {"dropout": dropout_key},
            mutable=["batch_stats"] if measure else [],
            method=method,
        )

    with nn.intercept_methods(_take_control):
        output, measured = with_tuned_operations(apply) if is_foreign(module) else apply()
    return output, measured.get("batch_stats", statistics)


def initialise(
    module: nn.Module, key: jax.Array, *inputs: Any, method: Callable[..., Any] | None = None
) -> tuple[Tree, Tree]:
    """The `params` and `batch_stats` collections of a new `module`."""
    with nn.intercept_methods(_take_control):
        variables = module.init({"params": key}, *inputs, method=method)
    return dict(variables.get("params", {})), dict(variables.get("batch_stats", {}))


def call_backbone(backbone: nn.Module, images: jax.Array, training: bool) -> jax.Array:
    """Calls a module on images, with the training flag under whichever usual name it takes."""
    flags = dict.fromkeys(("train", "training", "is_training"), training)
    flags["deterministic"] = not training
    accepted = inspect.signature(type(backbone).__call__).parameters
    return backbone(images, **{name: flag for name, flag in flags.items() if name in accepted})


def _take_control(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    layer = context.module
    if context.method_name != "__call__":
        return call(*args, **kwargs)
    is_narrow = args and getattr(args[0], "dtype", None) == jnp.bfloat16
    if is_narrow and isinstance(layer, _PROMOTING) and layer.dtype is None:
        _override(layer, dtype=jnp.bfloat16)
    if isinstance(layer, nn.BatchNorm):
        stored = not layer.is_mutable_collection("batch_stats")
        _override(layer, use_running_average=stored, momentum=0.0, use_fast_variance=False)
        args, kwargs = args[:1], kwargs | {"use_running_average": None}
    elif isinstance(layer, nn.Dropout):
        _override(layer, deterministic=not layer.has_rng("dropout"), rng_collection="dropout")
        args, kwargs = args[:1], kwargs | {"deterministic": None}
    elif isinstance(layer, nn.Conv) and layer.conv_general_dilated is None:
        _override(layer, conv_general_dilated=_tuned_where_possible)
    elif isinstance(layer, nn.Dense) and layer.dot_general is None and layer.precision is None:
        _override(layer, dot_general=lambda features, kernel, *_, **__: project(features, kernel))
    return call(*args, **kwargs)


def _override(layer: nn.Module, **attributes: Any) -> None:
    # Linen binds a fresh copy of each layer for every pass, so the user's module is not changed.
    for name, value in attributes.items():
        object.__setattr__(layer, name, value)


def _tuned_where_possible(
    images: jax.Array, kernel: jax.Array, strides: Sequence[int], padding: Any, **options: Any
) -> jax.Array:
    """Stands in for `lax.conv_general_dilated` in `flax.linen.Conv`."""
    dilations = (*(options.get("lhs_dilation") or ()), *(options.get("rhs_dilation") or ()))
    if (
        options["dimension_numbers"] != _CHANNELS_LAST
        or kernel.shape[1:3] != (kernel.shape[0], images.shape[-1])
        or strides[0] != strides[1]
        or any(dilation != 1 for dilation in dilations)
        or options.get("precision") is not None
    ):
        return lax.conv_general_dilated(images, kernel, strides, padding, **options)
    if isinstance(padding, str):
        padding = lax.padtype_to_pads(images.shape[1:3], kernel.shape[:2], strides, padding)
    shared = max(0, min(min(sides) for sides in padding))
    rest = [(before - shared, after - shared, 0) for before, after in padding]
    padded = lax.pad(images, jnp.zeros((), images.dtype), [(0, 0, 0), *rest, (0, 0, 0)])
    return convolve(padded, kernel, shared, strides[0])
