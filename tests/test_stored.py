"""Work directories of each released format must keep opening, and keep their meaning."""

from pathlib import Path

import jax
import numpy as np
from samples import random_task

from metalearn_jax import experiment, learners

STORED = Path(__file__).parent / "stored"


def test_a_version_1_model_gives_the_logits_it_gave_when_it_was_saved():
    model = experiment.load_model(STORED / "version_1")
    task = random_task(ways=5, shots=1, queries=1, size=16)
    logits = jax.jit(learners.solve, static_argnums=0)(model.learner, model.state, task).logits
    np.testing.assert_allclose(logits, np.loadtxt(STORED / "version_1/logits.txt"), atol=1e-3)
