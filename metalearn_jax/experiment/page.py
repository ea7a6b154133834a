"""One self-contained HTML page about a run or a comparison. It has no script and no link."""

import base64
import io
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from metalearn_jax.data.episodes import Episodes, TaskShape
from metalearn_jax.evaluation import charts
from metalearn_jax.evaluation.contact_sheet import Row, contact_sheet
from metalearn_jax.evaluation.diagnosis import Diagnosis, diagnose
from metalearn_jax.experiment import results, tables
from metalearn_jax.experiment.commands import open_for_test
from metalearn_jax.experiment.comparison import Comparison
from metalearn_jax.experiment.workdir import RESULT
from metalearn_jax.training.curves import read_curves

_HEAD = """<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="generator" content="metalearn_jax">
"""
_STYLE = """<meta name="viewport" content="width=device-width, initial-scale=1"><style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 64rem; margin: 2rem auto; padding: 0 1rem;
  color: #222; background: #fff; overflow-wrap: break-word; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc; }
img { max-width: 100%; }
table { border-collapse: collapse; display: block; overflow-x: auto;
  font-variant-numeric: tabular-nums; }
th, td { padding: .2rem .7rem; border-bottom: 1px solid #ddd; text-align: right; }
th:first-child, td:first-child { text-align: left; }
.episodes { display: grid; grid-template-columns: repeat(auto-fit, minmax(20rem, 1fr)); gap: 1rem; }
figure { margin: 0; }
</style>"""
_EPISODES_AT_EACH_END = 2
_SHOWN = 6
_PAIRS = 10


def is_report(content: bytes) -> bool:
    return content.startswith(_HEAD.encode())


def render(comparison: Comparison, test: dict[str, Any]) -> str:
    """The page. `test` holds the settings that the comparison changed."""
    title = f"Few-shot results on {escape(comparison.protocol['data'])}"
    page = [_HEAD + _STYLE, f"<title>{title}</title><h1>{title}</h1>", *_overview(comparison)]
    test = test | {"seed": comparison.protocol["seed"]}
    for group in comparison.groups:
        seed = min(group.workdirs)
        page.append(f"<h2>{escape(group.name)}, seed {seed}</h2>")
        page += _training(group.workdirs[seed])
        page += _errors(group.workdirs[seed], test, comparison.protocol)
    return "\n".join([*page, "</html>"])


def _overview(comparison: Comparison) -> Iterator[str]:
    rows = tables.cells(comparison)
    yield f"<p>{escape(tables.caption(comparison))}</p>"
    yield _table(rows if len(rows) > 2 else [row[:5] for row in rows])
    histories = {
        group.name: [
            results.read_result(path / RESULT)["history"] for path in group.workdirs.values()
        ]
        for group in comparison.groups
    }
    if sum(map(len, histories.values())) > 1:
        yield _chart(charts.validation_curves(histories), "Validation accuracy of every run")


def _training(workdir: Path) -> Iterator[str]:
    result, curve = results.read_result(workdir / RESULT), read_curves(workdir)
    history, settings = result["history"], result["settings"]
    given = [[name, str(value)] for name, value in settings.items() if value is not None]
    yield f"<details><summary>Settings</summary>{_table([['Setting', 'Value'], *given])}</details>"
    yield "<h3>Learning curves</h3>"
    yield f"<p>Epoch {result['best_epoch']} of {len(history)} was kept."
    if any(record["kind"] == "A" for record in history):
        yield "Auxiliary epochs are shaded."
    yield "Dotted lines start the phases.</p>" if settings["phases"] else "</p>"
    yield _chart(
        charts.learning_curves(curve, history, bool(settings["phases"])), "Learning curves"
    )
    if any("hardness" in point for point in curve):
        yield "<h3>Hardness and weights over time</h3>"
        yield _chart(charts.hardness_over_time(curve, history), "Hardness and weights")


def _errors(workdir: Path, test: dict[str, Any], protocol: dict[str, Any]) -> Iterator[str]:
    model, images = open_for_test(workdir, "test", test)
    images, _ = results.unseen_classes(model, images)
    shape = TaskShape(protocol["ways"], protocol["shots"], protocol["queries"])
    episodes = Episodes(images, shape, test["seed"], results.DIFFICULTIES[protocol["difficulty"]])
    diagnosis = diagnose(model.learner, model.state, episodes, protocol["episodes"])
    yield "<h3>Does hardness foretell error?</h3>"
    yield "<p>A useful score has accuracy falling by decile, and a positive correlation.</p>"
    yield _chart(charts.hardness_against_error(diagnosis), "Accuracy by hardness decile")

    if model.settings.image_size:
        pixels = open_for_test(workdir, "test", test, as_pixels=True)[1].images
        order = np.argsort(-diagnosis.accuracies, kind="stable")
        for title, chosen in (("easiest", order), ("hardest", order[::-1])):
            yield f'<h3>The {title} episodes</h3><div class="episodes">'
            for number in chosen[:_EPISODES_AT_EACH_END]:
                yield _episode(diagnosis, number, pixels, images.classes)
            yield "</div>"

    yield "<h3>The most confused classes</h3>"
    pairs = [
        [f"{images.classes[first]} and {images.classes[second]}", f"{share:.1%}", f"{queries:,}"]
        for first, second, queries, share in diagnosis.confusions()[:_PAIRS]
    ]
    header = ["Classes", "Taken for each other", "Of queries"]
    yield _table([header, *pairs]) if pairs else "<p>No query was wrong.</p>"


def _episode(diagnosis: Diagnosis, number: int, pixels: np.ndarray, names: Sequence[str]) -> str:
    batch, rows = diagnosis.episodes, []
    for label, index in enumerate(batch.classes[number]):
        support = batch.support[number, label, :2]
        answers = diagnosis.answers[number, label, : _SHOWN - len(support)]
        verdicts = ["right" if answer == label else f"taken for {answer + 1}" for answer in answers]
        shown = pixels[[*support, *batch.query[number, label, : len(answers)]]]
        rows.append(
            Row(f"{label + 1}. {names[index]}", list(shown), ["support"] * len(support) + verdicts)
        )
    caption = f"Episode {number}: {diagnosis.accuracies[number]:.0%} of all queries right"
    picture = _picture(contact_sheet([rows]), caption)
    return f"<figure>{picture}<figcaption>{caption}</figcaption></figure>"


def _table(rows: Sequence[Sequence[str]]) -> str:
    def line(row: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    return f"<table>{line(rows[0], 'th')}{''.join(line(row, 'td') for row in rows[1:])}</table>"


def _chart(figure: Figure, description: str) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", metadata={"Date": None})
    return _image(content, "svg+xml", description)


def _picture(picture: Image.Image, description: str) -> str:
    content = io.BytesIO()
    picture.save(content, "PNG")
    return _image(content, "png", description)


def _image(content: io.BytesIO, kind: str, description: str) -> str:
    encoded = base64.b64encode(content.getvalue()).decode()
    return f'<img alt="{escape(description)}" src="data:image/{kind};base64,{encoded}">'
