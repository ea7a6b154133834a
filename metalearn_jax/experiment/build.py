"""From settings with their defaults filled in to the library's objects."""

import functools
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

import optax

from metalearn_jax import curricula, hardness, learners
from metalearn_jax.curricula.epochs import Epoch, scheduled_epochs
from metalearn_jax.curricula.pacing import EASY, HARD, Pace
from metalearn_jax.data.episodes import TaskShape
from metalearn_jax.errors import InputError
from metalearn_jax.experiment.defaults import choose
from metalearn_jax.networks import BACKBONES, BatchNorm, FeatureScale, InBfloat16
from metalearn_jax.networks.pretrained import PRETRAINED
from metalearn_jax.training.plan import Plan

_OPTIMIZERS: dict[str, Callable[..., optax.GradientTransformation]] = {
    "adam": optax.adam,
    "sgd": optax.sgd,
    "nesterov": functools.partial(optax.sgd, momentum=0.9, nesterov=True),
}
_SELECTORS = {
    "all": learners.everything,
    "kernels": learners.kernels_and_head,
    "head": learners.head_only,
}
_EMPHASES = {"easy": EASY, "uniform": 0.0, "hard": HARD}
# The settings that learner factories take under the same name.
_LEARNER_OPTIONS = (
    *("inner_steps", "test_inner_steps", "first_order", "rematerialise"),
    *("generator", "generated_features", "feature_width", "generator_dropout"),
    *("dropout_on_sum", "normalise_generated"),
)

# `Settings` after `with_defaults`, in which no field that a builder reads is None.
Filled = Any


def build_learner(settings: Filled) -> learners.Learner:
    options = _given(settings, _LEARNER_OPTIONS)
    modes = {mode.value: mode for mode in BatchNorm}
    options["batch_norm"] = choose("batch_norm", settings.batch_norm, modes)
    if settings.adapt is not None:
        options["adapts"] = choose("adapt", settings.adapt, _SELECTORS)
    if settings.inner_optimizer is not None:
        make = choose("inner_optimizer", settings.inner_optimizer, _OPTIMIZERS)
        options["inner_optimizer"] = make(settings.inner_rate)
    elif settings.inner_rate is not None:
        options["initial_rate"] = settings.inner_rate
    # A pretrained network turns the data into features first, and is no part of the learner.
    backbones = BACKBONES | dict.fromkeys(PRETRAINED, FeatureScale)
    network = choose("backbone", settings.backbone, backbones)()
    if choose("precision", settings.precision, {"float32": False, "bfloat16": True}):
        network = InBfloat16(network)
    return getattr(learners, settings.learner)(network, **options)


def build_curriculum(settings: Filled) -> curricula.Curriculum:
    match settings.curriculum:
        case "uniform":
            return curricula.Curriculum()
        case "hard_tasks":
            return curricula.hard_tasks(settings.hard_share)
        case "se_tham":
            return curricula.se_tham(_pace(settings))
        case "probabilistic_et":
            return curricula.se_tham(_pace(settings), settings.phase_probability)
    if settings.curriculum.startswith("replay_"):
        return curricula.replay(
            hardness.SCORES[settings.curriculum.removeprefix("replay_")],
            _pace(settings),
            settings.hard_share,
            on_logits=settings.hardness_on_logits,
        )
    return curricula.co_tham(
        hardness.SCORES[settings.curriculum.removeprefix("co_tham_")],
        _pace(settings),
        on_logits=settings.hardness_on_logits,
        through_weights=settings.through_weights,
    )


def build_plan(settings: Filled) -> Plan:
    return Plan(
        shape=TaskShape(settings.ways, settings.shots, settings.queries),
        tasks=settings.tasks,
        tasks_per_batch=settings.tasks_per_batch,
        epochs=_epochs(settings),
        augmentation=settings.augmentation,
        val_episodes=settings.val_episodes,
        seed=settings.seed,
        chunk_size=settings.chunk_size,
        **_given(settings, ("auxiliary_ratio", "auxiliary_batch_size")),
    )


def build_optimizers(
    settings: Filled, plan: Plan
) -> tuple[optax.GradientTransformation, optax.GradientTransformation | None]:
    """The outer optimisers of meta epochs and, if there are any, of auxiliary epochs."""
    meta = _optimizer(settings, settings.learning_rate, plan, Epoch.META)
    if not plan.updates(Epoch.AUXILIARY):
        return meta, None
    return meta, _optimizer(settings, settings.auxiliary_learning_rate, plan, Epoch.AUXILIARY)


def _optimizer(
    settings: Filled, rate: float, plan: Plan, kind: Epoch
) -> optax.GradientTransformation:
    # The DTN authors' code multiplies the rate by 0.4 after 20, 25 and 30 of its 31 epochs.
    stretches = plan.stretches()
    drops: dict[int, float] = {}
    for epoch in (20, 25, 30):
        before = stretches[: round(len(stretches) * epoch / 31)]
        update = sum(len(stretch.updates) for stretch in before if stretch.kind is kind)
        drops[update] = 0.4 * drops.get(update, 1)
    decays = {
        "cosine": optax.cosine_decay_schedule(rate, plan.updates(kind)),
        "steps": optax.piecewise_constant_schedule(rate, drops),
        "none": optax.constant_schedule(rate),
    }
    schedule = choose("rate_decay", settings.rate_decay, decays)
    clip = optax.clip_by_global_norm(settings.clip_norm) if settings.clip_norm else optax.identity()
    if settings.optimizer == "adam":
        return optax.chain(clip, optax.adamw(schedule, weight_decay=settings.weight_decay))
    descend = choose("optimizer", settings.optimizer, _OPTIMIZERS)(schedule)
    return optax.chain(clip, optax.add_decayed_weights(settings.weight_decay), descend)


def _given(settings: Filled, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(settings, name)) is not None}


def _pace(settings: Filled) -> Pace:
    if settings.phases == "smooth":
        if settings.phase_ends is not None:
            raise InputError("A smooth pace has no phase_ends; leave them out.")
        return curricula.smooth
    emphases = _numbers("phases", settings.phases, _EMPHASES)
    if settings.phase_ends is not None:
        ends = _numbers("phase_ends", settings.phase_ends, {})
    elif len(emphases) == 2:
        ends = [1 / 4 if settings.shots == 1 else 1 / 3]  # The paper's lambda.
    else:
        ends = [phase / len(emphases) for phase in range(1, len(emphases))]
    return curricula.phases(emphases, ends)


def _numbers(setting: str, text: str, words: dict[str, float]) -> list[float]:
    parts = [part.strip().lower() for part in text.split(",")]
    try:
        return [words[part] if part in words else float(Fraction(part)) for part in parts]
    except (ValueError, ArithmeticError) as error:
        allowed = ", ".join([*words, "numbers such as 0.25 or 1/3"])
        raise InputError(f"Cannot read {setting}={text!r}; list {allowed}.") from error


def _epochs(settings: Filled) -> Iterable[str]:
    if settings.schedule == "at":
        return curricula.at_epochs(seed=settings.seed, decay=settings.at_decay)
    return scheduled_epochs(settings.schedule)
