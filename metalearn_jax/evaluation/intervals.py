"""Half-widths of Student's 95% intervals, for one method and for the difference of two."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Estimate(NamedTuple):
    """A mean over seeds and episodes.

    Attributes:
        mean: an accuracy, or a difference of accuracies.
        ci95_episodes: how far it could move on other episodes, with these trained models.
        ci95_seeds: how far it could move with other seeds, on these episodes; None for one seed.
    """

    mean: float
    ci95_episodes: float
    ci95_seeds: float | None


def ci95(values: np.ndarray) -> float:
    return _quantile(len(values) - 1) * float(values.std(ddof=1) / np.sqrt(len(values)))


def estimate(runs: Mapping[int, np.ndarray]) -> Estimate:
    """From each seed's accuracies on the same episodes."""
    table = np.stack(list(runs.values()))
    over_seeds = ci95(table.mean(1)) if len(table) > 1 else None
    return Estimate(float(table.mean()), ci95(table.mean(0)), over_seeds)


def paired_difference(
    runs: Mapping[int, np.ndarray], baseline: Mapping[int, np.ndarray]
) -> Estimate:
    """`runs` less `baseline`, each a seed's accuracies on the same episodes.

    Episodes are always paired. Seeds are paired if both sides have the same ones, since a seed
    fixes the initial state and the training tasks; otherwise their interval is Welch's.
    """
    if runs.keys() == baseline.keys():
        return estimate({seed: runs[seed] - baseline[seed] for seed in runs})
    tables = [np.stack(list(side.values())) for side in (runs, baseline)]
    by_episode = estimate({0: tables[0].mean(0) - tables[1].mean(0)})
    counts = np.array([len(table) for table in tables])
    if counts.min() < 2:
        return by_episode
    variances = np.array([table.mean(1).var(ddof=1) for table in tables]) / counts
    if not variances.any():
        return by_episode._replace(ci95_seeds=0.0)
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    return by_episode._replace(ci95_seeds=_quantile(freedom) * float(np.sqrt(variances.sum())))


def _quantile(freedom: float) -> float:
    from scipy.special import stdtrit  # Slow to import.

    return float(stdtrit(freedom, 0.975))
