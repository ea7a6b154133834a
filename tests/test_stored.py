"""Work directories of each released format must keep opening, and keep their meaning."""

import shutil
from pathlib import Path

import jax
import numpy as np
import resumable
from samples import random_task

from metalearn_jax import experiment, learners
from metalearn_jax.training import checkpoints

STORED = Path(__file__).parent / "stored"


def test_a_version_1_model_gives_the_logits_it_gave_when_it_was_saved():
    model = experiment.load_model(STORED / "version_1")
    task = random_task(ways=5, shots=1, queries=1, size=16)
    logits = jax.jit(learners.solve, static_argnums=0)(model.learner, model.state, task).logits
    np.testing.assert_allclose(logits, np.loadtxt(STORED / "version_1/logits.txt"), atol=1e-3)


def test_a_version_2_run_that_stopped_within_a_round_continues_as_it_would_have(tmp_path):
    workdir = shutil.copytree(STORED / "version_2_unfinished", tmp_path / "run")
    losses = [record.loss for record in resumable.train("mtl", workdir).history]
    np.testing.assert_allclose(losses, np.loadtxt(workdir / "losses.txt"), atol=1e-4)


def test_an_unfinished_version_1_run_continues_as_it_would_have(tmp_path):
    workdir = shutil.copytree(STORED / "version_1_unfinished", tmp_path / "run")
    before = checkpoints.read_checkpoint(workdir / "last.msgpack")["history"]
    history = resumable.train("mtl", workdir).history
    assert [record._asdict() for record in history[:2]] == list(before.values())
    expected = np.loadtxt(workdir / "losses.txt")
    np.testing.assert_allclose([record.loss for record in history], expected, atol=1e-3)
