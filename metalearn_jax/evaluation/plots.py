"""The t-SNE picture of DTN. Figures use matplotlib's object interface, so they need no display."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from metalearn_jax.files import replacing

_MARKERS = "os^pDvP*"


def plot_generated_features(
    real: np.ndarray, support: np.ndarray, generated: np.ndarray, names: Sequence[str], path: Path
) -> None:
    """The t-SNE picture of Fig. 3 of DTN. Each array is `[classes, samples, dim]`."""
    from sklearn.manifold import TSNE  # Importing scikit-learn takes about a second.

    features = np.concatenate([real, generated, support], axis=1)
    flat = features.reshape(-1, features.shape[-1])
    tsne = TSNE(perplexity=min(30, (len(flat) - 1) / 3), random_state=0)
    points = tsne.fit_transform(flat).reshape(len(names), -1, 2)
    groups = np.split(points, np.cumsum([real.shape[1], generated.shape[1]]), axis=1)

    figure = Figure(figsize=(8.5, 6), layout="constrained")
    axes = figure.subplots()
    handles = []
    for index, (reals, made, seeds) in enumerate(zip(*groups, strict=True)):
        colour = f"C{index % 10}"
        axes.scatter(reals[:, 0], reals[:, 1], s=14, color=colour, alpha=0.25, linewidths=0)
        for shot, own in enumerate(np.split(made, len(seeds))):
            marker = _MARKERS[shot % len(_MARKERS)]
            axes.scatter(
                own[:, 0], own[:, 1], s=22, color=colour, marker=marker, linewidths=0, zorder=2
            )
            axes.scatter(
                seeds[shot, 0],
                seeds[shot, 1],
                s=130,
                color=colour,
                marker=marker,
                edgecolors="k",
                zorder=3,
            )
        handles.append(Line2D([], [], color=colour, linewidth=6))
    for style in ({"alpha": 0.25, "ms": 4}, {"ms": 5}, {"ms": 11, "mec": "k"}):
        handles.append(Line2D([], [], color="grey", marker="o", linestyle="", **style))
    labels = [*names, "real", "generated", "support"]
    for text in figure.legend(handles, labels, loc="outside right center").get_texts():
        text.set_parse_math(False)
    axes.set(xticks=[], yticks=[])
    save_figure(figure, "t-SNE of real, support and generated features", path)


def save_figure(figure: Figure, title: str, path: Path) -> None:
    figure.suptitle(title, parse_math=False)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=120)
