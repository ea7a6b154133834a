"""Few-shot learning in JAX: any learner, under any curriculum, on any data."""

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
from metalearn_jax.errors import DivergedError, InputError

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
