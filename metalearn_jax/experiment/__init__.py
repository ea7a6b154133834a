"""Whole experiments from plain settings: the functions behind the `metalearn` command."""

from metalearn_jax.experiment.commands import evaluate_experiment, plot_generated, run_experiment
from metalearn_jax.experiment.comparison import Comparison, compare
from metalearn_jax.experiment.defaults import with_defaults
from metalearn_jax.experiment.exporting import ExportedModel, export_model
from metalearn_jax.experiment.prediction import Answer, Classifier, fit_classifier, predict
from metalearn_jax.experiment.report import write_report
from metalearn_jax.experiment.settings import Settings
from metalearn_jax.experiment.tables import format_comparison
from metalearn_jax.experiment.workdir import TrainedModel, load_model

__all__ = [
    "Answer",
    "Classifier",
    "Comparison",
    "ExportedModel",
    "Settings",
    "TrainedModel",
    "compare",
    "evaluate_experiment",
    "export_model",
    "fit_classifier",
    "format_comparison",
    "load_model",
    "plot_generated",
    "predict",
    "run_experiment",
    "with_defaults",
    "write_report",
]
