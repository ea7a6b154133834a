"""Whole experiments from plain settings: the functions behind the `metalearn` command."""

from metalearn_jax.experiment.commands import evaluate_experiment, plot_generated, run_experiment
from metalearn_jax.experiment.prediction import Answer, Classifier, fit_classifier, predict
from metalearn_jax.experiment.settings import Settings
from metalearn_jax.experiment.workdir import TrainedModel, load_model

__all__ = [
    "Answer",
    "Classifier",
    "Settings",
    "TrainedModel",
    "evaluate_experiment",
    "fit_classifier",
    "load_model",
    "plot_generated",
    "predict",
    "run_experiment",
]
