"""A comparison as Markdown, CSV or LaTeX."""

import csv
import io
from collections.abc import Callable

from metalearn_jax.evaluation.intervals import Estimate
from metalearn_jax.experiment.comparison import Comparison
from metalearn_jax.experiment.defaults import choose
from metalearn_jax.experiment.results import input_kind
from metalearn_jax.text import latex_text, markdown_text, spreadsheet_text

_INTERVALS = ("± episodes", "± seeds")


def format_comparison(comparison: Comparison, format: str = "markdown") -> str:
    """The table in "markdown" or "latex", in percent, or in "csv", as fractions."""
    return choose("format", format, FORMATS)(comparison)


def caption(comparison: Comparison) -> str:
    protocol = comparison.protocol
    return (
        f"{protocol['data']}, {protocol['ways']}-way {protocol['shots']}-shot, "
        f"{input_kind(protocol)}, {protocol['batch_norm']} batch norm; the same "
        f"{protocol['episodes']} {protocol['difficulty']} test episodes of seed "
        f"{protocol['seed']}. Percent, with 95% intervals over episodes and over seeds."
    )


def cells(comparison: Comparison) -> list[list[str]]:
    """The header and the rows, for people."""

    def figures(estimate: Estimate, sign: str = "") -> list[str]:
        widths = ("-" if width is None else f"{100 * width:.2f}" for width in estimate[1:])
        return [f"{100 * estimate.mean:{sign}.2f}", *widths]

    rows = [["Configuration", "Seeds", "Accuracy", *_INTERVALS, "Difference", *_INTERVALS]]
    for name, workdirs, accuracy, difference in comparison.groups:
        gain = figures(difference, "+") if difference else ["baseline", "", ""]
        rows.append([name, str(len(workdirs)), *figures(accuracy), *gain])
    return rows


def _markdown(comparison: Comparison) -> str:
    header, *rows = (f"| {' | '.join(map(markdown_text, row))} |" for row in cells(comparison))
    return "\n".join([markdown_text(caption(comparison)), "", header, "|---|" + "--:|" * 7, *rows])


def _latex(comparison: Comparison) -> str:
    header, *rows = (" & ".join(map(latex_text, row)) + r" \\" for row in cells(comparison))
    return "\n".join(
        [
            *(r"\begin{table}", r"\centering", rf"\caption{{{latex_text(caption(comparison))}}}"),
            *(r"\begin{tabular}{lrrrrrrr}", r"\hline", header, r"\hline", *rows, r"\hline"),
            *(r"\end{tabular}", r"\end{table}"),
        ]
    )


def _csv(comparison: Comparison) -> str:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    titles = [
        f"{figure}{suffix}"
        for figure in ("accuracy", "difference")
        for suffix in ("", "_ci95_episodes", "_ci95_seeds")
    ]
    table.writerow(["configuration", "seeds", *titles])
    for name, workdirs, accuracy, difference in comparison.groups:
        values = (*accuracy, *(difference or [None] * 3))
        figures = ("" if value is None else f"{value:.6f}" for value in values)
        table.writerow([spreadsheet_text(name), len(workdirs), *figures])
    return text.getvalue().rstrip("\n")


FORMATS: dict[str, Callable[[Comparison], str]] = {
    "markdown": _markdown,
    "csv": _csv,
    "latex": _latex,
}
