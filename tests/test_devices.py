import os
import re
import socket
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import spread
from jax.flatten_util import ravel_pytree
from samples import KEY, LEARNERS, Tiny, random_state, random_task, random_tasks

from metalearn_jax import curricula, data, devices, hardness, learners, networks, training

pytestmark = pytest.mark.usefixtures("unoptimised")


def test_one_device_four_devices_and_two_processes_make_the_same_updates(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    layouts = {"four": ["4"], "first": ["1", port, "0"], "second": ["1", port, "1"]}
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    running = [
        subprocess.Popen(
            [sys.executable, spread.__file__, tmp_path / f"{name}.npz", *layout], env=environment
        )
        for name, layout in layouts.items()
    ]
    try:
        expected = spread.results(tmp_path / "one.run")
        assert [process.wait(600) for process in running] == [0, 0, 0]
    finally:
        [process.kill() for process in running]
    for layout in layouts:
        for name, found in np.load(tmp_path / f"{layout}.npz").items():
            np.testing.assert_allclose(found, expected[name], rtol=1e-4, atol=1e-5, err_msg=name)
    assert (tmp_path / "first.run/best.msgpack").exists()
    assert not (tmp_path / "second.run").exists()


@pytest.mark.parametrize("name", LEARNERS)
def test_the_step_lowers_for_cuda_and_tpu(name):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("tasks",))
    step, arguments = spread.both_updates(name, mesh)
    exported = jax.export.export(jax.jit(step), platforms=("cuda", "tpu"))(*arguments)
    assert "stablehlo.convolution" in exported.mlir_module()


def test_xla_accepts_the_deterministic_flags():
    program = (
        "import os, jax; from metalearn_jax import devices; devices.use_deterministic_kernels();"
        "print(jax.numpy.ones(2).sum(), os.environ['XLA_FLAGS'])"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.startswith("2.0") and "nondeterministic" in printed


@pytest.mark.parametrize("name", ["maml", "protonet"])
def test_bfloat16_meta_gradients_track_float32(name):
    task, tasks = random_task(size=8), random_tasks(4, size=8)
    state = random_state(LEARNERS[name](Tiny(8)), task)

    def gradient(network):
        weighting = curricula.Weighting(hardness.hsic)
        step = jax.jit(
            lambda: training.meta_gradient(
                LEARNERS[name](network), state, tasks, KEY, 1.0, weighting=weighting
            )
        )
        return step()

    wide, narrow = gradient(Tiny(8)), gradient(networks.InBfloat16(Tiny(8)))
    assert {leaf.dtype for leaf in jax.tree.leaves((narrow[:2], narrow.tasks.hardness))} == {
        np.dtype("float32")
    }
    wide, narrow = (ravel_pytree(each.gradient)[0] for each in (wide, narrow))
    assert 0 < np.linalg.norm(wide - narrow) < 0.15 * np.linalg.norm(wide)


@pytest.mark.parametrize("backbone", ["conv4_32", "resnet12", "dtn_deep"])
def test_bfloat16_keeps_every_convolution_narrow_and_every_variable_as_it_was(backbone):
    network, task = networks.BACKBONES[backbone](), random_task(size=32, shots=1, queries=1)
    wide, narrow = (learners.protonet(each) for each in (network, networks.InBfloat16(network)))
    state = jax.eval_shape(narrow.init, KEY, task.support)
    assert state == jax.eval_shape(wide.init, KEY, task.support)
    program = str(
        jax.make_jaxpr(lambda s: learners.solve(narrow, s, task, KEY, True).logits)(state)
    )
    results = [line.split(":")[1][:4] for line in program.splitlines() if "= convolve[" in line]
    assert set(results) == {"bf16"}


def test_a_tiny_inner_update_survives_bfloat16():
    learner = learners.maml(networks.InBfloat16(Tiny()), optax.sgd(1e-4), inner_steps=1)
    task = random_task()
    state = random_state(learner, task)
    before, after = (
        each.params["backbone"]["block0"]["kernel"]
        for each in (state, jax.jit(learner.adapt)(state, task.support))
    )
    assert (before != after).mean() > 0.9
    assert (before.astype(jnp.bfloat16) == after.astype(jnp.bfloat16)).mean() > 0.9


def test_empty_arrays_reach_each_device_without_entering_the_shard_map(glyphs):
    """They crash jaxlib 0.11.2, and on other versions only the lowered text shows it."""
    mesh = jax.sharding.AbstractMesh((2,), ("tasks",), (jax.sharding.AxisType.Auto,))
    episodes, pixels = data.Episodes(glyphs.val, data.TaskShape()), np.asarray(glyphs.val.images)

    def share(marker, batch):
        assert (marker.shape, batch.references.shape) == ((0, 3), (1, 0, 2))
        images = data.load_task(pixels, episodes.draw(0)).query.images
        return marker.sum() + batch.references.sum(), images

    spread = jax.jit(devices.over_devices(share, mesh))
    traced = spread.trace(np.zeros((0, 3)), episodes.batch(range(2)))
    text = traced.lower(lowering_platforms=("cpu",)).as_text()
    (call,) = re.findall(r"sdy\.return.*\n(.*)", text)
    assert not re.search(r"[<x]0x", call)
