"""The defaults of each learner and curriculum. A setting that none of them lists does not apply."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, TypeVar

from metalearn_jax.curricula.epochs import Epoch, scheduled_epochs
from metalearn_jax.errors import InputError
from metalearn_jax.experiment.inputs import DATA_SETTINGS
from metalearn_jax.experiment.settings import Settings
from metalearn_jax.hardness import SCORES
from metalearn_jax.networks import pretrained

_Choice = TypeVar("_Choice")

_SHARED = {
    "augmentation": "none",
    "schedule": "meta_only",
    "tasks": 60_000,
    "tasks_per_batch": 4,
    "auxiliary_ratio": 0.25,
    "auxiliary_batch_size": 64,
    "optimizer": "adam",
    "learning_rate": 2e-3,
    "auxiliary_learning_rate": 3e-3,
    "rate_decay": "cosine",
    "weight_decay": 0.0,
    "clip_norm": 10.0,
}
_INNER_LOOP = {"first_order": False, "rematerialise": False}
_FULL_INNER_LOOP = _INNER_LOOP | {"backbone": "conv4_32", "batch_norm": "support", "adapt": "all"}

LEARNER_DEFAULTS: dict[str, dict[str, Any]] = {
    "maml": {
        **_FULL_INNER_LOOP,
        "inner_steps": 5,
        "test_inner_steps": 10,
        "inner_rate": 0.05,
        "inner_optimizer": "sgd",
    },
    "meta_sgd": {**_FULL_INNER_LOOP, "inner_steps": 1, "test_inner_steps": 1, "inner_rate": 0.2},
    "mtl": {
        **_INNER_LOOP,
        "backbone": "conv4_64",
        "batch_norm": "frozen",
        "inner_steps": 20,
        "test_inner_steps": 20,
        "inner_rate": 0.01,
        "inner_optimizer": "sgd",
        "schedule": "two_stage",
        "tasks": 10_000,
        "tasks_per_batch": 2,
        "auxiliary_ratio": 2.0,
        "learning_rate": 1e-3,
        "augmentation": "shift",
    },
    "protonet": {"backbone": "conv4_64", "batch_norm": "running", "tasks_per_batch": 2},
    "relation_net": {
        "backbone": "relation_encoder",
        "batch_norm": "running",
        "tasks_per_batch": 2,
        "clip_norm": 0.5,
    },
    "dtn": {
        "backbone": "conv4_64",
        "batch_norm": "running",
        "generator": "diversity",
        "generated_features": 64,
        "feature_width": 1024,
        "generator_dropout": 0.3,
        "dropout_on_sum": False,
        "normalise_generated": True,
        "schedule": "oat",
        "tasks": 2_400,
        "tasks_per_batch": 2,
        "auxiliary_ratio": 7.5,
        "optimizer": "nesterov",
        "learning_rate": 0.05,
        "auxiliary_learning_rate": 0.05,
        "weight_decay": 5e-4,
        "augmentation": "shift",
    },
}

_PACED = {"phases": "easy,hard", "phase_ends": None}
_SCORED = {**_PACED, "hardness_on_logits": False}

CURRICULUM_DEFAULTS: dict[str, dict[str, Any]] = {
    "uniform": {},
    "se_tham": _PACED,
    "probabilistic_et": {**_PACED, "phase_probability": 0.8},
    **{f"co_tham_{score}": {**_SCORED, "through_weights": False} for score in SCORES},
    **{f"replay_{score}": {**_SCORED, "hard_share": 0.5} for score in SCORES},
    "hard_tasks": {"hard_share": 1 / 6},
}

_DELTA_ENCODER = {"batch_norm": "frozen", "schedule": "two_stage"}
_UNUSED_BY_GENERATOR: dict[str, tuple[str, ...]] = {
    "delta_encoder": ("generator_dropout", "dropout_on_sum"),
    "none": ("generator_dropout", "dropout_on_sum", "generated_features", "normalise_generated"),
}
_ALWAYS_APPLY = (*DATA_SETTINGS, "image_size", "chunk_size")


def choose(setting: str, name: str | None, choices: Mapping[str, _Choice]) -> _Choice:
    if name is None or name not in choices:
        raise InputError(f"Unknown {setting} {name!r}; choose from {', '.join(choices)}.")
    return choices[name]


def with_defaults(settings: Settings) -> Settings:
    """Fills in what is unset, and refuses a setting that would silently do nothing."""
    defaults = _defaults(settings)
    given = {name: value for name, value in vars(settings).items() if value is not None}
    for field in dataclasses.fields(settings):
        value = given.get(field.name)
        if isinstance(value, float) and not (math.isfinite(value) and value >= 0):
            raise InputError(f"{field.name} is {value}; set it to a finite number, 0 or more.")
        is_optional = field.default is None and field.name not in _ALWAYS_APPLY
        if value is not None and is_optional and field.name not in defaults:
            raise InputError(
                f"{field.name} has no effect on {settings.learner} with this backbone, curriculum, "
                "schedule and generator; leave it out."
            )
    return Settings(**defaults | given)


def _defaults(settings: Settings) -> dict[str, Any]:
    """The default of each optional setting that applies, given those that are set."""
    defaults = {
        **_SHARED,
        **choose("learner", settings.learner, LEARNER_DEFAULTS),
        **choose("curriculum", settings.curriculum, CURRICULUM_DEFAULTS),
    }
    if settings.generator == "delta_encoder":
        defaults |= _DELTA_ENCODER
    if settings.backbone in pretrained.PRETRAINED:
        # Each image is embedded once, so none can be augmented.
        defaults |= {"weights": None, "image_size": pretrained.IMAGE_SIZE, "augmentation": "none"}
        if settings.augmentation not in (None, "none"):
            raise InputError("A frozen backbone embeds each image once; leave augmentation out.")
        if "feature_width" in defaults:
            defaults["feature_width"] = pretrained.PRETRAINED[settings.backbone].width
    if settings.schedule == "at":
        defaults["at_decay"] = 0.976
    if settings.inner_steps is not None and "inner_steps" in defaults:
        ratio = defaults["test_inner_steps"] // defaults["inner_steps"]
        defaults["test_inner_steps"] = ratio * settings.inner_steps
    if settings.optimizer is not None and settings.optimizer != defaults["optimizer"]:
        rate = 1e-3 if settings.optimizer == "adam" else 0.05  # Rates do not carry over.
        defaults |= {"learning_rate": rate, "auxiliary_learning_rate": rate}
    unused = _UNUSED_BY_GENERATOR.get(settings.generator or "", ())
    schedule = settings.schedule or defaults["schedule"]
    if schedule != "at" and Epoch.AUXILIARY not in scheduled_epochs(schedule):
        unused += ("auxiliary_ratio", "auxiliary_batch_size", "auxiliary_learning_rate")
    return {name: value for name, value in defaults.items() if name not in unused}
