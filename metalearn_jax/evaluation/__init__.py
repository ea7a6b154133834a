"""Accuracy with its interval, the leakage audit, and labelling new inputs."""

from metalearn_jax.evaluation.accuracy import Score, evaluate
from metalearn_jax.evaluation.labelling import labeller
from metalearn_jax.evaluation.leakage import Leakage, assert_no_leakage, audit

__all__ = ["Leakage", "Score", "assert_no_leakage", "audit", "evaluate", "labeller"]
