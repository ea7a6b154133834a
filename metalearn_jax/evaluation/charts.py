"""The charts of the HTML report."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from metalearn_jax.evaluation.diagnosis import Diagnosis

Records = Sequence[Mapping[str, Any]]

_MOST_POINTS = 200
_MOST_PHASES = 8
_PHASE_NAMES = {-1: "easy", 0: "uniform", 1: "hard"}


def learning_curves(curve: Records, history: Records, has_phases: bool) -> Figure:
    """Loss and accuracy by update, with auxiliary epochs shaded and the phases named."""
    figure, (losses, accuracies) = _pair()
    ends = np.cumsum([record["updates"] for record in history])
    if not any(point["epoch"] == 1 for point in curve):  # Version 1 kept only each epoch's means.
        curve = [{**record, "updates": end} for record, end in zip(history, ends, strict=True)]
    for kind, label, colour in (("M", "training tasks", "C0"), ("A", "auxiliary task", "C7")):
        for axes, name in ((losses, "loss"), (accuracies, "accuracy")):
            for place, points in enumerate(_stretches(curve, kind)):
                axes.plot(
                    *points("updates", name),
                    ".-",
                    ms=3,
                    color=colour,
                    label=None if place else label,
                )
    validated = [
        (end, record["val_accuracy"], record["val_ci95"])
        for end, record in zip(ends, history, strict=True)
        if record["val_accuracy"] is not None
    ]
    if validated:
        steps, means, widths = zip(*validated, strict=True)
        accuracies.errorbar(
            steps, means, widths, fmt="o-", color="C1", capsize=3, label="validation"
        )
    for axes, name in ((losses, "loss"), (accuracies, "accuracy")):
        axes.set(xlabel="updates", ylabel=name)
        _mark(axes, curve if has_phases else [], history)
    accuracies.yaxis.set_major_formatter(PercentFormatter(1))
    accuracies.legend(loc="lower right")
    return figure


def hardness_over_time(curve: Records, history: Records) -> Figure:
    figure, (scores, weights) = _pair()
    for points in _stretches(curve, "M"):
        steps, low, high = points("updates", "hardness_low", "hardness_high")
        scores.fill_between(steps, low, high, color="C3", alpha=0.2)
        scores.plot(*points("updates", "hardness"), ".-", ms=3, color="C3")
        for name, colour in (("most_weight", "C4"), ("least_weight", "C2")):
            weights.plot(*points("updates", name), ".-", ms=3, color=colour)
    scores.set(xlabel="updates", ylabel="hardness: median, 10% to 90%", yscale="log")
    weights.set(xlabel="updates", ylabel="largest and smallest weight in a batch", ylim=(0, 1))
    for axes in (scores, weights):
        _mark(axes, curve, history)
    return figure


def hardness_against_error(diagnosis: Diagnosis) -> Figure:
    figure, (deciles, bars) = _pair()
    correlations = diagnosis.rank_correlations()
    for name in correlations:
        accuracies = diagnosis.accuracy_by_decile(name)
        deciles.plot(range(1, len(accuracies) + 1), accuracies, "o-", ms=4, label=name)
    deciles.set(xlabel="hardness decile, easiest first", ylabel="accuracy", xticks=range(1, 11))
    deciles.yaxis.set_major_formatter(PercentFormatter(1))
    deciles.legend()
    values = list(correlations.values())
    drawn = bars.bar(list(correlations), np.nan_to_num(values), color=[f"C{n}" for n in range(5)])
    bars.bar_label(drawn, ["undefined" if np.isnan(value) else f"{value:.2f}" for value in values])
    bars.axhline(0, color="k", linewidth=0.8)
    bars.set(ylabel="rank correlation with query error")
    bars.margins(y=0.12)
    return figure


def validation_curves(histories: Mapping[str, Sequence[Records]]) -> Figure:
    """Each configuration's validation accuracy by tasks seen, with a line for each seed."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    axes = figure.subplots()
    for index, (name, runs) in enumerate(histories.items()):
        for place, history in enumerate(runs):
            tasks = np.cumsum([record["tasks"] for record in history])
            scores = np.array([record["val_accuracy"] for record in history], float)
            kept = ~np.isnan(scores)
            axes.plot(
                tasks[kept],
                scores[kept],
                "o-",
                ms=4,
                color=f"C{index % 10}",
                label=None if place else name,
            )
    axes.set(xlabel="training tasks", ylabel="validation accuracy")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.3)
    for text in axes.legend().get_texts():
        text.set_parse_math(False)
    return figure


def _pair() -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(10, 3.6), layout="constrained")
    pair = list(figure.subplots(1, 2))
    for axes in pair:
        axes.grid(alpha=0.3)
        axes.set_axisbelow(True)
    return figure, pair


class _Points:
    """Some fields of a run of points, averaged in groups of `step`."""

    def __init__(self, points: Records, step: int) -> None:
        self._groups = [points[start : start + step] for start in range(0, len(points), step)]

    def __call__(self, *names: str) -> list[list[float]]:
        return [
            [float(np.mean([p[name] for p in group])) for group in self._groups] for name in names
        ]


def _stretches(curve: Records, kind: str) -> list[_Points]:
    """The unbroken runs of one kind of epoch, so that no line crosses the other kind."""
    rounds = [point for point in curve if point["kind"] in ("A", "M")]
    runs = itertools.groupby(rounds, lambda point: point["kind"])
    step = len(rounds) // _MOST_POINTS + 1
    return [_Points(list(points), step) for found, points in runs if found == kind]


def _mark(axes: Axes, curve: Records, history: Records) -> None:
    start = 0
    for record in history:
        if record["kind"] == "A":
            axes.axvspan(
                start, start + record["updates"], facecolor="0.92", edgecolor="w", zorder=0
            )
        start += record["updates"]
    axes.set_xlim(0, start * 1.02)
    paced = [point for point in curve if "emphasis" in point]
    phases = [next(run) for _, run in itertools.groupby(paced, lambda point: point["emphasis"])]
    if len(phases) > _MOST_PHASES:
        axes.set_title("the emphasis moves smoothly", fontsize=9, loc="left")
        return
    for point in phases:
        begins = point["updates"] - point["length"]
        name = _PHASE_NAMES.get(point["emphasis"], f"{point['emphasis']:+.2g}")
        axes.axvline(begins, color="k", linestyle=":", linewidth=1)
        axes.annotate(name, (begins, 1.01), xycoords=("data", "axes fraction"), fontsize=9)
