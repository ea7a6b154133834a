import functools

import jax
import numpy as np
import optax
import pytest
from samples import KEY, Pixels, Tiny, random_state, random_task, stack
from scipy.special import log_softmax

from metalearn_jax import InputError, data, learners, training

WIDTH = 2 * 2 * 3


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def embedded(images):
    return unit(np.asarray(images, np.float64).reshape(*images.shape[:-3], -1))


def small_dtn(network=None, **options):
    defaults = {"generated_features": 5, "feature_width": WIDTH}
    return learners.dtn(network or Pixels(), **defaults | options)


@pytest.mark.parametrize(
    ("options", "is_training"),
    [
        ({}, False),
        ({"normalise_generated": False}, False),
        ({"dropout_on_sum": True, "generator_dropout": 0.0}, True),
    ],
)
def test_logits_follow_equations_1_to_4(options, is_training):
    learner, task = small_dtn(**options), random_task(size=2, pairs=5)
    state = random_state(learner, task)
    weights = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), state.params["generator"])

    def phi(features, kernel, bias):
        linear = features @ kernel + bias
        return np.maximum(linear, 0.2 * linear)

    phi1 = functools.partial(phi, **weights["phi1"])
    phi2 = functools.partial(phi, **weights["phi2"], bias=weights["bias"])
    proxies = []
    for shots in embedded(task.support.images).reshape(3, 2, WIDTH):
        generated = [
            phi2(phi1(shot) + phi1(first) - phi1(second))
            for shot in shots
            for first, second in embedded(task.support.references)
        ]
        if options.get("normalise_generated", True):
            generated = unit(np.array(generated))
        proxies.append(unit(np.mean([*shots, *generated], 0)))
    expected = state.params["temperature"] * embedded(task.query.images) @ np.array(proxies).T
    logits = learners.solve(learner, state, task, KEY, is_training).logits
    np.testing.assert_allclose(logits, expected, atol=1e-4)


@pytest.mark.parametrize("options", [{"generator": "none"}, {"generated_features": 0}])
def test_without_a_generator_it_is_a_cosine_classifier(options):
    learner, task = small_dtn(**options), random_task(size=2)
    proxies = unit(embedded(task.support.images).reshape(3, 2, WIDTH).mean(1))
    logits = learners.solve(learner, learner.init(KEY, task.support), task).logits
    np.testing.assert_allclose(logits, 10 * embedded(task.query.images) @ proxies.T, atol=1e-4)


def test_the_auxiliary_loss_is_equation_5():
    learner, task, optimizer = small_dtn(), random_task(size=2), optax.sgd(0.1)
    state = random_state(learner, task, training_classes=3)
    head = state.params["auxiliary"]
    logits = head["temperature"] * embedded(task.query.images) @ unit(head["rows"]).T
    expected = -log_softmax(logits, 1)[np.arange(12), task.query.labels].mean()
    start = training.start_training(state, optimizer)
    _, (loss, _) = training.auxiliary_step(learner, optimizer, start, task.query, KEY)
    assert loss == pytest.approx(expected, rel=1e-4)


def test_the_gaussian_generator_needs_no_references_and_follows_its_key():
    learner, task = small_dtn(generator="gaussian"), random_task(size=2)
    state = random_state(learner, task)
    one, again, other = (
        learner.adapt(state, task.support, jax.random.key(seed)).generated for seed in (0, 0, 1)
    )
    assert (learner.reference_pairs, one.shape) == (0, (6, 5, WIDTH))
    assert np.array_equal(one, again)
    assert not np.allclose(one, other)


def test_the_delta_encoder_learns_to_reconstruct_and_leaves_the_features_alone():
    learner, optimizer = small_dtn(Tiny(), generator="delta_encoder"), optax.adam(3e-3)
    task = random_task(pairs=5)
    state = training.start_training(jax.jit(learner.init)(KEY, task.support), optimizer)
    before = state.learner.params
    step = jax.jit(functools.partial(training.meta_step, learner, optimizer))
    error = jax.jit(lambda state: learners.solve(learner, state, task, KEY, True).extra_loss)
    first = error(state.learner)
    for seed in range(300):
        state, _ = step(state, stack([task]), jax.random.key(seed))
    assert error(state.learner) < first / 2
    for branch in ("backbone", "projection"):
        assert jax.tree.all(
            jax.tree.map(np.array_equal, before[branch], state.learner.params[branch])
        )


def test_the_bank_holds_pairs_from_training_classes_and_is_all_that_labelling_needs(tmp_path):
    images = data.load_dataset("glyphs", image_size=4)
    learner = small_dtn(feature_width=48)
    plan = training.Plan(tasks=4, epochs="M", val_episodes=2)
    training.train(learner, images, plan, workdir=tmp_path, progress=False)
    state = training.load_state(tmp_path / "best.msgpack")

    known = embedded(data.to_inputs(images.train.images))
    similarity = state.memory["references"] @ known.T
    np.testing.assert_allclose(similarity.max(-1), 1, atol=1e-5)
    rows = similarity.argmax(-1)
    classes = np.searchsorted(images.train.starts, rows, side="right")
    assert rows.shape == (20, 2)
    assert (classes[:, 0] == classes[:, 1]).all()
    assert (rows[:, 0] != rows[:, 1]).all()

    task = random_task(size=4)
    assert learners.solve(learner, state, task).logits.shape == (12, 3)
    with pytest.raises(InputError, match="remember"):
        learner.adapt(state._replace(memory={}), task.support)
