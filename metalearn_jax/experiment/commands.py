"""What the `metalearn` commands do, as functions."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from metalearn_jax.data.episodes import Episodes, TaskShape
from metalearn_jax.data.image_set import Dataset, ImageSet
from metalearn_jax.data.sources import GLYPHS, load_dataset, load_splits
from metalearn_jax.data.tasks import Task, load_task
from metalearn_jax.errors import InputError, require_at_least
from metalearn_jax.experiment import build, results
from metalearn_jax.experiment import workdir as files
from metalearn_jax.experiment.defaults import choose, with_defaults
from metalearn_jax.experiment.settings import Settings
from metalearn_jax.experiment.workdir import TrainedModel, load_model
from metalearn_jax.files import write_json
from metalearn_jax.training.loop import train

TEST_SETTINGS = (
    *("data", "hierarchy", "ways", "shots", "queries"),
    *("test_inner_steps", "eval_episodes", "seed"),
)
_MOST_REAL_SAMPLES = 200


def run_experiment(
    settings: Settings, workdir: str | Path, progress: bool = True
) -> dict[str, Any]:
    """Trains or continues, tests the best state, and writes and returns `result.json`."""
    from metalearn_jax.evaluation.plots import plot_learning_curve  # Matplotlib is slow to import.

    workdir = Path(workdir).expanduser()
    filled: build.Filled = with_defaults(settings)
    require_at_least(2, eval_episodes=filled.eval_episodes)
    learner, plan = build.build_learner(filled), build.build_plan(filled)
    curriculum = build.build_curriculum(filled)
    optimizer, auxiliary_optimizer = build.build_optimizers(filled, plan)
    data = load_dataset(filled.data, filled.image_size, filled.hierarchy)
    for images in data:
        plan.shape.check(images)
    filled = _with_absolute_paths(
        dataclasses.replace(filled, image_size=data.train.images.shape[1])
    )
    record = files.describe(filled, data)
    files.check_free(workdir, record)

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
        on_start=lambda: files.claim(workdir, record),
    )
    model = TrainedModel(learner, trained.state, filled, record["splits"])
    history = [epoch._asdict() for epoch in trained.history]
    # Results get shared, so they name the data and the hierarchy without their paths.
    names = {
        "data": Path(filled.data).name,
        "hierarchy": filled.hierarchy and Path(filled.hierarchy).name,
    }
    result = results.score_model(model, data.test, "random") | {
        "tasks_per_second": trained.tasks_per_second,
        "best_epoch": trained.best_epoch + 1,
        "settings": record["settings"] | names,
        "history": history,
    }
    write_json(workdir / files.RESULT, result)
    title = f"{filled.learner}, {filled.curriculum}, {names['data']}: test {result['accuracy']:.1%}"
    plot_learning_curve(history, title, workdir / files.CURVE)
    return result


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
    model, images = _open_for_test(workdir, "test", changes)
    result = results.score_model(model, images, difficulty)
    # The name holds a hash of the whole protocol, so that no other evaluation is overwritten.
    digest = hashlib.sha256(json.dumps(result["protocol"]).encode())
    name = f"{model.settings.shots}shot_{difficulty}_{digest.hexdigest()[:8]}.json"
    path = Path(workdir, "evaluations", name).expanduser()
    write_json(path, result)
    return result, path


def plot_generated(workdir: str | Path, split: str = "test", **changes: Any) -> Path:
    """Draws Fig. 3 of DTN for one episode of `split`, and returns the picture's path."""
    from metalearn_jax.evaluation.plots import plot_generated_features

    choose("split", split, dict.fromkeys(Dataset._fields))
    model, images = _open_for_test(workdir, split, {"ways": 3} | changes)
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


def _open_for_test(
    workdir: str | Path, split: str, changes: dict[str, Any]
) -> tuple[TrainedModel, ImageSet]:
    if unknown := changes.keys() - set(TEST_SETTINGS):
        raise InputError(f"{min(unknown)} is fixed by training; change only {TEST_SETTINGS}.")
    model = load_model(workdir)
    if "data" in changes:
        changes = {"hierarchy": None} | changes
    settings = with_defaults(dataclasses.replace(model.settings, **changes))
    (images,) = load_splits(settings.data, [split], settings.image_size, settings.hierarchy)
    if "data" not in changes and images.fingerprint != model.splits[split]["fingerprint"]:
        raise InputError(
            f"The {split} images of {settings.data} have changed since training; set data to use "
            "them as they are now."
        )
    settings = _with_absolute_paths(settings)
    return model._replace(learner=build.build_learner(settings), settings=settings), images


def _with_absolute_paths(settings: Settings) -> Settings:
    def absolute(path: str | Path) -> str:
        return str(Path(path).expanduser().resolve())

    return dataclasses.replace(
        settings,
        data=GLYPHS if settings.data == GLYPHS else absolute(settings.data),
        hierarchy=absolute(settings.hierarchy) if settings.hierarchy else None,
    )
