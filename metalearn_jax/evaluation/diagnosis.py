"""Where a model fails: which episodes, which classes, and whether hardness foretells it."""

import collections
from typing import Any, NamedTuple

import numpy as np

from metalearn_jax.data.episodes import Episode, Episodes
from metalearn_jax.data.tasks import Task
from metalearn_jax.evaluation.runner import EpisodeRunner
from metalearn_jax.hardness import SCORES
from metalearn_jax.learners.contract import Learner, LearnerState, Prediction


class Confusion(NamedTuple):
    """Two classes, how many of their queries met the other, and the share that went to it."""

    first: int
    second: int
    queries: int
    share: float


class Diagnosis(NamedTuple):
    """What happened in each of a batch of episodes.

    Attributes:
        episodes: the batch.
        answers: the label given to each query, `[episodes, ways, queries]`.
        hardness: each score of each episode.
    """

    episodes: Episode
    answers: np.ndarray
    hardness: dict[str, np.ndarray]

    @property
    def accuracies(self) -> np.ndarray:
        return (self.answers == np.arange(self.answers.shape[1])[:, None]).mean((1, 2))

    def rank_correlations(self) -> dict[str, float]:
        """Spearman's correlation of each score with the query error; NaN if either is constant."""
        from scipy.stats import rankdata  # Slow to import.

        errors = rankdata(-self.accuracies)
        with np.errstate(invalid="ignore", divide="ignore"):
            return {
                name: float(np.corrcoef(rankdata(scores), errors)[0, 1])
                for name, scores in self.hardness.items()
            }

    def accuracy_by_decile(self, score: str) -> list[float]:
        """From the tenth of the episodes that `score` calls easiest to the hardest tenth."""
        ordered = self.accuracies[np.argsort(self.hardness[score], kind="stable")]
        return [float(part.mean()) for part in np.array_split(ordered, min(10, len(ordered)))]

    def confusions(self) -> list[Confusion]:
        """The pairs of classes that were ever confused, the most often first."""
        _, ways, queries = self.answers.shape
        given = np.eye(ways, dtype=int)[self.answers].sum(2)
        met: collections.Counter[tuple[int, int]] = collections.Counter()
        swapped: collections.Counter[tuple[int, int]] = collections.Counter()
        for classes, counts in zip(self.episodes.classes.tolist(), given, strict=True):
            for one, other in zip(*np.triu_indices(ways, 1), strict=True):
                pair = min(classes[one], classes[other]), max(classes[one], classes[other])
                met[pair] += 2 * queries
                swapped[pair] += int(counts[one, other] + counts[other, one])
        found = [Confusion(*pair, met[pair], swapped[pair] / met[pair]) for pair in +swapped]
        return sorted(found, key=lambda confusion: -confusion.share)


def diagnose(learner: Learner, state: LearnerState, episodes: Episodes, count: int) -> Diagnosis:
    """Solves the first `count` episodes, and scores each by every hardness measure."""
    ways, queries = episodes.shape.ways, episodes.shape.queries
    scores = SCORES if queries > 1 else {name: SCORES[name] for name in ("pairwise", "hausdorff")}

    def measure(prediction: Prediction, _: Task) -> Any:
        features = prediction.features.reshape(ways, queries, -1)
        answers = prediction.logits.argmax(-1).reshape(ways, queries)
        return answers, [score(features) for score in scores.values()]

    runner = EpisodeRunner(learner, episodes, count, measure)
    answers, hardness = runner(state)
    return Diagnosis(runner.batch, answers, dict(zip(scores, hardness, strict=True)))
