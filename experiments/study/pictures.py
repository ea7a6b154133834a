"""Plots of stored results."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from metalearn_jax.evaluation import estimate
from metalearn_jax.evaluation.plots import save_figure
from study.claims import Claim, half_width
from study.records import Records
from study.tables import Table


def plot_table(table: Table, records: Records, path: Path) -> None:
    """A line for each column, over the rows."""
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    for column, name in enumerate(table.columns):
        found = {
            place: estimate(accuracies)
            for place, row in enumerate(table.rows.values())
            if (accuracies := row[column].accuracies(records))
        }
        if found:
            means, widths = zip(*((e.mean, half_width(e)) for e in found.values()), strict=True)
            axes.errorbar(list(found), means, widths, fmt="o-", capsize=3, label=name)
            axes.legend()
    axes.set_xticks(range(len(table.rows)), list(table.rows))
    axes.set(xlabel=table.axis, ylabel="test accuracy (%)")
    save_figure(figure, table.title, path)


def plot_gains(claims: Mapping[str, Sequence[Claim]], records: Records, path: Path) -> None:
    """Each gain that was run, beside the paper's. `claims` are by the name of their paper."""
    run = []
    for paper, own in claims.items():
        for claim in own:
            found = claim.judge(records)
            if found.gain:
                few = {1: " (1 seed, episodes only)", 2: " (2 seeds)"}.get(found.seeds, "")
                run.append((claim._replace(text=f"{paper}, {claim.text}{few}"), found.gain))
    figure = Figure(figsize=(10, 1.6 + 0.35 * len(run)), layout="constrained")
    axes, places = figure.subplots(), range(len(run))
    means, widths = [found.mean for _, found in run], [half_width(found) for _, found in run]
    axes.axvline(0, color="grey", linewidth=1)
    axes.errorbar(means, places, xerr=widths, fmt="o", capsize=3, label="ours, with 95% interval")
    published = [float("nan") if claim.published is None else claim.published for claim, _ in run]
    axes.plot(published, places, "D", color="C1", label="the paper's")
    axes.set_yticks(places, [claim.text for claim, _ in run])
    axes.set(xlabel="gain in accuracy (points)")
    axes.invert_yaxis()
    figure.legend(loc="outside lower center", ncols=2)
    save_figure(
        figure, "The papers' gains, and ours at the CPU scale (CIFAR-FS unless stated)", path
    )


def plot_curves(table: Table, records: Records, path: Path) -> None:
    """For each column, the training and validation accuracy of each row's first seed."""
    figure = Figure(figsize=(10, 4.5), layout="constrained")
    panels = figure.subplots(1, len(table.columns))
    for column, axes in enumerate(panels):
        for place, (label, row) in enumerate(table.rows.items()):
            record = records.read(row[column].run)
            if record and record["settings"]["shots"] == row[column].test.shots:
                tasks, training, validation = (
                    [point[name] * scale for point in record["curve"]]
                    for name, scale in (("tasks", 1), ("training", 100), ("validation", 100))
                )
                ways = record["settings"]["ways"]
                name = label if ways == 5 else f"{label}, {ways}-way"
                axes.plot(tasks, validation, "o-", ms=3, color=f"C{place}", label=name)
                axes.plot(tasks, training, ":", color=f"C{place}")
                axes.legend()
        axes.set(title=table.columns[column], xlabel="tasks", ylabel="accuracy (%)")
    save_figure(figure, "Validation classes (solid) and training tasks (dotted)", path)
