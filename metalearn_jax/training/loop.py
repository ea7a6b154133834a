"""The training loop: it checks the pieces, compiles them and runs the epochs."""

import contextlib
import sys
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from tqdm import tqdm

from metalearn_jax import devices
from metalearn_jax.compilation import tuned_jit
from metalearn_jax.curricula.curriculum import Curriculum
from metalearn_jax.curricula.epochs import Epoch
from metalearn_jax.data.episodes import (
    Episode,
    Episodes,
    random_key,
    random_stream,
    reference_pairs,
)
from metalearn_jax.data.image_set import Dataset, check_disjoint
from metalearn_jax.data.tasks import load_task, to_inputs
from metalearn_jax.errors import InputError
from metalearn_jax.evaluation.accuracy import evaluator
from metalearn_jax.learners.contract import Learner, LearnerState
from metalearn_jax.training import snapshots
from metalearn_jax.training.interrupts import deferred_signals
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
CHECKPOINT_SECONDS = 60.0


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
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
    on_start: Callable[[], None] = lambda: None,
) -> Trained:
    """Meta-trains on `data.train` and chooses a state on `data.val`. It never reads `data.test`.

    It uses every device of every process. Without validation classes it keeps the last state.

    Args:
        learner: any learner.
        data: the classes.
        plan: the tasks and epochs.
        optimizer: the outer optimiser of meta epochs.
        curriculum: which tasks are drawn and how they are weighted.
        auxiliary_optimizer: that of auxiliary epochs, by default the same. Each kind of epoch has
            its own optimiser state and count, so neither's momentum reaches the other.
        workdir: where checkpoints and curves go; one run at a time.
        resume: continue from the checkpoint there, if any, to the same result as if training had
            never stopped. The data, the plan and the shapes are checked; functions cannot be, so
            pass the same learner, optimisers and curriculum. Without it a checkpoint is an error.
        progress: show a progress bar.
        checkpoint_seconds: the time between checkpoints. Each epoch also ends in one, and Ctrl-C
            and SIGTERM make one before they raise `KeyboardInterrupt`.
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
    validate = None
    if data.val.classes:
        validate = evaluator(learner, Episodes(data.val, plan.shape, plan.seed), plan.val_episodes)
    remember = _rememberer(learner, data, plan)
    folder = None if workdir is None else Path(workdir).expanduser()
    shown = progress and devices.is_leader()

    with contextlib.nullcontext() if folder is None else snapshots.exclusive(folder):
        run = Run(_first_states(learner, optimizers, data, plan), data, plan, folder)
        if folder and devices.from_leader(lambda: snapshots.has_snapshot(folder)):
            if not resume:
                raise InputError(
                    f"{folder} holds a checkpoint; set resume, or choose a new workdir."
                )
            run.resume()
        remaining = list(enumerate(stretches, start=1))[len(run.history) :]
        pixels = devices.replicate(data.train.images)
        runners = {
            kind: compile_rounds(rounds[kind], run.train_state(kind), pixels)
            for kind in dict.fromkeys(stretch.kind for _, stretch in remaining)
        }
        on_start()

        with deferred_signals(run.save) as stop_if_asked:
            for epoch, stretch in remaining:
                number = f"{epoch}/{len(stretches)}"
                with _progress_bar(stretch, run, plan, f"epoch {number}", shown) as bar:
                    while run.progress.done < len(stretch.updates):
                        stop_if_asked()
                        if time.monotonic() - run.saved_at >= checkpoint_seconds:
                            run.save()
                        loss = run.advance(stretch, runners[stretch.kind])
                        bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
                        bar.update(_units_done(stretch, run, plan) - bar.n)
                    state, score = remember(run.finite_state()), None
                    if validate and (stretch.kind is Epoch.META or epoch == len(stretches)):
                        bar.set_postfix_str("validating")
                        score = validate(state, stop_if_asked)
                    run.finish_epoch(stretch, state, score)
                if shown:
                    tqdm.write(_summary(run.history[-1], number), file=sys.stderr)
    return Trained(run.best, run.history)


def _first_states(
    learner: Learner,
    optimizers: dict[Epoch, optax.GradientTransformation],
    data: Dataset,
    plan: Plan,
) -> dict[Epoch, TrainState]:
    episode = Episodes(data.train, plan.shape, reference_pairs=learner.reference_pairs).draw(0)
    used = np.unique(np.concatenate([rows.ravel() for rows in episode[2:]]))
    episode = Episode(*episode[:2], *(np.searchsorted(used, rows) for rows in episode[2:]))
    training_classes = len(data.train.classes) if Epoch.AUXILIARY in optimizers else 0

    def initialise(key: jax.Array, pixels: jax.Array) -> dict[Epoch, TrainState]:
        task = load_task(pixels, episode)
        state = learner.init(key, task.support, training_classes)
        states = {kind: start_training(state, each) for kind, each in optimizers.items()}
        # A weakly typed leaf would change its type at the first update.
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, leaf.dtype), states)

    return jax.jit(initialise)(random_key(plan.seed, "init"), data.train.images[used])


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
    return lambda state: devices.to_host(remember(state, groups))


def _progress_bar(stretch: Stretch, run: Run, plan: Plan, title: str, shown: bool) -> tqdm:
    """Counts over the whole run, so that the time left is that of all epochs of this kind."""
    size, unit = (plan.tasks_per_batch, "task") if stretch.kind is Epoch.META else (1, "batch")
    return tqdm(
        desc=title,
        initial=_units_done(stretch, run, plan),
        total=plan.updates(stretch.kind) * size,
        unit=unit,
        leave=False,
        disable=not shown,
    )


def _units_done(stretch: Stretch, run: Run, plan: Plan) -> int:
    size = plan.tasks_per_batch if stretch.kind is Epoch.META else 1
    return (stretch.updates.start + run.progress.done) * size


def _summary(record: EpochRecord, number: str) -> str:
    line = f"epoch {number} {record.kind}: loss {record.loss:.3f}, accuracy {record.accuracy:.1%}"
    if record.val_accuracy is None:
        return line
    return f"{line}, validation {record.val_accuracy:.1%} +- {record.val_ci95:.1%}"
