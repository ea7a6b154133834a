"""The meta-step, the training loop and checkpoints."""

from metalearn_jax.training.checkpoints import load_state
from metalearn_jax.training.loop import train
from metalearn_jax.training.plan import Plan
from metalearn_jax.training.run import Trained
from metalearn_jax.training.steps import (
    TrainState,
    auxiliary_step,
    meta_gradient,
    meta_step,
    start_training,
)

__all__ = [
    "Plan",
    "TrainState",
    "Trained",
    "auxiliary_step",
    "load_state",
    "meta_gradient",
    "meta_step",
    "start_training",
    "train",
]
