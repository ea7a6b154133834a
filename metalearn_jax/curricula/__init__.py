"""Which task is drawn, how much it weighs, and which kind of epoch comes next."""

from metalearn_jax.curricula.curriculum import (
    Curriculum,
    Weighting,
    co_tham,
    hard_tasks,
    replay,
    se_tham,
    task_weights,
)
from metalearn_jax.curricula.epochs import (
    Epoch,
    at_epochs,
    meta_only_epochs,
    oat_epochs,
    two_stage_epochs,
    written_epochs,
)
from metalearn_jax.curricula.pacing import easy_to_hard, hard_to_easy, phases, smooth
from metalearn_jax.curricula.samplers import easy_classes, hard_classes

__all__ = [
    "Curriculum",
    "Epoch",
    "Weighting",
    "at_epochs",
    "co_tham",
    "easy_classes",
    "easy_to_hard",
    "hard_classes",
    "hard_tasks",
    "hard_to_easy",
    "meta_only_epochs",
    "oat_epochs",
    "phases",
    "replay",
    "se_tham",
    "smooth",
    "task_weights",
    "two_stage_epochs",
    "written_epochs",
]
