"""What a paper claims, and the rules by which our runs give a verdict on it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from metalearn_jax.evaluation import Estimate, estimate, paired_difference
from study.records import Records
from study.tables import Cell, Table, markdown, with_intervals

FEWEST_SEEDS = 3
# Points by which an accuracy may fall short of the published one.
TOLERANCE = 1.5

REPRODUCED, NOT_REPRODUCED = "reproduced", "not reproduced"
UNDECIDED, NOT_RUN = "undecided at this scale", "not run"


class Finding(NamedTuple):
    """`gain` is set for a difference of two accuracies."""

    verdict: str = NOT_RUN
    ours: str = "-"
    gain: Estimate | None = None


class Claim(NamedTuple):
    """`published` is None for a control that the paper lacks."""

    text: str
    published: float | None
    judge: Callable[[Records], Finding]


class Study(NamedTuple):
    """A paper at one scale, with its tables by the names that the command takes."""

    tables: dict[str, Table]
    claims: Sequence[Claim] = ()


def half_width(found: Estimate) -> float:
    """The wider of the intervals over seeds and over episodes."""
    return max(found.ci95_episodes, found.ci95_seeds or 0)


def gain(text: str, better: Cell, worse: Cell) -> Claim:
    """That one accuracy is above another, over the seeds that both have."""
    published = None
    if better.published is not None and worse.published is not None:
        published = better.published - worse.published

    def judge(records: Records) -> Finding:
        sides = [cell.accuracies(records) for cell in (better, worse)]
        seeds = sorted(sides[0].keys() & sides[1].keys())
        if not seeds:
            return Finding()
        found = paired_difference(*({seed: side[seed] for seed in seeds} for side in sides))
        low, high = found.mean - half_width(found), found.mean + half_width(found)
        verdict = _verdict(low, high, published or 0) if len(seeds) >= FEWEST_SEEDS else UNDECIDED
        return Finding(verdict, with_intervals(found, len(seeds), "+"), found)

    return Claim(text, published, judge)


def level(text: str, cell: Cell, is_same_data: bool) -> Claim:
    """That an accuracy is reached. A run on other data says nothing about it."""

    def judge(records: Records) -> Finding:
        accuracies = cell.accuracies(records)
        if not accuracies or not is_same_data or cell.published is None:
            return Finding()
        found = estimate(accuracies)
        margin = found.mean - (cell.published - TOLERANCE)
        verdict = _verdict(margin - half_width(found), margin + half_width(found), 0)
        return Finding(verdict, with_intervals(found, len(accuracies)))

    return Claim(text, cell.published, judge)


def scatter(text: str, wider: Sequence[Cell], narrower: Sequence[Cell]) -> Claim:
    """That some single runs vary more than others. The figure is the ratio of their deviations."""

    def ratio(sides: Sequence[Sequence[float]]) -> float:
        return float(np.std(sides[0], ddof=1) / np.std(sides[1], ddof=1))

    published = ratio([[cell.published or 0 for cell in side] for side in (wider, narrower)])

    def judge(records: Records) -> Finding:
        means = [
            [float(each.mean()) for cell in side for each in cell.accuracies(records).values()]
            for side in (wider, narrower)
        ]
        if min(map(len, means)) < FEWEST_SEEDS:
            return Finding()
        quantiles = stats.f.ppf((0.975, 0.025), *(len(side) - 1 for side in means))
        low, high = ratio(means) / np.sqrt(quantiles)
        verdict = _verdict(low - 1, high - 1, published - 1)
        return Finding(verdict, f"{ratio(means):.1f} ({low:.1f} to {high:.1f})")

    return Claim(text, published, judge)


def verdicts(scales: dict[str, Study], records: Records) -> str:
    """Each claim, at the last of the scales at which it was run."""
    rows: dict[str, list[str]] = {}
    for scale, study in scales.items():
        for claim in study.claims:
            found = claim.judge(records)
            if found.verdict != NOT_RUN or claim.text not in rows:
                published = "-" if claim.published is None else f"{claim.published:.1f}"
                where = "-" if found.verdict == NOT_RUN else scale
                rows[claim.text] = [claim.text, published, found.ours, where, found.verdict]
    ordered = sorted(rows.values(), key=lambda row: row[-1] == NOT_RUN)
    return markdown(["Claim", "Paper", "Ours", "Scale", "Verdict"], ordered)


def _verdict(low: float, high: float, published: float) -> str:
    """From the interval of an effect that the paper says is positive."""
    if low > 0:
        return REPRODUCED
    return NOT_REPRODUCED if high < published else UNDECIDED
