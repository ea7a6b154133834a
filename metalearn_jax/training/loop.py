"""The training loop: it checks the pieces, compiles them and runs the epochs."""

import sys
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
from tqdm import tqdm

from metalearn_jax.compilation import tuned_jit
from metalearn_jax.curricula.curriculum import Curriculum
from metalearn_jax.curricula.epochs import Epoch
from metalearn_jax.data.episodes import Episodes, random_key, random_stream, reference_pairs
from metalearn_jax.data.image_set import Dataset, check_disjoint
from metalearn_jax.data.tasks import load_task, to_inputs
from metalearn_jax.errors import InputError
from metalearn_jax.evaluation.accuracy import evaluator
from metalearn_jax.learners.contract import Learner, LearnerState
from metalearn_jax.training.plan import Plan, Stretch
from metalearn_jax.training.rounds import (
    auxiliary_rounds,
    compile_rounds,
    meta_rounds,
)
from metalearn_jax.training.run import EpochRecord, Run, Trained
from metalearn_jax.training.steps import TrainState, check_batch, start_training

# A bank holds this many times the pairs that one episode draws from it.
_BANK_GROUPS = 4


def train(
    learner: Learner,
    data: Dataset,
    plan: Plan,
    optimizer: optax.GradientTransformation = optax.adam(1e-3),
    curriculum: Curriculum = Curriculum(),
    *,
    auxiliary_optimizer: optax.GradientTransformation | None = None,
    workdir: str | Path | None = None,
    resume: bool = False,
    progress: bool = True,
    on_start: Callable[[], None] = lambda: None,
) -> Trained:
    """Meta-trains on `data.train` and chooses a state on `data.val`. It never reads `data.test`.

    Args:
        learner: any learner.
        data: the classes.
        plan: the tasks and epochs.
        optimizer: the outer optimiser of meta epochs.
        curriculum: which tasks are drawn and how they are weighted.
        auxiliary_optimizer: that of auxiliary epochs, by default the same. Each kind of epoch has
            its own optimiser state and count, so neither's momentum reaches the other.
        workdir: where checkpoints go.
        resume: continue from the checkpoint there, if any, to the same result as if training had
            never stopped. The data, the plan and the shapes are checked; functions cannot be, so
            pass the same learner, optimisers and curriculum. Without it a checkpoint is an error.
        progress: show a progress bar.
        on_start: called when every check has passed, before the first update.

    Raises:
        InputError: before the first update, if the pieces do not fit together.
        DivergedError: if a loss or a parameter stops being finite. The checkpoints stay.
    """
    check_disjoint([data.train, data.val])
    stretches = plan.stretches()
    if learner.needs_pretraining and stretches[0].kind is Epoch.META:
        raise InputError(
            "This learner freezes what auxiliary epochs pre-train, and none comes first; use a "
            "schedule such as two_stage, with an auxiliary_ratio above 0."
        )
    check_batch(plan.tasks_per_batch, plan.chunk_size, curriculum.weighting)
    optimizers = {Epoch.META: optimizer}
    rounds = {Epoch.META: meta_rounds(learner, optimizer, curriculum, data.train, plan)}
    if plan.updates(Epoch.AUXILIARY):
        optimizers[Epoch.AUXILIARY] = auxiliary_optimizer or optimizer
        rounds[Epoch.AUXILIARY] = auxiliary_rounds(
            learner, optimizers[Epoch.AUXILIARY], data.train, plan
        )
    validate = data.val.classes and evaluator(
        learner, Episodes(data.val, plan.shape, plan.seed), plan.val_episodes
    )
    remember = _rememberer(learner, data, plan)
    pixels = jax.device_put(data.train.images)

    run = Run(_first_states(learner, optimizers, data, pixels, plan), data, plan, workdir)
    if run.has_checkpoint:
        if not resume:
            raise InputError(f"{workdir} holds a checkpoint; set resume, or choose a new workdir.")
        run.resume()
    runners = {kind: compile_rounds(rounds[kind], run.train_state(kind), pixels) for kind in rounds}
    on_start()

    for epoch in range(len(run.history), len(stretches)):
        stretch = stretches[epoch]
        with _progress_bar(stretch, plan, f"epoch {epoch + 1}/{len(stretches)}", progress) as bar:
            record = run.train_epoch(stretch, runners[stretch.kind], bar)
            state = remember(run.state)
            if validate and (stretch.kind is Epoch.META or epoch == len(stretches) - 1):
                bar.set_postfix_str("validating")
                score = validate(state)
                record = record._replace(val_accuracy=score.accuracy, val_ci95=score.ci95)
            run.finish_epoch(record, state)
        if progress:
            tqdm.write(_summary(record, f"{epoch + 1}/{len(stretches)}"), file=sys.stderr)
    return Trained(run.best, run.history)


def _first_states(
    learner: Learner,
    optimizers: dict[Epoch, optax.GradientTransformation],
    data: Dataset,
    pixels: jax.Array,
    plan: Plan,
) -> dict[Epoch, TrainState]:
    episode = Episodes(data.train, plan.shape, reference_pairs=learner.reference_pairs).draw(0)
    training_classes = len(data.train.classes) if Epoch.AUXILIARY in optimizers else 0

    def initialise(key: jax.Array, pixels: jax.Array) -> dict[Epoch, TrainState]:
        state = learner.init(key, load_task(pixels, episode).support, training_classes)
        states = {kind: start_training(state, each) for kind, each in optimizers.items()}
        # A weakly typed leaf would change its type at the first update.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), states)

    return jax.jit(initialise)(random_key(plan.seed, "init"), pixels)


def _rememberer(
    learner: Learner, data: Dataset, plan: Plan
) -> Callable[[LearnerState], LearnerState]:
    """Readies a state for evaluation, with a fixed sample of pairs from the training classes."""
    if learner.remember is None:
        return lambda state: state
    count = _BANK_GROUPS * learner.reference_pairs
    rows = reference_pairs(data.train, count, random_stream(plan.seed, "bank"))
    groups = to_inputs(data.train.images[rows.reshape(_BANK_GROUPS, -1, 2)])
    remember = tuned_jit(learner.remember)
    return lambda state: remember(state, groups)


def _progress_bar(stretch: Stretch, plan: Plan, title: str, shown: bool) -> tqdm:
    """Counts over the whole run, so that the time left is that of all epochs of this kind."""
    size, unit = (plan.tasks_per_batch, "task") if stretch.kind is Epoch.META else (1, "batch")
    return tqdm(
        desc=title,
        initial=stretch.updates.start * size,
        total=plan.updates(stretch.kind) * size,
        unit=unit,
        leave=False,
        disable=not shown,
    )


def _summary(record: EpochRecord, number: str) -> str:
    line = f"epoch {number} {record.kind}: loss {record.loss:.3f}, accuracy {record.accuracy:.1%}"
    if record.val_accuracy is None:
        return line
    return f"{line}, validation {record.val_accuracy:.1%} +- {record.val_ci95:.1%}"
