"""Few-shot methods, each a NamedTuple of pure functions written for one task."""

from metalearn_jax.learners.contract import Learner, LearnerState, Prediction, solve
from metalearn_jax.learners.dtn import DTN, dtn
from metalearn_jax.learners.generators import DeltaEncoder, DiversityTransfer
from metalearn_jax.learners.inner_loop import descend
from metalearn_jax.learners.maml import everything, head_only, kernels_and_head, maml
from metalearn_jax.learners.meta_sgd import meta_sgd
from metalearn_jax.learners.metric import MetricModel, metric_learner
from metalearn_jax.learners.mtl import mtl
from metalearn_jax.learners.protonet import protonet
from metalearn_jax.learners.relation_net import relation_net

__all__ = [
    "DTN",
    "DeltaEncoder",
    "DiversityTransfer",
    "Learner",
    "LearnerState",
    "MetricModel",
    "Prediction",
    "descend",
    "dtn",
    "everything",
    "head_only",
    "kernels_and_head",
    "maml",
    "meta_sgd",
    "metric_learner",
    "mtl",
    "protonet",
    "relation_net",
    "solve",
]
