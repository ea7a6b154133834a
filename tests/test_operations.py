"""The tuned operations equal the plain ones under every transformation."""

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from samples import KEY

from metalearn_jax import InputError, networks
from metalearn_jax.networks import convolution, first_layer, slicing, winograd

pytestmark = pytest.mark.usefixtures("float64")


def plain_convolve(images, kernel, padding=1, stride=1):
    layout = ("NHWC", "HWIO", "NHWC")
    pads = [(padding, padding)] * 2
    return lax.conv_general_dilated(images, kernel, (stride,) * 2, pads, dimension_numbers=layout)


def plain_pool(images):
    return nn.max_pool(images, (2, 2), (2, 2))


def first_maximum(images):
    """Pooling by argmax, which has derivatives of every order.

    `jnp.max` is no reference: its gradient tests for equality with the maximum, and that fails
    when XLA recomputes the values with other rounding.
    """
    cropped = images[:, : images.shape[1] // 2 * 2, : images.shape[2] // 2 * 2]
    windows = jnp.stack([cropped[:, i::2, j::2] for i in (0, 1) for j in (0, 1)])
    return jnp.take_along_axis(windows, windows.argmax(0)[None], 0)[0]


def normal(seed, *shape):
    return jnp.asarray(np.random.default_rng(seed).normal(size=shape))


def transformations(operation, *operands):
    """The value, jvp, grad, grad of grad, jvp of grad, and vmaps of value and grad."""
    tangents = tuple(normal(9 + i, *operand.shape) for i, operand in enumerate(operands))

    def gradient(*operands):
        return jax.grad(lambda operands: jnp.sin(operation(*operands)).sum())(operands)

    def gradient_size(operands):
        return sum(jnp.vdot(g, g + t) for g, t in zip(gradient(*operands), tangents, strict=True))

    results = [
        operation(*operands),
        jax.jvp(operation, operands, tangents),
        gradient(*operands),
        jax.grad(gradient_size)(operands),
        jax.jvp(gradient, operands, tangents),
    ]
    for axes in [(1,)] if len(operands) == 1 else [(0, 0), (2, None), (None, 1)]:
        batched = [
            x if axis is None else jnp.stack([x, -2 * x], axis)
            for x, axis in zip(operands, axes, strict=True)
        ]
        results += [jax.vmap(function, axes)(*batched) for function in (operation, gradient)]
    return results


def assert_same_under_transformations(tuned, plain, *operands):
    run = jax.jit(transformations, static_argnums=0)
    chex.assert_trees_all_close(run(tuned, *operands), run(plain, *operands), rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize(
    ("height", "width", "size", "padding", "stride"),
    [
        (6, 6, 3, 1, 1),
        (7, 5, 3, 0, 1),
        (1, 1, 3, 1, 1),
        (5, 4, 1, 1, 1),
        (5, 4, 1, 0, 1),
        (9, 8, 5, 2, 2),
    ],
)
def test_convolution(height, width, size, padding, stride):
    assert_same_under_transformations(
        lambda x, w: networks.convolve(x, w, padding, stride),
        lambda x, w: plain_convolve(x, w, padding, stride),
        normal(0, 2, height, width, 3),
        normal(1, size, size, 3, 5),
    )


@pytest.fixture
def small_cache(monkeypatch):
    """Cuts even these batches into slices."""
    monkeypatch.setattr(slicing, "_CACHED_VALUES", 1)


@pytest.mark.parametrize(("height", "width", "padding"), [(16, 16, 1), (15, 20, 0)])
def test_winograd_convolution(small_cache, height, width, padding):
    images, kernel = normal(0, 4, height, width, 24), normal(1, 3, 3, 24, 25) / 10

    def value_and_gradients(convolve):
        outputs, pull = jax.vjp(lambda x, w: convolve(x, w, padding), images, kernel)
        assert winograd.pays(outputs.shape, 24, 3)
        return outputs, pull(jnp.sin(outputs))

    run = jax.jit(value_and_gradients, static_argnums=0)
    exact = run(plain_convolve)
    chex.assert_trees_all_close(run(networks.convolve), exact, rtol=1e-9, atol=1e-9)
    for dtype, error in (("f4", 2e-6), (jnp.bfloat16, 5e-3)):
        rounded = networks.convolve(images.astype(dtype), kernel.astype(dtype), padding)
        assert rounded.dtype == dtype
        assert np.linalg.norm(rounded.astype("f8") - exact[0]) < error * np.linalg.norm(exact[0])


def test_the_first_layer_lowers_to_the_same_on_accelerators(small_cache):
    images, kernel, cotangent = normal(0, 4, 6, 8, 3), normal(1, 3, 3, 3, 5), normal(2, 4, 2, 3, 5)
    best, winner = first_layer._plain_best(kernel, images)
    chex.assert_trees_all_close(
        (best, winner, best, first_layer._plain_gradient(cotangent, images, winner)),
        (
            *first_layer._cpu_best(kernel, images),
            first_layer._cpu_read(kernel, images, winner),
            first_layer._cpu_gradient(cotangent, images, winner),
        ),
    )


def test_flax_pooling_in_a_users_module_takes_the_tuned_path():
    class Pooled(nn.Module):
        def __call__(self, images):
            return nn.max_pool(plain_pool(images), (3, 3), (1, 1))

    def controlled(images):
        return networks.forward(Pooled(), {}, {}, images, measure=False)[0].sum()

    images = normal(0, 2, 9, 8, 3)
    expected = jax.value_and_grad(lambda images: Pooled().apply({}, images).sum())(images)
    chex.assert_trees_all_close(jax.value_and_grad(controlled)(images), expected)
    assert str(jax.make_jaxpr(controlled)(images)).count("reduce_window_max") == 1


def test_flax_batch_norm_and_bias_in_a_users_module_take_the_tuned_path(float64):
    class Normalised(nn.Module):
        @nn.compact
        def __call__(self, images):
            return nn.BatchNorm(False, param_dtype=jnp.float64)(nn.Conv(3, (1, 1))(images))

    images = normal(0, 2, 4, 3, 2)
    statistics = Normalised().init(jax.random.key(0), images)["batch_stats"]

    def params(values):
        conv = {"kernel": values[None, None, :2], "bias": values[2]}
        return {"Conv_0": conv, "BatchNorm_0": {"scale": values[3], "bias": values[4]}}

    def controlled(images, values):
        return networks.forward(Normalised(), params(values), statistics, images, measure=True)[0]

    def plain(images, values):
        variables = {"params": params(values), "batch_stats": statistics}
        return Normalised().apply(variables, images, mutable=True)[0]

    assert_same_under_transformations(controlled, plain, images, normal(1, 5, 3))
    traced = str(jax.make_jaxpr(controlled)(images, normal(1, 5, 3)))
    assert (traced.count("sum_rows"), traced.count("reduce_sum")) == (2, 0)


def test_a_checked_shard_map_is_refused_rather_than_given_one_devices_gradient():
    mesh, spec = jax.sharding.Mesh(np.array(jax.devices()), ("all",)), jax.P("all")
    images, kernel = normal(0, 2, 4, 4, 2), normal(1, 3, 3, 2, 2)

    def spread(**options):
        mapped = jax.shard_map(
            convolution.convolve, mesh=mesh, in_specs=(spec, jax.P()), out_specs=spec, **options
        )
        return jax.jit(mapped)(images, kernel)

    np.testing.assert_allclose(spread(check_vma=False), plain_convolve(images, kernel), atol=1e-5)
    with pytest.raises(InputError, match="check_vma=False"):
        spread()


def test_the_lowering_for_accelerators_gives_the_same_kernel_gradient():
    images, kernels, cotangent = (
        normal(0, 2, 3, 5, 4, 2),
        normal(1, 2, 3, 3, 2, 6),
        normal(2, 2, 3, 5, 4, 6),
    )
    lowering = convolution.for_each_task(convolution._plain_kernel_gradient)
    (expected,) = jax.vjp(lambda w: jax.vmap(plain_convolve)(images, w), kernels)[1](cotangent)
    np.testing.assert_allclose(lowering(images, cotangent, padding=1), expected)


@pytest.mark.parametrize(("height", "width"), [(4, 4), (7, 5), (2, 3)])
def test_pooling(height, width):
    distinct = normal(0, 3, height, width, 5)
    for images in (distinct, jnp.round(distinct), jnp.zeros_like(distinct)):
        assert_same_under_transformations(networks.max_pool, first_maximum, images)
        (tuned, pull_tuned), (plain, pull_plain) = (
            jax.vjp(pool, images.astype("f4")) for pool in (networks.max_pool, plain_pool)
        )
        np.testing.assert_array_equal(tuned, plain)
        np.testing.assert_array_equal(pull_tuned(plain + 7), pull_plain(plain + 7))


@pytest.mark.parametrize(("measure", "height"), [(True, 5), (True, 6), (False, 6)])
def test_the_fused_block_is_convolution_then_batch_norm_then_pooling(small_cache, measure, height):
    stored = {"mean": normal(2, 4), "var": jnp.exp(normal(3, 4))}
    others = {"scale": jnp.array([1.5, -0.7, 0.2, -2.0]), "bias": normal(4, 4)}

    def tuned(images, kernel):
        params = others | {"kernel": kernel, "scale": others["scale"] + kernel[0, 0, 0] / 100}
        layer = networks.ConvNorm(4, pool=True)
        outputs, used = networks.forward(layer, params, stored, images, measure=measure)
        return outputs + used["mean"] + used["var"]

    def plain(images, kernel):
        outputs = plain_convolve(images, kernel)
        mean, var = (
            (outputs.mean((0, 1, 2)), outputs.var((0, 1, 2))) if measure else stored.values()
        )
        scale = others["scale"] + kernel[0, 0, 0] / 100
        outputs = (outputs - mean) / jnp.sqrt(var + 1e-5) * scale + others["bias"]
        return first_maximum(outputs) + mean + var

    assert_same_under_transformations(
        tuned, plain, normal(0, 2, height, 4, 3), normal(1, 3, 3, 3, 4)
    )


def test_batch_variance_survives_a_large_mean():
    images = (normal(0, 8, 6, 6, 1) + 1e4).astype("f4")
    params = {"kernel": np.ones((1, 1, 1, 1), "f4"), "scale": np.ones(1, "f4"), "bias": np.zeros(1)}
    _, used = networks.forward(networks.ConvNorm(1, size=1), params, {}, images, measure=True)
    np.testing.assert_allclose(used["var"], np.var(np.asarray(images, "f8")), rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "is_tuned"),
    [
        ({"kernel_size": (3, 3)}, True),
        ({"kernel_size": (3, 3), "strides": 2}, True),
        ({"kernel_size": (2, 2), "padding": "VALID"}, True),
        ({"kernel_size": (3, 3), "padding": "CIRCULAR"}, True),
        ({"kernel_size": (3, 1)}, False),
        ({"kernel_size": (3,)}, False),
        ({"kernel_size": (3, 3), "kernel_dilation": 2}, False),
        ({"kernel_size": (3, 3), "feature_group_count": 2}, False),
    ],
)
def test_flax_convolutions_take_the_tuned_path_where_it_is_the_same(options, is_tuned):
    layer, images = nn.Conv(4, **options), normal(0, 2, 8, 7, 2)
    variables = layer.init(KEY, images)

    def controlled(images):
        return networks.forward(layer, variables["params"], {}, images, measure=False)[0]

    np.testing.assert_allclose(controlled(images), layer.apply(variables, images), atol=1e-9)
    assert ("convolve[" in str(jax.make_jaxpr(controlled)(images))) == is_tuned
    assert layer.conv_general_dilated is None
