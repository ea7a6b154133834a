"""Accuracy with its interval, and the leakage audit."""

from metalearn_jax.evaluation.accuracy import Score, evaluate
from metalearn_jax.evaluation.leakage import Leakage, assert_no_leakage, audit

__all__ = ["Leakage", "Score", "assert_no_leakage", "audit", "evaluate"]
