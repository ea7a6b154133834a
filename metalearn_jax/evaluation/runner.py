"""Solving many episodes: on all devices, a few at a time, embedding each image once if it can."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax

from metalearn_jax import devices
from metalearn_jax.compilation import default_chunk_size, tuned_jit
from metalearn_jax.data.episodes import Episode, Episodes, random_key
from metalearn_jax.data.tasks import Task, load_task
from metalearn_jax.errors import DivergedError, require_at_least
from metalearn_jax.learners.contract import Learner, LearnerState, Prediction, solve
from metalearn_jax.learners.embedding import EMBEDDED, embedder, on_features

_EPISODES_PER_DEVICE = 20
_IMAGES_PER_GATHER = 4096
_MOST_FEATURE_BYTES = 2**31


class EpisodeRunner:
    """Draws and compiles once, to run many states on the same episodes.

    Attributes:
        batch: the episodes.
    """

    def __init__(
        self,
        learner: Learner,
        episodes: Episodes,
        count: int,
        measure: Callable[[Prediction, Task], Any],
    ) -> None:
        """`measure` says, under jit, what to keep of one episode's prediction."""
        require_at_least(2, episodes=count)
        self.batch = episodes.batch(range(count))
        self._learner, self._images, self._embed = learner, episodes.images, embedder(learner)
        self._rows = np.concatenate([self.batch.support, self.batch.query], -1)
        share = min(_EPISODES_PER_DEVICE, -(-count // jax.device_count()))
        self._size, chunk_size = share * jax.device_count(), default_chunk_size(share)
        self._key = np.asarray(jax.random.key_data(random_key(episodes.seed, "evaluation")))
        places = np.arange(self._rows[0].size).reshape(self._rows[0].shape)
        support, query = np.split(places, [episodes.shape.shots], axis=1)
        gathered = Episode(np.zeros(()), places[:, 0], support, query, places[:0, :2])

        def run_share(shared: Any, items: Any) -> Any:
            state, key = shared

            def run_one(item: Any) -> Any:
                task = load_task(lax.collapse(item[0], 0, 2), gathered)
                episode_key = jax.random.fold_in(jax.random.wrap_key_data(key), item[1])
                prediction = solve(learner, state, task, episode_key)
                return measure(prediction, task), jax.numpy.isnan(prediction.logits).any()

            return (), lax.map(run_one, items, batch_size=chunk_size if chunk_size > 1 else None)

        spread = devices.over_devices(run_share, devices.default_mesh())
        self._run = tuned_jit(spread, **devices.replicated_io())

    def __call__(self, state: LearnerState, between: Callable[[], None] = lambda: None) -> Any:
        """The measurements, stacked over the episodes. It calls `between` every few seconds."""
        state, inputs, rows = self._inputs(devices.to_host(state), between)
        shared = (devices.replicate(state), self._key)
        results: list[Any] = []
        for start in range(0, len(rows), self._size):
            between()
            numbers = np.arange(start, start + self._size, dtype=np.int32).clip(max=len(rows) - 1)
            items = (inputs[rows[numbers]], numbers)
            if results:  # Gathering the next call's inputs overlaps this one, and no more.
                jax.block_until_ready(results[-1])
            results.append(self._run(shared, items)[1])
        measured, failed = jax.tree.map(lambda *parts: np.concatenate(parts)[: len(rows)], *results)
        if failed.any():
            raise DivergedError(
                f"The logits of a {self._images.name} episode are non-finite; lower the inner "
                "rate, the inner steps at test, or the learning rate."
            )
        return measured

    def _inputs(
        self, state: LearnerState, between: Callable[[], None]
    ) -> tuple[LearnerState, np.ndarray, np.ndarray]:
        """The state, the images or their features, and each episode's rows of those."""
        pixels = np.asarray(self._images.images)
        if self._embed is None:
            return state, pixels, self._rows
        used, rows = np.unique(self._rows, return_inverse=True)
        marked = on_features(self._learner, state, pixels)
        if 4 * len(used) * np.prod(marked.memory[EMBEDDED].shape[1:]) > _MOST_FEATURE_BYTES:
            return state, pixels, self._rows
        local, features = jax.device_put(state), []
        for start in range(0, len(used), _IMAGES_PER_GATHER):
            between()
            features.append(self._embed(local, pixels[used[start : start + _IMAGES_PER_GATHER]]))
        return marked, np.concatenate(features), rows.reshape(self._rows.shape)
