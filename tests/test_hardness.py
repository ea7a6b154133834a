import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import cdist, directed_hausdorff

from metalearn_jax import InputError, curricula, hardness


def reference_hsic(a, b):
    centring = np.eye(len(a)) - 1 / len(a)
    return np.trace(a @ a.T @ centring @ b @ b.T @ centring)


def centred_hsic(a, b):
    # Centring first changes nothing in Eq. 5, and keeps float64 exact enough far from the origin.
    return reference_hsic(a - a.mean(0), b - b.mean(0))


def reference_separation(a, b):
    return (a.var(0).sum() + b.var(0).sum()) / np.square(a.mean(0) - b.mean(0)).sum()


PAIR_SCORES = {
    hardness.pairwise: lambda a, b: 1 / np.sqrt(np.square(cdist(a, b)).mean()),
    hardness.hausdorff: lambda a, b: 1 / max(directed_hausdorff(*p)[0] for p in [(a, b), (b, a)]),
    hardness.hsic: centred_hsic,
    hardness.separation: reference_separation,
}
SCORES = [*PAIR_SCORES, hardness.mean_hsic]


def features(seed, shape=(5, 15, 64)):
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(shape[0], 1, shape[2]))
    return (centres + rng.normal(size=shape) * rng.uniform(0.5, 2, (shape[0], 1, 1))).astype("f4")


@pytest.mark.parametrize("score", PAIR_SCORES)
@pytest.mark.parametrize("shape", [(5, 15, 800), (2, 2, 3)])
def test_scores_match_float64_near_and_far_from_the_origin(score, shape):
    for seed, offset in itertools.product(range(3), (0, 1e3, 1e5)):
        sample = features(seed, shape) + np.float32(offset)
        pairs = itertools.combinations(sample.astype(np.float64), 2)
        expected = max(itertools.starmap(PAIR_SCORES[score], pairs))
        np.testing.assert_allclose(score(sample), expected, rtol=1e-4)


def test_hsic_is_equation_5_as_written():
    a, b = features(0, (2, 6, 4)).astype(np.float64)
    np.testing.assert_allclose(hardness.hsic(np.stack([a, b])), reference_hsic(a, b), rtol=1e-4)


def test_mean_hsic_is_the_mean_over_all_orderings():
    a, b = features(0, (2, 5, 3)).astype(np.float64)
    expected = np.mean([reference_hsic(a, np.array(rows)) for rows in itertools.permutations(b)])
    np.testing.assert_allclose(hardness.mean_hsic(np.stack([a, b])), expected, rtol=1e-4)


@pytest.mark.parametrize("score", SCORES)
def test_scores_ignore_class_order_and_rotation(score):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        rotation = np.linalg.qr(rng.normal(size=(64, 64)))[0]
        changed = (rng.permutation(features(seed)) @ rotation).astype("f4")
        np.testing.assert_allclose(score(changed), score(features(seed)), rtol=1e-4)


def test_separation_sees_what_hsic_cannot():
    near = features(0, (2, 15, 8))
    far = near + np.array([0, 100], "f4")[:, None, None]
    np.testing.assert_allclose(hardness.hsic(far), hardness.hsic(near), rtol=1e-3)
    assert hardness.separation(far) < hardness.separation(near) / 100


@pytest.mark.parametrize("score", SCORES)
def test_weights_and_their_gradients_stay_finite_at_zero_distance(score):
    @jax.jit
    @jax.value_and_grad
    def first_weight(batch, emphasis):
        return curricula.task_weights(jax.vmap(score)(batch), emphasis)[0]

    collapsed, ordinary = jnp.ones((3, 4, 5)), features(0, (3, 4, 5))
    twins = ordinary[[0, 0, 1]]
    for emphasis in (-1.0, 1.0):
        for batch in ([collapsed, ordinary], [twins, ordinary], [collapsed, collapsed]):
            weight, gradient = first_weight(jnp.stack(batch), emphasis)
            assert 0 <= weight <= 1
            assert np.isfinite(gradient).all()
        assert weight == 0.5


def test_one_query_has_no_spread():
    with pytest.raises(InputError, match="queries is 1"):
        hardness.hsic(features(0, (5, 1, 4)))
