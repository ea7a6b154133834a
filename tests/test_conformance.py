"""What every learner must do."""

import dataclasses
import functools

import chex
import jax
import numpy as np
import optax
import pytest
from samples import KEY, LEARNERS, Tiny, random_state, random_task, stack

from metalearn_jax import curricula, data, evaluation, hardness, learners, training

SHAPE = data.TaskShape(ways=4, shots=3, queries=4)


@pytest.fixture(scope="module", params=LEARNERS)
def trained(request, glyphs):
    """A learner, its state after training on glyphs, and how often training traced `predict`."""
    learner = LEARNERS[request.param](Tiny(channels=16, blocks=2))
    traces = []

    def predict(adapted, images, key=None, training=False):
        traces.append(training)
        return learner.predict(adapted, images, key, training)

    epochs = "AMM" if request.param in ("mtl", "dtn") else "MM"
    plan = training.Plan(SHAPE, 500, 2, epochs, auxiliary_ratio=0.4, val_episodes=10)
    result = training.train(
        learner._replace(predict=predict),
        glyphs,
        plan,
        optax.adam(3e-3),
        curricula.co_tham(hardness.separation, curricula.smooth),
        progress=False,
    )
    return learner, result.state, traces


def glyph_task(glyphs, index=0):
    return data.load_task(glyphs.test.images, data.Episodes(glyphs.test, SHAPE).draw(index))


def test_it_learns_to_classify_unseen_glyphs(trained, glyphs):
    learner, state, _ = trained
    assert evaluation.evaluate(learner, state, glyphs.test, SHAPE, episodes=50).accuracy > 0.65


def test_it_compiles_once_for_training_and_once_for_validation(trained):
    assert sorted(trained[2]) == [False, True]


@pytest.mark.usefixtures("unoptimised")
def test_jit_and_vmap_agree_with_the_plain_call(trained, glyphs):
    learner, state, _ = trained
    solve = functools.partial(learners.solve, learner, state)
    tasks = [glyph_task(glyphs, index) for index in range(2)]
    plain = np.stack([solve(task).logits for task in tasks])
    close = functools.partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-3)
    close(jax.jit(solve)(tasks[0]).logits, plain[0])
    close(jax.jit(jax.vmap(solve))(stack(tasks)).logits, plain)


def test_queries_are_independent_and_evaluation_changes_nothing(trained, glyphs):
    learner, state, _ = trained
    evaluation.assert_no_leakage(learner, state, glyph_task(glyphs))


def test_uneven_shots_in_any_order_label_a_single_image(trained, glyphs):
    learner, state, _ = trained

    @jax.jit
    def labels(task, rows):
        support = data.Examples(task.support.images[rows], task.support.labels[rows], SHAPE.ways)
        adapted = learner.adapt(state, support)
        one_by_one = jax.lax.map(lambda x: learner.predict(adapted, x[None]), task.query.images)
        return one_by_one.logits[:, 0].argmax(-1) == task.query.labels

    rows = np.array([9, 0, 4, 1, 6, 2, 10, 3])  # 3, 2, 1 and 2 shots
    correct = np.array([labels(glyph_task(glyphs, index), rows) for index in range(30)])
    assert correct.mean() > 0.55
    assert correct.reshape(30, SHAPE.ways, -1).mean((0, 2)).min() > 0.35


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("name", LEARNERS)
@pytest.mark.parametrize("mode", ["support", "running", "frozen", "transductive"])
def test_only_transductive_batch_norm_couples_the_queries(name, mode):
    learner = LEARNERS[name](Tiny(), batch_norm=mode)
    task = random_task(pairs=learner.reference_pairs)
    state = random_state(learner, task)

    @jax.jit
    def first_logits(scale):
        query = dataclasses.replace(task.query, images=task.query.images.at[1:].multiply(scale))
        return learners.solve(learner, state, task._replace(query=query)).logits[0]

    assert np.array_equal(first_logits(1.0), first_logits(3.0)) == (mode != "transductive")


@pytest.mark.usefixtures("unoptimised")
@pytest.mark.parametrize("name", LEARNERS)
def test_a_branch_that_is_idle_in_an_epoch_is_untouched_by_decay_and_momentum(name):
    learner = LEARNERS[name](Tiny())
    task = random_task(pairs=learner.reference_pairs)
    optimizer = optax.chain(optax.add_decayed_weights(0.1), optax.sgd(0.01, momentum=0.9))
    start = training.start_training(random_state(learner, task, training_classes=3), optimizer)

    @jax.jit
    def both_kinds(state):
        middle, _ = training.meta_step(learner, optimizer, state, stack([task]), KEY)
        return middle, training.auxiliary_step(learner, optimizer, middle, task.query, KEY)[0]

    def changed(before, after):
        moved = jax.tree.map(lambda a, b: bool((a != b).any()), before.learner, after.learner)
        return {branch for branch, tree in moved.params.items() if any(jax.tree.leaves(tree))}

    middle, end = both_kinds(start)
    idle_in_meta = {"auxiliary", "backbone"} if name == "mtl" else {"auxiliary"}
    assert changed(start, middle) == set(start.learner.params) - idle_in_meta
    assert changed(middle, end) - {"projection"} == {"auxiliary", "backbone"}
    chex.assert_tree_all_finite(end)
