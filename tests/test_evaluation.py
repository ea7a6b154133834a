import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from samples import KEY, Pixels, Tiny, random_state, random_task
from scipy import stats

from metalearn_jax import data, evaluation, learners


def test_the_score_matches_an_independent_calculation(glyphs):
    shape, learner = data.TaskShape(4, 2, 5), learners.protonet(Pixels())
    score = evaluation.evaluate(
        learner, learners.LearnerState({}, {}, {}), glyphs.test, shape, 30, 7
    )
    pixels = glyphs.test.images.reshape(len(glyphs.test.images), -1).astype(np.float64)
    expected = []
    for episode in map(data.Episodes(glyphs.test, shape, seed=7).draw, range(30)):
        gaps = pixels[episode.query][:, :, None] - pixels[episode.support].mean(1)
        expected.append(np.mean(np.square(gaps).sum(-1).argmin(-1) == np.arange(4)[:, None]))
    np.testing.assert_allclose(score.accuracies, expected)
    low, high = stats.t.interval(0.95, 29, np.mean(expected), stats.sem(expected))
    assert (score.accuracy, score.ci95) == pytest.approx(((low + high) / 2, (high - low) / 2))
    assert score.ci95 > 0


def tampered(change):
    honest = learners.protonet(Pixels())

    def predict(adapted, images, key=None, training=False):
        prediction = honest.predict(adapted, images)
        return prediction._replace(logits=change(prediction.logits, adapted.state))

    return honest._replace(predict=predict)


def test_the_audit_finds_each_kind_of_leak():
    task, calls = random_task(), itertools.count()

    def found(learner):
        state = learner.init(KEY, task.support)._replace(memory={"calls": np.zeros(())})
        return evaluation.audit(learner, state, task).found()

    def count_in_state(logits, state):
        state.memory["calls"] += 1
        return logits

    assert found(tampered(lambda logits, _: logits)) == []
    assert found(tampered(lambda logits, _: logits - logits.mean(0))) == ["other_queries"]
    assert found(tampered(lambda logits, _: logits + jnp.arange(12)[:, None])) == ["query_order"]
    assert "earlier_episodes" in found(tampered(lambda logits, _: logits + next(calls)))
    assert found(tampered(count_in_state)) == ["state_changed"]


def test_transductive_batch_norm_fails_the_audit():
    learner, task = learners.protonet(Tiny(), batch_norm="transductive"), random_task()
    with pytest.raises(AssertionError, match="leaks through other_queries"):
        evaluation.assert_no_leakage(learner, random_state(learner, task), task)
