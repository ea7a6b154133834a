"""What a paper claims, and the rules by which our runs give a verdict on it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

from metalearn_jax.evaluation import Estimate, estimate
from study.records import Records
from study.tables import Accuracy, Cell, Pooled, Table, difference, markdown, with_intervals

FEWEST_SEEDS = 3
# Points by which an accuracy may fall short of the published one.
TOLERANCE = 1.5
NEGLIGIBLE = 0.5

REPRODUCED, NOT_REPRODUCED = "reproduced", "not reproduced"
SMALLER = "reproduced, but smaller"
UNDECIDED, NOT_RUN = "undecided at this scale", "not run"


class Finding(NamedTuple):
    """`gain` and `seeds` are set for a difference of two accuracies."""

    verdict: str = NOT_RUN
    ours: str = "-"
    gain: Estimate | None = None
    seeds: int = 0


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


def gain(text: str, better: Accuracy, worse: Accuracy) -> Claim:
    """That one accuracy is above another."""
    return _contrast(text, [better], [worse], _verdict)


def larger_gain(text: str, larger: Sequence[Cell], smaller: Sequence[Cell]) -> Claim:
    """That one gain is above another. Each is a pair of a better and a worse accuracy."""
    return _contrast(text, [larger[0], smaller[1]], [larger[1], smaller[0]], _verdict)


def no_gain(text: str, other: Cell, base: Cell) -> Claim:
    """That an accuracy is no higher than another."""

    def verdict(low: float, high: float, _: float) -> str:
        if low > 0:
            return NOT_REPRODUCED
        return REPRODUCED if high < NEGLIGIBLE else UNDECIDED

    return _contrast(text, [other], [base], verdict)


def _contrast(
    text: str,
    plus: list[Accuracy],
    minus: list[Accuracy],
    verdict: Callable[[float, float, float], str],
) -> Claim:
    """The sum of some accuracies less that of others, over the seeds that all of them have."""
    published = None
    if all(cell.published is not None for cell in plus + minus):
        published = sum(cell.published or 0 for cell in plus)
        published -= sum(cell.published or 0 for cell in minus)

    def judge(records: Records) -> Finding:
        if not (paired := difference(plus, minus, records)):
            return Finding()
        found, seeds = paired
        low, high = found.mean - half_width(found), found.mean + half_width(found)
        said = verdict(low, high, published or 0) if seeds >= FEWEST_SEEDS else UNDECIDED
        return Finding(said, with_intervals(found, seeds, "+"), found, seeds)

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


def scatter(text: str, wider: Pooled, narrower: Pooled) -> Claim:
    """That some single runs vary more than others. The figure is the ratio of their deviations."""

    def ratio(sides: Sequence[Sequence[float]]) -> float:
        return float(np.std(sides[0], ddof=1) / np.std(sides[1], ddof=1))

    published = ratio([[cell.published or 0 for cell in side.cells] for side in (wider, narrower)])

    def judge(records: Records) -> Finding:
        means = [
            [float(each.mean()) for each in side.accuracies(records).values()]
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
    """Each claim at each scale at which it was run, and then those that were not."""
    run, others = [], {}
    for scale, study in scales.items():
        for claim in study.claims:
            found = claim.judge(records)
            start = [claim.text, "-" if claim.published is None else f"{claim.published:.1f}"]
            if found.verdict == NOT_RUN:
                others[claim.text] = [*start, "-", "-", NOT_RUN]
            else:
                run.append([*start, found.ours, scale, found.verdict])
    judged = {row[0] for row in run}
    rows = run + [row for text, row in others.items() if text not in judged]
    return markdown(["Claim", "Paper", "Ours", "Scale", "Verdict"], rows)


def _verdict(low: float, high: float, published: float) -> str:
    """From the interval of an effect that the paper says is positive."""
    if low > 0:
        return SMALLER if high < published else REPRODUCED
    return NOT_REPRODUCED if high < published else UNDECIDED
