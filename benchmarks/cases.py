"""What every contender is given: settings, images, a state, and one batch with our answer to it."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np


class Case:
    """Reads what `ours.py prepare` wrote. It imports neither JAX nor PyTorch."""

    def __init__(self, folder: str | Path) -> None:
        self.settings = SimpleNamespace(**json.loads(Path(folder, "case.json").read_text()))
        self.arrays = dict(np.load(Path(folder, "case.npz")))
        self.pixels = np.memmap(self.settings.pixels, np.uint8, "r", shape=(*self.settings.shape,))
        self._rng = np.random.default_rng(0)

    def tree(self, name: str) -> dict[str, np.ndarray]:
        found = (key for key in self.arrays if key.startswith(f"{name}:"))
        return {key.partition(":")[2]: self.arrays[key] for key in found}

    def checked_batch(self) -> list[np.ndarray]:
        return list(self.tree("batch").values())

    def random_batch(self) -> list[np.ndarray]:
        """The rows and labels of images, or the support, query and reference rows of some tasks."""
        settings, rng, starts, counts = self.settings, self._rng, *self.tree("classes").values()
        if settings.kind == "auxiliary":
            rows = rng.choice(len(self.pixels), settings.auxiliary_batch_size, replace=False)
            return [rows, np.searchsorted(starts, rows, "right") - 1]

        def draw(classes: np.ndarray, size: int) -> np.ndarray:
            rows = [starts[c] + rng.choice(counts[c], size, replace=False) for c in classes]
            return np.array(rows, int).reshape(-1, size)

        tasks = []
        for pairs in self.checked_batch()[2]:
            classes = rng.choice(len(starts), settings.ways, replace=False)
            rows = draw(classes, settings.shots + settings.queries)
            references = draw(rng.integers(len(starts), size=len(pairs) // 2), 2)
            parts = (rows[:, : settings.shots], rows[:, settings.shots :], references)
            tasks.append([part.ravel() for part in parts])
        return [np.stack(part) for part in zip(*tasks, strict=True)]

    def errors(self, loss: float, gradient: dict[str, np.ndarray]) -> dict[str, float]:
        """How far a loss and a gradient lie from ours, relative to their size."""
        ours = self.tree("gradient")
        squares = [np.square(value - gradient.get(path, 0)).sum() for path, value in ours.items()]
        size = sum(np.square(value).sum() for value in ours.values()) or 1
        return {
            "loss_error": abs(loss / float(self.arrays["loss"]) - 1),
            "gradient_error": float(np.sqrt(sum(squares) / size)),
        }

    def rate(self, step: Callable[[list[np.ndarray]], Any], wait: Callable[[], Any]) -> float:
        """Tasks or auxiliary batches a second, with their sampling."""
        started, done = time.perf_counter(), 0
        while time.perf_counter() - started < self.settings.seconds:
            batch = self.random_batch()
            step(batch)
            done += 1 if self.settings.kind == "auxiliary" else len(batch[0])
        wait()
        return done / (time.perf_counter() - started)
