"""One outer update: the meta-step that every learner shares, and the auxiliary step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.tree_util import Partial
from jax.typing import ArrayLike

from metalearn_jax.compilation import default_chunk_size
from metalearn_jax.curricula.curriculum import Weighting, log_weights
from metalearn_jax.data.tasks import Examples, Task
from metalearn_jax.devices import over_devices, sharing_images
from metalearn_jax.errors import InputError
from metalearn_jax.learners.contract import Learner, LearnerState, Prediction, cross_entropy, solve
from metalearn_jax.networks.passes import Tree

_STATISTICS_RATE = 0.1


class TrainState(NamedTuple):
    """A learner's state, one optimiser's state, and how many updates that optimiser has made."""

    learner: LearnerState
    optimizer: optax.OptState
    updates: jax.Array


class TaskReport(NamedTuple):
    """What training saw of one task. For a batch, every field has one entry per task."""

    loss: jax.Array
    accuracy: jax.Array
    hardness: jax.Array
    log_weight: jax.Array
    weakest_label: jax.Array


class MetaGradient(NamedTuple):
    """The gradient of Eq. 7, the batch's mean batch-norm drift, and the report of each task."""

    gradient: Tree
    drift: Tree
    tasks: TaskReport


def start_training(state: LearnerState, optimizer: optax.GradientTransformation) -> TrainState:
    """The state before the first update."""
    return TrainState(state, optimizer.init(state.params), jnp.zeros((), jnp.int32))


def meta_step(
    learner: Learner,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    tasks: Any,
    key: jax.Array,
    emphasis: ArrayLike = 0.0,
    **options: Any,
) -> tuple[TrainState, TaskReport]:
    """One optax update on the weighted mean loss of a batch. See `meta_gradient` for the rest."""
    result = meta_gradient(learner, state.learner, tasks, key, emphasis, **options)
    return _updated(state, optimizer, result.gradient, result.drift), result.tasks


def meta_gradient(
    learner: Learner,
    state: LearnerState,
    tasks: Any,
    key: jax.Array,
    emphasis: ArrayLike = 0.0,
    *,
    weighting: Weighting | None = None,
    chunk_size: int | None = None,
    load: Callable[[Any], Task] = lambda task: task,
    mesh: Mesh | None = None,
) -> MetaGradient:
    """Differentiates the weighted mean loss, in memory that does not grow with the batch.

    It vmaps over a chunk of tasks and scans over the chunks. The weights are a softmax over the
    whole batch, so the sum is kept relative to the largest log-weight so far.

    Args:
        learner: any learner.
        state: its state.
        tasks: a `Task` with a leading batch axis, or a batch of whatever `load` takes.
        key: for dropout.
        emphasis: the power of the hardness in each weight, from -1 (easy) to 1 (hard).
        weighting: how hardness is scored; without it all tasks weigh the same.
        chunk_size: how many tasks are vmapped at once. It does not change the result.
        load: makes a task of one item of `tasks`, so that only one chunk's pixels exist at a time.
            With a mesh, give it its arrays as the arguments of a `jax.tree_util.Partial`.
        mesh: the devices to share the tasks among, such as `devices.default_mesh()`. If they do
            not divide the batch, some repeat a task with no weight.
    """
    count = len(jax.tree.leaves(tasks)[0])
    chex.assert_tree_shape_prefix(tasks, (count,))
    check_batch(count, chunk_size, weighting)
    devices = 1 if mesh is None else mesh.size
    share = -(-count // devices)
    size = default_chunk_size(share) if chunk_size is None else min(chunk_size, share)
    places = np.arange(devices * -(-share // size) * size).reshape(-1, size)
    chunks = jax.tree.map(lambda leaf: leaf[places % count], (tasks, jax.random.split(key, count)))

    def across(reduce: Callable[..., Any], value: Any) -> Any:
        return value if mesh is None else reduce(value, mesh.axis_names)

    def run_share(shared: Any, chunks: Any) -> tuple[Any, TaskReport]:
        state, emphasis, load = shared

        def run_chunk(params: Tree, chunk: Any) -> tuple[TaskReport, Tree]:
            def run_task(item: Any, key: jax.Array, is_real: jax.Array) -> tuple[TaskReport, Tree]:
                task = load(item)
                prediction = solve(learner, state._replace(params=params), task, key, training=True)
                report = _report(learner, prediction, task.query, weighting, emphasis)
                drift = optax.tree.sub(prediction.statistics, state.statistics)
                return report, optax.tree.scale(is_real, drift)

            return jax.vmap(run_task)(*chunk)

        def relative_weights(reports: TaskReport) -> tuple[jax.Array, jax.Array]:
            peak = across(lax.pmax, reports.log_weight.max())
            return jnp.exp(reports.log_weight - peak) * chunks[-1], peak

        # A weight's own gradient counts by how far its task's loss lies from the batch's. That
        # takes a forward pass over the batch first.
        batch_loss = None
        if weighting is not None and weighting.through_weights:
            ahead = lax.map(lambda chunk: run_chunk(state.params, chunk)[0], chunks)
            weights, _ = relative_weights(ahead)
            batch_loss = jnp.divide(
                *across(lax.psum, (jnp.vdot(weights, ahead.loss), weights.sum()))
            )

        def accumulate(carry: Any, chunk: Any) -> tuple[Any, TaskReport]:
            gradient_sum, drift_sum, old_peak = carry

            def weighted_sum(params: Tree) -> tuple[jax.Array, Any]:
                report, drift = run_chunk(params, chunk)
                peak = lax.stop_gradient(jnp.maximum(old_peak, report.log_weight.max()))
                weights = jnp.exp(report.log_weight - peak) * chunk[-1]
                if batch_loss is None:
                    return jnp.sum(lax.stop_gradient(weights) * report.loss), (report, drift, peak)
                return jnp.sum(weights * (report.loss - batch_loss)), (report, drift, peak)

            gradient, (report, drift, peak) = jax.grad(weighted_sum, has_aux=True)(state.params)
            gradient_sum = optax.tree.add_scale(gradient, jnp.exp(old_peak - peak), gradient_sum)
            drift_sum = jax.tree.map(lambda total, each: total + each.sum(0), drift_sum, drift)
            return (gradient_sum, drift_sum, peak), report

        start = (*optax.tree.zeros_like((state.params, state.statistics)), -jnp.inf)
        (gradient_sum, drift_sum, own_peak), reports = lax.scan(accumulate, start, chunks)
        weights, peak = relative_weights(reports)
        share_of_weight = jnp.exp(own_peak - peak) / across(lax.psum, weights.sum())
        means = (
            optax.tree.scale(share_of_weight, gradient_sum),
            optax.tree.scale(1 / count, drift_sum),
        )
        return across(lax.psum, means), reports

    load = load if isinstance(load, Partial) else Partial(load)
    spread = over_devices(run_share, mesh)
    (gradient, drift), reports = spread((state, emphasis, load), (*chunks, places < count))
    return MetaGradient(gradient, drift, jax.tree.map(lambda field: field.ravel()[:count], reports))


def check_batch(tasks_per_batch: int, chunk_size: int | None, weighting: Weighting | None) -> None:
    if weighting is not None and weighting.weighs and tasks_per_batch < 2:
        raise InputError(
            "Co-THAM weighs the tasks of a batch against each other, so with one task per batch it "
            "does nothing; set tasks_per_batch to 2 or more."
        )
    if chunk_size is not None and (chunk_size < 1 or tasks_per_batch % chunk_size):
        raise InputError(
            f"A batch of {tasks_per_batch} tasks does not split into chunks of {chunk_size}; set "
            "chunk_size to a divisor of tasks_per_batch."
        )


def auxiliary_step(
    learner: Learner,
    optimizer: optax.GradientTransformation,
    state: TrainState,
    batch: Examples,
    key: jax.Array,
    mesh: Mesh | None = None,
) -> tuple[TrainState, tuple[jax.Array, jax.Array]]:
    """One update on classifying `batch` among all training classes; reports loss and accuracy.

    The devices of `mesh` share the images. Batch norm still takes its statistics from them all.
    """
    batch.check()
    if mesh is not None:
        batch = lax.with_sharding_constraint(
            batch, NamedSharding(mesh, PartitionSpec(mesh.axis_names))
        )
    classify = learner.auxiliary
    if classify is None:
        raise InputError("This learner has no auxiliary task; use a schedule of meta epochs only.")

    def loss(params: Tree) -> tuple[jax.Array, Prediction]:
        with sharing_images(mesh):
            prediction = classify(state.learner._replace(params=params), batch, key)
        return cross_entropy(prediction.logits, batch.labels), prediction

    (value, prediction), gradient = jax.value_and_grad(loss, has_aux=True)(state.learner.params)
    drift = optax.tree.sub(prediction.statistics, state.learner.statistics)
    accuracy = jnp.mean(prediction.logits.argmax(-1) == batch.labels)
    return _updated(state, optimizer, gradient, drift), (value, accuracy)


def _report(
    learner: Learner,
    prediction: Prediction,
    query: Examples,
    weighting: Weighting | None,
    emphasis: ArrayLike,
) -> TaskReport:
    loss = learner.loss(prediction.logits, query.labels) + prediction.extra_loss
    correct = (prediction.logits.argmax(-1) == query.labels).astype(loss.dtype)
    hardness = jnp.ones_like(loss)
    if weighting is not None:
        scored = prediction.logits if weighting.on_logits else prediction.features
        by_class = scored[jnp.argsort(query.labels)].reshape(query.ways, -1, scored.shape[-1])
        hardness = weighting.hardness(by_class)
        chex.assert_rank(hardness, 0)
        emphasis = emphasis if weighting.weighs else 0.0
    weakest = query.class_means(correct).argmin()
    return TaskReport(loss, correct.mean(), hardness, log_weights(hardness, emphasis), weakest)


def _updated(
    state: TrainState, optimizer: optax.GradientTransformation, gradient: Tree, drift: Tree
) -> TrainState:
    old = state.learner
    updates, optimizer_state = optimizer.update(gradient, state.optimizer, old.params)
    # An array that the loss does not reach is frozen or idle in this kind of epoch: weight decay
    # and momentum must leave it alone. With its optimiser state kept too, it costs no time.
    reached = jax.tree.map(lambda slope: jnp.vdot(slope, slope) != 0, gradient)

    layout: Any = jax.tree.structure(gradient)

    def is_per_parameter(node: Any) -> bool:
        return layout == jax.tree.structure(node)

    def where_reached(after: Any, before: Any) -> Any:
        return jax.tree.map(jnp.where, reached, after, before) if is_per_parameter(after) else after

    params, optimizer_state = jax.tree.map(
        where_reached,
        (optax.apply_updates(old.params, updates), optimizer_state),
        (old.params, state.optimizer),
        is_leaf=is_per_parameter,
    )
    # A plain mean at first, so that short runs do not keep the initial statistics.
    rate = jnp.maximum(_STATISTICS_RATE, 1 / (state.updates + 1))
    statistics = optax.tree.add_scale(old.statistics, rate, drift)
    learner = old._replace(params=params, statistics=statistics)
    return TrainState(learner, optimizer_state, state.updates + 1)
