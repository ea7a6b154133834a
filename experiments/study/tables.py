"""A paper's table or figure: which run gives each of its numbers, and ours beside them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from metalearn_jax.evaluation import Estimate, estimate, paired_difference
from study.records import Records
from study.runs import Run, Test

SCALES = ("cpu", "paper")
MOST_SEEDS = 100


class Cell(NamedTuple):
    """One accuracy. It is over all the seeds that have been run, unless it names its `seed`."""

    run: Run
    test: Test
    published: float | None = None
    seed: int | None = None

    def runs(self, seeds: int) -> list[Run]:
        chosen = range(seeds) if self.seed is None else [self.seed]
        return [self.run._replace(seed=seed) for seed in chosen]

    def accuracies(self, records: Records) -> dict[int, np.ndarray]:
        """By seed, for each episode."""
        found = {run.seed: records.accuracies(run, self.test) for run in self.runs(MOST_SEEDS)}
        return {seed: each for seed, each in found.items() if each is not None}

    def minutes(self, records: Records) -> str:
        """The mean training time."""
        found = (records.read(self.run._replace(seed=seed)) for seed in self.accuracies(records))
        seconds = [record["training_seconds"] for record in found if record]
        return f"{np.mean(seconds) / 60:.1f}" if seconds else "-"


class Pooled(NamedTuple):
    """Cells of one seed each, taken as the seeds of one accuracy."""

    cells: tuple[Cell, ...]

    @property
    def published(self) -> float:
        return float(np.mean([cell.published or 0 for cell in self.cells]))

    def accuracies(self, records: Records) -> dict[int, np.ndarray]:
        return dict(found for cell in self.cells for found in cell.accuracies(records).items())


Accuracy = Cell | Pooled


class Table(NamedTuple):
    """What one command runs.

    Attributes:
        title: the paper's name for it, and its subject.
        columns: a heading for each cell of a row.
        rows: by their labels.
        seeds: how many are run unless the command says otherwise.
        axis: for a plot, what the labels of the rows are values of.
        draw: for pictures of a trained model, draws them from its work directory.
        against: for a table of our own, the row that the others are set against. Gains over it and
            training times then stand in place of published figures.
    """

    title: str
    columns: Sequence[str]
    rows: dict[str, list[Cell]]
    seeds: int = 3
    axis: str | None = None
    draw: Callable[[Path], list[Path]] | None = None
    against: str | None = None

    def cells(self) -> Iterator[Cell]:
        return (cell for row in self.rows.values() for cell in row)

    def markdown(self, records: Records) -> str:
        if self.against:
            header = [*(part for column in self.columns for part in (column, "Gain")), "Minutes"]
            rows = [
                [label, *_against(cells, self.rows[self.against], records)]
                for label, cells in self.rows.items()
            ]
        else:
            header = [part for column in self.columns for part in (f"{column}, published", "Ours")]
            rows = [
                [label, *(part for cell in cells for part in _beside(cell, records))]
                for label, cells in self.rows.items()
            ]
        return f"{self.title}\n\n{markdown([self.axis or '', *header], rows)}"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def difference(
    plus: Sequence[Accuracy], minus: Sequence[Accuracy], records: Records
) -> tuple[Estimate, int] | None:
    """The sum of some accuracies less that of others, and how many seeds all of them have."""
    runs = {cell: cell.accuracies(records) for cell in (*plus, *minus)}
    seeds = sorted(set.intersection(*map(set, runs.values())))
    if not seeds:
        return None
    sums = (
        {seed: np.sum([runs[cell][seed] for cell in side], 0) for seed in seeds}
        for side in (plus, minus)
    )
    return paired_difference(*sums), len(seeds)


def with_intervals(found: Estimate, seeds: int, sign: str = "") -> str:
    mean, episodes = f"{found.mean:{sign}z.1f}", f"(± {found.ci95_episodes:.1f})"
    if found.ci95_seeds is None:
        return f"{mean} {episodes}, 1 seed"
    return f"{mean} ± {found.ci95_seeds:.1f} {episodes}, {seeds} seeds"


def _ours(cell: Cell, records: Records) -> str:
    found = cell.accuracies(records)
    return with_intervals(estimate(found), len(found)) if found else "not run"


def _beside(cell: Cell, records: Records) -> tuple[str, str]:
    return "-" if cell.published is None else f"{cell.published:.1f}", _ours(cell, records)


def _against(cells: list[Cell], bases: list[Cell], records: Records) -> Iterator[str]:
    for cell, base in zip(cells, bases, strict=True):
        yield _ours(cell, records)
        gain = None if cell == base else difference([cell], [base], records)
        yield with_intervals(*gain, "+") if gain else "-"
    yield cells[0].minutes(records)
