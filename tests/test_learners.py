"""What is particular to each learner."""

import functools

import chex
import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from flax.traverse_util import flatten_dict
from samples import (
    KEY,
    Pixels,
    Tiny,
    assert_gradient_matches_differences,
    random_state,
    random_task,
    stack,
)
from scipy.special import expit, softmax

from metalearn_jax import InputError, data, evaluation, learners, networks, training
from metalearn_jax.learners.relation_net import RelationModule

pytestmark = pytest.mark.usefixtures("unoptimised")


def flat(images):
    return np.asarray(images, np.float64).reshape(len(images), -1)


def query_loss(learner, state, task):
    def loss(params):
        prediction = learners.solve(learner, state._replace(params=params), task, KEY, True)
        return learner.loss(prediction.logits, task.query.labels)

    return loss


@pytest.mark.parametrize(("is_training", "steps"), [(True, 2), (False, 7)])
def test_maml_descends_on_the_mean_support_loss(is_training, steps):
    learner = learners.maml(Pixels(), optax.sgd(0.03), inner_steps=2, test_inner_steps=7)
    task = random_task()
    state = random_state(learner, task)
    kernel, bias = (np.asarray(state.params["head"][name], "f8") for name in ("kernel", "bias"))
    support = flat(task.support.images)
    for _ in range(steps):
        errors = (softmax(support @ kernel + bias, 1) - np.eye(3)[task.support.labels]) / 6
        kernel, bias = kernel - 0.03 * support.T @ errors, bias - 0.03 * errors.sum(0)
    logits = learners.solve(learner, state, task, training=is_training).logits
    np.testing.assert_allclose(logits, flat(task.query.images) @ kernel + bias, atol=1e-4)


def test_the_first_order_gradient_is_the_query_gradient_at_the_adapted_parameters():
    options = {"inner_steps": 2, "batch_norm": "transductive"}
    learner, task = learners.maml(Tiny(), first_order=True, **options), random_task()
    state = random_state(learner, task)
    adapted = learner.adapt(state, task.support)
    expected = jax.jit(
        jax.grad(query_loss(learners.maml(Tiny(), **options | {"inner_steps": 0}), state, task))
    )
    found = jax.jit(jax.grad(query_loss(learner, state, task)))(state.params)
    chex.assert_trees_all_close(found, expected(adapted.params), atol=1e-5)


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        (learners.head_only, set()),
        (learners.kernels_and_head, {"kernel"}),
        (learners.everything, {"kernel", "scale", "bias"}),
    ],
)
def test_only_the_chosen_parameters_adapt(selector, expected):
    learner, task = learners.maml(Tiny(), adapts=selector), random_task()
    state = random_state(learner, task, training_classes=4)
    before = flatten_dict(state.params, sep="/")
    after = flatten_dict(jax.jit(learner.adapt)(state, task.support).params, sep="/")
    moved = {path for path in before if not np.array_equal(before[path], after[path])}
    assert moved == {"head/kernel", "head/bias"} | {f"backbone/block0/{name}" for name in expected}


@pytest.mark.parametrize("build", [learners.maml, learners.protonet])
def test_an_empty_batch_is_refused(build):
    learner, task = build(Tiny()), random_task()
    state = random_state(learner, task)
    with pytest.raises(InputError, match="no images"):
        learner.adapt(state, jax.tree.map(lambda each: each[:0], task.support))
    with pytest.raises(InputError, match="no images"):
        learner.predict(learner.adapt(state, task.support), task.query.images[:0])


def test_a_head_cannot_change_its_ways():
    learner = learners.maml(Tiny())
    with pytest.raises(InputError, match="head has 3 classes and the task has 4"):
        learner.adapt(random_state(learner, random_task()), random_task(ways=4).support)


@pytest.mark.parametrize("inner", [optax.adam, optax.rmsprop])
def test_adaptive_inner_optimisers_give_finite_meta_gradients_at_zero_gradients(inner):
    learner, task = learners.maml(Tiny(), inner(0.01), inner_steps=2), random_task()
    state = jax.jit(learner.init)(KEY, task.support)  # A zero head: no backbone gradient at first.
    gradient = jax.jit(jax.grad(query_loss(learner, state, task)))(state.params)
    chex.assert_tree_all_finite(gradient)
    assert optax.tree.norm(gradient) > 0


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize("first_order", [False, True])
def test_meta_sgd_has_a_rate_per_parameter_whose_gradient_matches_differences(first_order):
    learner, task = learners.meta_sgd(Tiny(), first_order=first_order), random_task()
    state = random_state(learner, task)
    rates = state.params["rates"]
    chex.assert_trees_all_equal_shapes(rates, {name: state.params[name] for name in rates})
    assert set(rates) == {"backbone", "head"}

    def loss(rates):
        return query_loss(learner, state, task)(state.params | {"rates": rates})

    assert_gradient_matches_differences(loss, rates, jax.jit(jax.grad(loss))(rates))


def test_trained_maml_scores_chance_before_it_adapts(glyphs):
    shape = data.TaskShape(queries=3)
    plan = training.Plan(shape, tasks=300, epochs="M", val_episodes=50)
    trained = training.train(learners.maml(Tiny(), inner_steps=1), glyphs, plan, progress=False)
    assert trained.history[-1].val_accuracy > 0.4
    unadapted = learners.maml(Tiny(), inner_steps=0)
    score = evaluation.evaluate(unadapted, trained.state, glyphs.train, shape, episodes=1000)
    assert score.accuracy == pytest.approx(0.2, abs=0.02)


def test_mtl_starts_as_the_identity_and_never_changes_its_frozen_backbone():
    learner, task = learners.mtl(Tiny(), inner_steps=3), random_task()
    state = jax.jit(learner.init)(KEY, task.support)
    anil = learners.maml(
        Tiny(), optax.sgd(0.01), inner_steps=3, adapts=learners.head_only, batch_norm="frozen"
    )
    chex.assert_trees_all_equal(*(learners.solve(each, state, task) for each in (learner, anil)))
    assert state.params["scale_shift"]["block0"]["kernel"].shape == (3, 4)

    optimizer = optax.adamw(0.1, weight_decay=0.5)
    step = jax.jit(functools.partial(training.meta_step, learner, optimizer))
    trained = training.start_training(state, optimizer)
    for _ in range(3):
        trained, _ = step(trained, stack([task]), KEY)
    after = trained.learner
    chex.assert_trees_all_equal(after.params["backbone"], state.params["backbone"])
    chex.assert_trees_all_equal(after.statistics, state.statistics)
    for name, value in after.params["scale_shift"]["block0"].items():
        assert not np.allclose(value, state.params["scale_shift"]["block0"][name])


def test_mtl_embeds_the_support_set_once_for_all_inner_steps():
    learner, task = learners.mtl(Tiny(), inner_steps=20), random_task()
    jaxpr = jax.make_jaxpr(learner.adapt)(random_state(learner, task), task.support)
    (loop,) = (equation for equation in jaxpr.eqns if equation.primitive.name == "scan")
    assert str(jaxpr).count("convolve_and_pool") == 1
    assert "convolve" not in str(loop.params["jaxpr"])


def test_protonet_logits_are_negative_squared_distances_to_class_means():
    learner, task = learners.protonet(Pixels()), random_task()
    means = flat(task.support.images).reshape(3, 2, -1).mean(1)
    expected = -np.square(flat(task.query.images)[:, None] - means).sum(-1)
    logits = learners.solve(learner, learner.init(KEY, task.support), task).logits
    np.testing.assert_allclose(logits, expected, rtol=1e-5)


def test_the_relation_module_convolves_each_concatenated_pair():
    rng, module = np.random.default_rng(0), RelationModule(channels=4)
    classes, queries = (rng.normal(size=(count, 5, 5, 2)).astype("f4") for count in (3, 2))
    variables = jax.jit(module.init)(KEY, classes, queries)
    params = jax.tree.map(lambda x: rng.normal(size=x.shape).astype("f4"), variables["params"])
    maps = np.array([np.concatenate([c, q], -1) for q in queries for c in classes])
    for block in (params, params["block"]):
        maps = nn.Conv(4, (3, 3), use_bias=False).apply({"params": block}, maps)
        maps = nn.standardize(maps, (0, 1, 2)) * block["scale"] + block["bias"]
        maps = nn.max_pool(nn.relu(maps), (2, 2), (2, 2))
    hidden = np.maximum(flat(maps) @ params["hidden"]["kernel"] + params["hidden"]["bias"], 0)
    expected = hidden @ params["score"]["kernel"] + params["score"]["bias"]
    found, _ = networks.forward(module, params, {}, classes, queries, measure=True)
    np.testing.assert_allclose(found, expected.reshape(2, 3), rtol=1e-3, atol=1e-3)


def test_relation_net_uses_the_squared_error_of_its_scores():
    logits, labels = np.array([[2.0, -1.0], [0.5, 0.0]]), np.array([0, 1])
    expected = np.square(expit(logits) - np.eye(2)).mean()
    assert learners.relation_net().loss(logits, labels) == pytest.approx(expected, rel=1e-5)


class UsersNetwork(nn.Module):
    """Written as in Flax's tutorials, and with a batch norm that would always use the batch."""

    @nn.compact
    def __call__(self, images, train: bool):
        hidden = nn.BatchNorm(use_running_average=not train)(nn.Conv(4, (3, 3), 2)(images))
        hidden = nn.Dropout(0.3, rng_collection="own")(nn.relu(hidden), deterministic=not train)
        return nn.BatchNorm()(nn.Dense(6)(hidden.reshape(len(hidden), -1)), False)


@pytest.mark.parametrize("make", [learners.maml, learners.protonet, learners.mtl])
def test_a_users_own_module_trains_and_does_not_leak(make):
    learner, task = make(UsersNetwork()), random_task()
    state = random_state(learner, task)
    evaluation.assert_no_leakage(learner, state, task)
    gradient = jax.jit(functools.partial(training.meta_gradient, learner))
    one, other = (gradient(state, stack([task]), jax.random.key(seed)) for seed in (0, 1))
    chex.assert_tree_all_finite(one)
    assert one.tasks.loss != other.tasks.loss  # Dropout is on.


def test_a_users_batch_norm_takes_exactly_the_support_statistics():
    learner, task = learners.protonet(nn.BatchNorm(), batch_norm="support"), random_task()
    support = np.asarray(task.support.images, np.float64)
    expected = (task.query.images - support.mean((0, 1, 2))) / np.sqrt(
        support.var((0, 1, 2)) + 1e-5
    )
    features = learners.solve(learner, learner.init(KEY, task.support), task).features
    np.testing.assert_allclose(features, flat(expected), atol=1e-4)
