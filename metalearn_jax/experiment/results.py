"""Testing a trained model, and the result with the protocol that it was measured under."""

import dataclasses
import importlib.metadata
import platform
import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from metalearn_jax.curricula.samplers import easy_classes, hard_classes
from metalearn_jax.data.episodes import TaskShape, random_classes
from metalearn_jax.data.image_set import ImageSet, digest
from metalearn_jax.errors import InputError
from metalearn_jax.evaluation.accuracy import evaluate
from metalearn_jax.experiment.defaults import choose
from metalearn_jax.experiment.workdir import TrainedModel
from metalearn_jax.files import read_json
from metalearn_jax.learners.contract import LearnerState
from metalearn_jax.networks.pretrained import PRETRAINED

FORMAT_VERSION = 1
DIFFICULTIES = {"random": random_classes, "easy": easy_classes, "hard": hard_classes}
_PACKAGES = ("metalearn_jax", "jax", "jaxlib", "flax", "optax", "numpy", "pillow")


def score_model(model: TrainedModel, images: ImageSet, difficulty: str) -> dict[str, Any]:
    """Tests on `images`, less any class that training or validation has seen."""
    settings = model.settings
    images, left_out = unseen_classes(model, images)
    shape = TaskShape(settings.ways, settings.shots, settings.queries)
    sampler = choose("difficulty", difficulty, DIFFICULTIES)
    started = time.perf_counter()
    score = evaluate(
        model.learner, model.state, images, shape, settings.eval_episodes, settings.seed, sampler
    )
    seconds = time.perf_counter() - started
    protocol = {
        "data": Path(settings.data).name,
        "fingerprint": {name: split["fingerprint"] for name, split in model.splits.items()}
        | {"test": images.fingerprint},
        "classes": {name: split["classes"] for name, split in model.splits.items()}
        | {"test": list(images.classes)},
        "seen_classes_left_out": left_out,
        "image_size": settings.image_size,
        "batch_norm": settings.batch_norm,
        **dataclasses.asdict(shape),
        "test_inner_steps": settings.test_inner_steps,
        "pretraining": _pretraining(model, images),
        "difficulty": difficulty,
        "superclasses": None if difficulty == "random" else list(images.superclasses),
        "episodes": settings.eval_episodes,
        "seed": settings.seed,
        "device": jax.devices()[0].device_kind,
        "devices": jax.device_count(),
        "versions": {"python": platform.python_version()}
        | {package: _version(package) for package in _PACKAGES},
    }
    return {
        "format_version": FORMAT_VERSION,
        "accuracy": score.accuracy,
        "ci95": score.ci95,
        "episodes_per_second": settings.eval_episodes / seconds,
        "state": state_digest(model.state),
        "protocol": protocol,
        "episode_accuracies": score.accuracies.round(6).tolist(),
    }


def unseen_classes(model: TrainedModel, images: ImageSet) -> tuple[ImageSet, list[str]]:
    """The classes that are new to the model, and the names of the others."""
    train, val = model.splits["train"], model.splits["val"]
    left_out = images.among(train["classes"] + val["classes"], train["digests"] + val["digests"])
    images = images.without(set(left_out))
    if left_out and len(images.classes) < model.settings.ways:
        raise InputError(
            f"Only {len(images.classes)} test classes are new to this model: {left_out[0]!r} and "
            f"{len(left_out) - 1} more share names or images with those it has seen; test "
            "on unseen classes, or rename them if they are."
        )
    return images, left_out


def state_digest(state: LearnerState) -> str:
    return digest(b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(state)))


def read_result(path: Path) -> dict[str, Any]:
    return read_json(path, FORMAT_VERSION)


def input_kind(protocol: dict[str, Any]) -> str:
    return f"{protocol['image_size']} px" if protocol["image_size"] else "features"


def summary(result: dict[str, Any]) -> str:
    """One line for a person, which names the protocol."""
    protocol = result["protocol"]
    line = (
        f"{protocol['data']}, {protocol['ways']}-way {protocol['shots']}-shot: "
        f"{result['accuracy']:.2%} +- {result['ci95']:.2%} over {protocol['episodes']} "
        f"{protocol['difficulty']} test episodes ({input_kind(protocol)}, "
        f"{protocol['batch_norm']} batch norm"
    )
    if protocol["test_inner_steps"] is not None:
        line += f", inner steps: {protocol['test_inner_steps']}"
    if left_out := protocol["seen_classes_left_out"]:
        line += f", already seen classes left out: {len(left_out)}"
    if (protocol.get("pretraining") or {}).get("has_seen_test_classes"):
        line += ", the backbone has seen these classes"
    return line + ")"


def _pretraining(model: TrainedModel, images: ImageSet) -> dict[str, Any] | None:
    if model.settings.backbone not in PRETRAINED:
        return None
    return {
        "weights": model.splits["train"]["encoder"],
        "trained_on": PRETRAINED[model.settings.backbone].trained_on,
        # None means unknown: other classes, too, may have their like in ImageNet.
        "has_seen_test_classes": images.from_imagenet or None,
    }


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # Run from a checkout that is not installed.
        return None
