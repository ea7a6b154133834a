"""What the `metalearn` commands do, as functions."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from metalearn_jax import devices
from metalearn_jax.data.catalogue import Catalogue, DataOptions
from metalearn_jax.data.episodes import Episodes, TaskShape
from metalearn_jax.data.image_set import Dataset, ImageSet
from metalearn_jax.data.sources import load_dataset, load_splits
from metalearn_jax.data.tasks import Task, load_task
from metalearn_jax.errors import InputError, require_at_least
from metalearn_jax.experiment import build, inputs, results
from metalearn_jax.experiment import workdir as files
from metalearn_jax.experiment.defaults import choose, with_defaults
from metalearn_jax.experiment.settings import Settings
from metalearn_jax.experiment.workdir import TrainedModel, load_model
from metalearn_jax.files import write_json
from metalearn_jax.training import snapshots
from metalearn_jax.training.curves import read_curves
from metalearn_jax.training.loop import CHECKPOINT_SECONDS, train

TEST_SETTINGS = (
    *(name for name in inputs.DATA_SETTINGS if name != "merge_validation"),
    *("ways", "shots", "queries", "test_inner_steps", "eval_episodes", "seed", "weights"),
)
_MOST_REAL_SAMPLES = 200


def run_experiment(
    settings: Settings,
    workdir: str | Path,
    progress: bool = True,
    checkpoint_seconds: float = CHECKPOINT_SECONDS,
) -> dict[str, Any]:
    """Trains or continues, tests the best state, and writes and returns `result.json`.

    A finished run is not redone: its result is returned.
    """
    workdir = Path(workdir).expanduser()
    filled: build.Filled = with_defaults(settings)
    require_at_least(2, eval_episodes=filled.eval_episodes)
    learner, plan = build.build_learner(filled), build.build_plan(filled)
    curriculum = build.build_curriculum(filled)
    optimizer, auxiliary_optimizer = build.build_optimizers(filled, plan)
    encoder = inputs.load_encoder(filled)
    data = load_dataset(filled.data, encoder=encoder, **inputs.data_arguments(filled))
    for images in data:
        if images.classes:
            plan.shape.check(images)
    if not data.train.holds_features:
        filled = dataclasses.replace(filled, image_size=data.train.images.shape[1])
    elif not encoder:
        filled = dataclasses.replace(filled, backbone=settings.backbone or "dense", image_size=None)
        learner = build.build_learner(filled)
    filled = inputs.with_absolute_paths(filled)
    record = files.describe(filled, data, encoder)
    devices.require_agreement(inputs.agreed(filled, record["splits"]))

    def earlier_result() -> dict[str, Any] | None:
        files.check_free(workdir, record)
        if not (workdir / files.RESULT).exists():
            return None
        result = results.read_result(workdir / files.RESULT)
        if result["protocol"]["episodes"] == filled.eval_episodes:
            return result
        if not snapshots.has_snapshot(workdir):
            raise InputError(f"{workdir} has a result but no checkpoint; use `metalearn evaluate`.")
        return None

    with snapshots.exclusive(workdir):
        if result := devices.from_leader(earlier_result):
            return result
        trained = train(
            learner,
            data,
            plan,
            optimizer,
            curriculum,
            auxiliary_optimizer=auxiliary_optimizer,
            workdir=workdir,
            resume=True,
            progress=progress,
            checkpoint_seconds=checkpoint_seconds,
            on_start=lambda: devices.from_leader(lambda: files.claim(workdir, record)),
        )
        model = TrainedModel(learner, trained.state, filled, record["splits"])
        result = results.score_model(model, data.test, "random") | {
            "tasks_per_second": trained.tasks_per_second,
            "best_epoch": trained.best_epoch + 1,
            "settings": inputs.shareable(filled),
            "history": [epoch._asdict() for epoch in trained.history],
        }
        devices.from_leader(lambda: _write_result(workdir, result))
    return result


def _write_result(workdir: Path, result: dict[str, Any]) -> None:
    from metalearn_jax.evaluation.charts import learning_curves  # Matplotlib is slow to import.
    from metalearn_jax.evaluation.plots import save_figure

    settings = result["settings"]
    figure = learning_curves(read_curves(workdir), result["history"], bool(settings["phases"]))
    title = ", ".join(settings[name] for name in ("learner", "curriculum", "data"))
    save_figure(figure, f"{title}: test {result['accuracy']:.1%}", workdir / files.CURVE)
    write_json(workdir / files.RESULT, result)  # Last, as it marks the run as finished.


def evaluate_experiment(
    workdir: str | Path, difficulty: str = "random", **changes: Any
) -> tuple[dict[str, Any], Path]:
    """Tests a work directory's best state, and returns the result and the file that holds it.

    Args:
        workdir: that of a training run.
        difficulty: "random", or "easy" or "hard" by the hierarchy of the test classes.
        **changes: new values for any of `TEST_SETTINGS`.
    """
    choose("difficulty", difficulty, results.DIFFICULTIES)
    model, images = open_for_test(workdir, "test", changes)
    devices.require_agreement(inputs.agreed(model.settings, [images.fingerprint, difficulty]))
    result = results.score_model(model, images, difficulty)
    # The name holds a hash of the whole protocol, so that no other evaluation is overwritten.
    digest = hashlib.sha256(json.dumps(result["protocol"]).encode())
    name = f"{model.settings.shots}shot_{difficulty}_{digest.hexdigest()[:8]}.json"
    path = Path(workdir, "evaluations", name).expanduser()
    devices.from_leader(lambda: write_json(path, result))
    return result, path


def plot_generated(workdir: str | Path, split: str = "test", **changes: Any) -> Path:
    """Draws Fig. 3 of DTN for one episode of `split`, and returns the picture's path."""
    from metalearn_jax.evaluation.plots import plot_generated_features

    choose("split", split, dict.fromkeys(Dataset._fields))
    model, images = open_for_test(workdir, split, {"ways": 3} | changes)
    settings = model.settings
    if settings.generator in (None, "none") or not settings.generated_features:
        raise InputError(f"The model in {workdir} generates no features; train with learner=dtn.")
    real = int(np.clip(images.counts.min() - settings.shots, 1, _MOST_REAL_SAMPLES))
    episode = Episodes(images, TaskShape(settings.ways, settings.shots, real), settings.seed).draw(
        0
    )
    task = load_task(images.images, episode)

    @jax.jit
    def features(state: Any, task: Task) -> list[jax.Array]:
        adapted = model.learner.adapt(state, task.support)
        embedded = [model.learner.predict(adapted, part.images).features for part in task[::-1]]
        groups = [*embedded, adapted.generated]
        return [group.reshape(settings.ways, -1, group.shape[-1]) for group in groups]

    queries, supports, generated = map(np.asarray, features(model.state, task))
    task_name = f"{settings.ways}way_{settings.shots}shot_seed{settings.seed}"
    name = f"tsne_{Path(settings.data).name}_{split}_{task_name}.png"
    path = Path(workdir, name).expanduser()
    names = [images.classes[index] for index in episode.classes]
    plot_generated_features(queries, supports, generated, names, path)
    return path


def open_for_test(
    workdir: str | Path, split: str, changes: dict[str, Any], as_pixels: bool = False
) -> tuple[TrainedModel, ImageSet]:
    """The model under `changes`, and a split as it takes it or, `as_pixels`, before any encoder."""
    if unknown := changes.keys() - set(TEST_SETTINGS):
        raise InputError(f"{min(unknown)} is fixed by training; change only {TEST_SETTINGS}.")
    model = load_model(workdir)
    is_other_data = "data" in changes and not inputs.is_same_source(model.settings, changes["data"])
    if is_other_data:  # How the training data was read says nothing about this.
        changes = dict.fromkeys(inputs.DATA_SETTINGS) | changes
    settings = with_defaults(dataclasses.replace(model.settings, **changes))
    model = model._replace(settings=settings)
    arguments = inputs.data_arguments(settings)
    options = DataOptions(**{name: arguments[name] for name in inputs.DATA_OPTIONS})
    is_whole = is_other_data and not Catalogue(settings.data, None, options).is_divided
    encoder = None if as_pixels else model.encoder()
    (images,) = load_splits(
        settings.data, ["all" if is_whole else split], encoder=encoder, **arguments
    )
    if not encoder and images.images.shape[1:] != model.row_shape:
        raise InputError(
            f"The model takes inputs of shape {model.row_shape}, and {settings.data} has "
            f"{images.images.shape[1:]}; test on data of the same kind."
        )
    is_reread = changes.keys() & {"data", "class_lists", "split_seed", "rotations", "crop", "bgr"}
    if not is_reread and sorted(images.digests) != sorted(model.splits[split]["digests"]):
        raise InputError(
            f"The {split} images of {settings.data} have changed since training; set data to use "
            "them as they are now."
        )
    settings = inputs.with_absolute_paths(settings)
    return model._replace(learner=build.build_learner(settings), settings=settings), images
