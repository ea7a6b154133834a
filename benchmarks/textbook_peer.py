"""Checks and times MAML, Meta-SGD or ProtoNet as JAX tutorials write them: textbook_peer.py CASE"""

import json
import sys
import time
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from cases import Case
from jax import lax


def embed(params: Any, images: jax.Array, measured: int) -> jax.Array:
    """Conv-4, normalised by the statistics of the first `measured` images."""
    for block in range(4):
        kernel, scale, bias = (
            params[f"backbone/block{block}/{n}"] for n in ("kernel", "scale", "bias")
        )
        maps = lax.conv_general_dilated(
            images, kernel, (1, 1), "SAME", None, None, ("NHWC", "HWIO", "NHWC")
        )
        mean, variance = maps[:measured].mean((0, 1, 2)), maps[:measured].var((0, 1, 2))
        maps = (maps - mean) * lax.rsqrt(variance + 1e-5) * scale + bias
        images = nn.max_pool(nn.relu(maps), (2, 2), (2, 2))
    return images.reshape(len(images), -1)


def task_loss(settings: Any, params: Any, support: jax.Array, query: jax.Array) -> jax.Array:
    def loss(logits: jax.Array) -> jax.Array:
        labels = jnp.arange(len(logits)) // (len(logits) // settings.ways)
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    def classify(params: Any, images: jax.Array) -> jax.Array:
        return embed(params, images, len(support)) @ params["head/kernel"] + params["head/bias"]

    def descend(fast: Any, _: None) -> tuple[Any, None]:
        slopes = jax.grad(lambda fast: loss(classify(fast, support)))(fast)
        return {
            p: fast[p] - params.get(f"rates/{p}", settings.inner_rate) * slopes[p] for p in fast
        }, None

    both = jnp.concatenate([support, query])
    if settings.learner == "protonet":
        known, unknown = jnp.split(embed(params, both, len(both)), [len(support)])
        means = known.reshape(settings.ways, settings.shots, -1).mean(1)
        return loss(-jnp.square(unknown[:, None] - means).sum(-1))
    fast, _ = lax.scan(descend, params, length=settings.inner_steps)
    return loss(classify(fast, both)[len(support) :])


def main(folder: str, _: str) -> None:
    case, started = Case(folder), time.perf_counter()
    optimizer = optax.adam(case.settings.learning_rate)

    @jax.jit
    def update(params: Any, state: Any, *pixels: jax.Array) -> Any:
        def mean_loss(params: Any) -> jax.Array:
            images = (part / 63.75 - 2 for part in pixels)
            return jax.vmap(lambda *task: task_loss(case.settings, params, *task))(*images).mean()

        loss, gradient = jax.value_and_grad(mean_loss)(params)
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(params, updates), state), (loss, gradient)

    carry = [case.tree("params"), optimizer.init(case.tree("params"))]

    def step(batch: Any) -> Any:
        carry[:], found = update(*carry, *(case.pixels[rows] for rows in batch[:2]))
        return jax.block_until_ready(found)

    loss, gradient = step(case.checked_batch())
    result = case.errors(float(loss), gradient) | {"start": time.perf_counter() - started}
    print(json.dumps(result | {"rate": case.rate(step, lambda: None)}))


if __name__ == "__main__":
    main(*sys.argv[1:])
