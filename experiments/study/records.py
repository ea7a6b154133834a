"""Carrying out a run, and the small file that keeps its outcome."""

import dataclasses
import hashlib
import json
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from filelock import FileLock

from metalearn_jax import InputError, data, evaluation, experiment
from metalearn_jax.experiment.commands import open_for_test
from metalearn_jax.files import read_json, write_json
from study.runs import VALIDATION, Run, Test

FORMAT_VERSION = 1
COMMITTED = Path(__file__).parents[1] / "results"
_WAYS, _QUERIES, _EPISODES = 5, 15, 1000
# A run's own test has the episodes of its seed, which pair with no other seed's. It is not used.
_OWN_EPISODES = 40
_KINDS = {
    "settings": dict,
    "fingerprint": dict,
    "correct": dict,
    "curve": list,
    "training_seconds": int,
}
_TRIAL = {"val_episodes": 2, "eval_episodes": 2}


@dataclasses.dataclass(frozen=True)
class Records:
    """One JSON file for each run.

    Attributes:
        folder: where they are.
        trial: cut every run to a few updates and episodes.
    """

    folder: Path = COMMITTED
    trial: bool = False

    def read(self, run: Run) -> dict[str, Any] | None:
        """None also if the recipe or a default has changed since."""
        if not self._path(run).exists():
            return None
        record = self._load(self._path(run))
        return record if record["settings"] == self._identity(run) else None

    def accuracies(self, run: Run, test: Test) -> np.ndarray | None:
        """Of each episode, in percent."""
        correct = (self.read(run) or {}).get("correct", {}).get(str(test))
        return correct and np.array(correct.split(), float) * 100 / (_WAYS * _QUERIES)

    def lacks(self, run: Run, tests: Collection[Test]) -> bool:
        return any(self.accuracies(run, test) is None for test in tests)

    def lock(self, run: Run) -> FileLock:
        return FileLock(self._path(run).with_suffix(".lock"), timeout=0)

    def workdir(self, root: Path, run: Run) -> Path:
        digest = hashlib.sha256(json.dumps(self._identity(run)).encode()).hexdigest()
        return root / f"{run.name}+{digest[:8]}"

    def train(self, run: Run, root: Path, data_root: Path | None) -> dict[str, Any]:
        """Trains or continues, unless the work directory holds the finished run."""
        settings = self._settings(run)
        if data_root is not None:
            settings = dataclasses.replace(settings, data_dir=str(data_root / settings.data))
        self._require_same_images(settings)
        return experiment.run_experiment(settings, self.workdir(root, run))

    def complete(
        self, run: Run, tests: Collection[Test], root: Path, data_root: Path | None
    ) -> None:
        result, old = self.train(run, root, data_root), self.read(run) or {}
        # Another machine trains a slightly different model, and a record describes one model.
        correct = old["correct"] if old.get("state") == result["state"] else {}
        for name in sorted({*map(str, tests), *old.get("correct", ())} - correct.keys()):
            shots, kind = name.split("shot_")
            accuracies = self._score(self.workdir(root, run), Test(int(shots), kind))
            correct[name] = " ".join(str(round(each * _WAYS * _QUERIES)) for each in accuracies)
        history = result["history"]
        record = {
            "format_version": FORMAT_VERSION,
            "settings": self._identity(run),
            **{key: result["protocol"][key] for key in ("fingerprint", "device", "devices")},
            "versions": result["protocol"]["versions"],
            "state": result["state"],
            "training_seconds": round(sum(epoch["seconds"] for epoch in history)),
            "best_epoch": result["best_epoch"],
            "curve": [
                {
                    "tasks": sum(epoch["tasks"] for epoch in history[:end]),
                    "training": round(history[end - 1]["accuracy"], 4),
                    "validation": round(accuracy, 4),
                }
                for end in range(1, len(history) + 1)
                if (accuracy := history[end - 1]["val_accuracy"]) is not None
            ],
            "correct": correct,
        }
        write_json(self._path(run), record)
        jax.clear_caches()  # Or the programs of dozens of runs would fill the memory.

    @property
    def _episodes(self) -> int:
        return 2 if self.trial else _EPISODES

    def _load(self, path: Path) -> dict[str, Any]:
        record = read_json(path, FORMAT_VERSION)
        is_whole = all(isinstance(record.get(key), kind) for key, kind in _KINDS.items())
        if not is_whole or any(
            not re.fullmatch(rf"\d+( \d+){{{self._episodes - 1}}}", str(counts))
            for counts in record["correct"].values()
        ):
            raise InputError(f"{path} is damaged; restore it, or delete it to repeat its run.")
        return record

    def _score(self, workdir: Path, test: Test) -> Iterable[float]:
        shape = data.TaskShape(_WAYS, test.shots, _QUERIES)
        episodes = self._episodes
        if test.kind == VALIDATION:
            model, images = open_for_test(workdir, "val", {})
            score = evaluation.evaluate(model.learner, model.state, images, shape, episodes)
            return score.accuracies
        tested, _ = experiment.evaluate_experiment(
            workdir, test.kind, **dataclasses.asdict(shape), eval_episodes=episodes, seed=0
        )
        return tested["episode_accuracies"]

    def _require_same_images(self, settings: experiment.Settings) -> None:
        """Or runs would be paired that differ in more than their settings."""
        options = {name: getattr(settings, name) for name in ("image_size", "merge_validation")}
        dataset = data.load_dataset(settings.data, data_dir=settings.data_dir, **options)
        fingerprints = {split: images.fingerprint for split, images in dataset._asdict().items()}
        for path in self.folder.glob("*/[!.]*+seed=*[0-9].json"):
            other = self._load(path)
            is_alike = all(other["settings"].get(name) == each for name, each in options.items())
            is_same = other["fingerprint"] == fingerprints
            if other["settings"]["data"] == settings.data and is_alike and not is_same:
                raise InputError(
                    f"{path} comes from other images of {settings.data}, or from another order of "
                    "them; set --results to a new folder."
                )

    def _settings(self, run: Run) -> experiment.Settings:
        if not self.trial:
            return dataclasses.replace(run.settings, eval_episodes=_OWN_EPISODES)
        filled: Any = experiment.with_defaults(run.settings)
        tasks = 3 * filled.tasks_per_batch
        short: dict[str, Any] = _TRIAL | {"tasks": tasks, "schedule": "1M", "at_decay": None}
        if filled.auxiliary_ratio:
            short |= {"schedule": "1A-1M", "auxiliary_ratio": 3 / tasks}
        return dataclasses.replace(run.settings, **short)

    def _identity(self, run: Run) -> dict[str, Any]:
        filled = vars(experiment.with_defaults(self._settings(run))) | {"eval_episodes": None}
        return {name: value for name, value in filled.items() if value is not None}

    def _path(self, run: Run) -> Path:
        return self.folder / f"{run.name}.json"
