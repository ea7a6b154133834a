import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from samples import (
    KEY,
    LEARNERS,
    Tiny,
    assert_gradient_matches_differences,
    random_state,
    random_task,
    random_tasks,
)

from metalearn_jax import InputError, data, hardness, learners, training, tuned_jit
from metalearn_jax.curricula import Weighting

pytestmark = pytest.mark.usefixtures("unoptimised")


def meta_gradient(learner, state, tasks, emphasis=0.0, **options):
    run = functools.partial(training.meta_gradient, learner, **options)
    return jax.jit(run)(state, tasks, KEY, emphasis)


def losses_and_scores(learner, state, tasks, params, score=hardness.hsic):
    """Each task on its own, with none of the meta-step's accumulation."""

    def one(task, key):
        prediction = learners.solve(learner, state._replace(params=params), task, key, True)
        by_class = prediction.features.reshape(task.query.ways, -1, prediction.features.shape[-1])
        return learner.loss(prediction.logits, task.query.labels), score(by_class)

    keys = jax.random.split(KEY, len(tasks.query.labels))
    return jax.lax.map(lambda pair: one(*pair), (tasks, keys))


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", LEARNERS)
def test_meta_gradients_match_finite_differences(name):
    learner = LEARNERS[name](Tiny())
    pairs = learner.reference_pairs
    state, tasks = random_state(learner, random_task()), random_tasks(2, pairs=pairs)
    frozen = {"backbone": state.params["backbone"]} if name == "mtl" else {}
    assert_gradient_matches_differences(
        lambda params: losses_and_scores(learner, state, tasks, params | frozen)[0].mean(),
        state.params,
        meta_gradient(learner, state, tasks).gradient,
    )


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("score", "emphasis", "through_weights"),
    [(hardness.hsic, -1.0, False), (hardness.hsic, 1.0, True), (hardness.hausdorff, -0.5, True)],
)
def test_the_weighted_gradient_is_that_of_equation_7(score, emphasis, through_weights):
    learner = learners.meta_sgd(Tiny())
    state, tasks = random_state(learner, random_task()), random_tasks(4)
    weighting = Weighting(score, through_weights=through_weights)
    result = meta_gradient(learner, state, tasks, emphasis, weighting=weighting, chunk_size=1)

    def objective(params):
        losses, scores = losses_and_scores(learner, state, tasks, params, score)
        weights = (scores if through_weights else result.tasks.hardness) ** emphasis
        return weights @ losses / weights.sum()

    assert_gradient_matches_differences(objective, state.params, result.gradient)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("name", ["maml", "dtn"])
def test_chunked_and_fully_vmapped_steps_agree(name):
    learner = LEARNERS[name](Tiny())
    state = random_state(learner, random_task())
    tasks = random_tasks(4, pairs=learner.reference_pairs)
    # The high power spreads the weights over many orders of magnitude.
    results = [
        meta_gradient(learner, state, tasks, 40.0, weighting=Weighting(hardness.hsic), chunk_size=n)
        for n in (1, 2, 4)
    ]
    chex.assert_trees_all_close(*results, rtol=1e-7, atol=1e-10)


def test_a_users_score_sees_each_class_in_its_row_and_can_take_logits():
    learner, task = learners.protonet(Tiny()), random_task()
    state, order = random_state(learner, task), np.random.default_rng(0).permutation(12)
    shuffled = task._replace(query=jax.tree.map(lambda leaf: leaf[order], task.query))
    weighting = Weighting(lambda logits: -logits[2].sum(), on_logits=True)
    tasks = jax.tree.map(lambda *leaves: jnp.stack(leaves), task, shuffled)
    scores = meta_gradient(learner, state, tasks, weighting=weighting).tasks.hardness
    logits = learners.solve(learner, state, task, KEY, training=True).logits
    np.testing.assert_allclose(scores, [-logits[8:].sum()] * 2, rtol=1e-4)


def test_running_statistics_start_at_the_first_batch_and_then_move_a_tenth():
    learner, optimizer = learners.protonet(Tiny()), optax.sgd(0.0)
    state, tasks = random_state(learner, random_task()), random_tasks(1)
    step = jax.jit(functools.partial(training.meta_step, learner, optimizer))
    measured = learners.solve(learner, state, random_task(), KEY, training=True).statistics
    for updates, rate in ((0, 1.0), (50, 0.1)):
        start = training.start_training(state, optimizer)._replace(updates=jnp.int32(updates))
        expected = optax.incremental_update(measured, state.statistics, rate)
        found = step(start, tasks, KEY)[0].learner.statistics
        chex.assert_trees_all_close(found, expected, atol=1e-5)


def scratch_bytes(function, *arguments):
    return tuned_jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


def test_memory_is_flat_in_the_tasks_per_batch(glyphs):
    learner = learners.meta_sgd(Tiny(16))
    episodes = data.Episodes(glyphs.train, data.TaskShape())
    state = random_state(learner, data.load_task(glyphs.train.images, episodes.draw(0)))

    def gradient(state, pixels, batch):
        options = {"weighting": Weighting(hardness.hsic), "chunk_size": 2}
        load = functools.partial(data.load_task, pixels)
        return training.meta_gradient(learner, state, batch, KEY, 1.0, load=load, **options)

    few, many = (
        scratch_bytes(gradient, state, glyphs.train.images, episodes.batch(range(count)))
        for count in (4, 256)
    )
    assert many < 1.05 * few


def test_evaluation_memory_is_flat_in_the_inner_steps():
    task = random_task(size=16)
    state = random_state(learners.maml(Tiny()), task)
    few, many = (
        scratch_bytes(functools.partial(learners.solve, learner), state, task)
        for learner in (learners.maml(Tiny(), test_inner_steps=steps) for steps in (5, 100))
    )
    assert many < 1.05 * few


def test_rematerialisation_shrinks_training_memory_and_keeps_the_gradient():
    tasks, results = random_tasks(1, size=16), []
    for rematerialise in (False, True):
        learner = learners.maml(
            Tiny(), optax.sgd(0.002), inner_steps=100, rematerialise=rematerialise
        )
        arguments = (random_state(learner, random_task(size=16)), tasks, KEY)
        run = tuned_jit(functools.partial(training.meta_gradient, learner))
        compiled = run.lower(*arguments).compile()
        results.append(
            (compiled.memory_analysis().temp_size_in_bytes, compiled(*arguments).gradient)
        )
    assert results[1][0] < results[0][0] / 3
    chex.assert_trees_all_close(results[0][1], results[1][1], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [(1, {"weighting": Weighting(hardness.hsic)}, "2 or more"), (3, {"chunk_size": 2}, "divisor")],
)
def test_batches_that_cannot_work_are_explained(count, options, message):
    with pytest.raises(InputError, match=message):
        training.meta_gradient(learners.maml(Tiny()), None, random_tasks(count), KEY, **options)
