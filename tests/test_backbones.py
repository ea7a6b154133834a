import itertools

import jax
import jax.numpy as jnp
import pytest
from samples import KEY

from metalearn_jax import InputError
from metalearn_jax.learners.relation_net import RelationModule
from metalearn_jax.networks import BACKBONES


def shape_and_parameters(module, *shapes):
    inputs = [jnp.zeros(shape) for shape in shapes]
    output, variables = jax.eval_shape(module.init_with_output, KEY, *inputs)
    return output.shape, sum(leaf.size for leaf in jax.tree.leaves(variables["params"]))


def bare_blocks(*widths):
    """Three kernels, three batch norms and a skip per block."""
    return sum(9 * a * b + 18 * b * b + 6 * b + a * b for a, b in itertools.pairwise(widths))


@pytest.mark.parametrize(
    ("name", "size", "shape", "parameters"),
    [
        ("conv4_32", 84, (5, 5, 32), 28_768),
        ("conv4_32", 28, (1, 1, 32), 28_768),
        ("conv4_64", 84, (5, 5, 64), 112_832),
        ("conv4_64", 32, (2, 2, 64), 112_832),
        ("relation_encoder", 84, (19, 19, 64), 112_832),
        ("resnet12", 84, (640,), 12_424_320),
        ("resnet12_mtl", 84, (512,), bare_blocks(3, 64, 128, 256, 512)),
        ("dtn_deep", 224, (1024,), 2_464 + bare_blocks(32, 32, 64, 128, 256) + 263_168 + 1_050_624),
    ],
)
def test_output_shapes_and_parameter_counts(name, size, shape, parameters):
    found = shape_and_parameters(BACKBONES[name](), (2, size, size, 3))
    assert found == ((2, *shape), parameters)


def test_the_relation_module_reduces_84_px_maps_to_576_features():
    found = shape_and_parameters(RelationModule(), (5, 19, 19, 64), (7, 19, 19, 64))
    assert found == ((7, 5), 9 * 128 * 64 + 9 * 64 * 64 + 4 * 64 + 576 * 8 + 8 + 9)


@pytest.mark.parametrize("name", [name for name in BACKBONES if name != "dense"])
def test_images_that_would_pool_to_nothing_are_refused(name):
    with pytest.raises(InputError, match="set image_size to"):
        shape_and_parameters(BACKBONES[name](), (2, 9, 9, 3))
