"""Accuracy with its intervals, diagnosis, the leakage audit, and labelling new inputs."""

from metalearn_jax.evaluation.accuracy import Score, evaluate
from metalearn_jax.evaluation.diagnosis import Diagnosis, diagnose
from metalearn_jax.evaluation.intervals import Estimate, estimate, paired_difference
from metalearn_jax.evaluation.labelling import labeller
from metalearn_jax.evaluation.leakage import Leakage, assert_no_leakage, audit

__all__ = [
    "Diagnosis",
    "Estimate",
    "Leakage",
    "Score",
    "assert_no_leakage",
    "audit",
    "diagnose",
    "estimate",
    "evaluate",
    "labeller",
    "paired_difference",
]
