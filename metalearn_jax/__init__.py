"""Few-shot learning in JAX: any learner, under any curriculum, on any data."""

import importlib
import typing

from metalearn_jax.errors import DivergedError, InputError

if typing.TYPE_CHECKING:
    from metalearn_jax import (
        curricula,
        data,
        devices,
        evaluation,
        experiment,
        hardness,
        learners,
        networks,
        training,
    )
    from metalearn_jax.compilation import tuned_jit

__all__ = [
    "DivergedError",
    "InputError",
    "curricula",
    "data",
    "devices",
    "evaluation",
    "experiment",
    "hardness",
    "learners",
    "networks",
    "training",
    "tuned_jit",
]


def __getattr__(name: str) -> typing.Any:
    """Imports each part at its first use, so that the command can restart before JAX loads."""
    if name == "tuned_jit":
        return importlib.import_module("metalearn_jax.compilation").tuned_jit
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")


def __dir__() -> list[str]:
    return __all__
